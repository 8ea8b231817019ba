"""The equations and assumptions of the Chain of Reward and of GRubrics."""

from random import Random

from data.types import Example
from evals.checks.paper import plain
from evals.checks.paper.equations import Equation, Pair
from evals.checks.paper.plain import DIMENSIONS
from judge.rubric import parse_rubric
from rewards import alignment
from rewards.cor import dimensions, rating
from rewards.cor import score as cor_score
from rewards.cor.config import CorConfig
from rewards.cor.external import external_score
from rewards.writer import functional
from rewards.writer.config import WriterConfig

_STEPS = ["", "3 + 4 = 7.", "3 * 4 = 13.", "So the answer is 7.", "Wait, check again.", "Ann has 3 pens."]


def _qualities(rng: Random) -> dict[str, float]:
    """At times all at one end of their range, where a bound would break."""
    end = rng.choice([0.0, 1.0, None, None])
    return {d: rng.random() if end is None else end for d in DIMENSIONS}


def _ratings(rng: Random, count: int = 4) -> dict[str, float]:
    return {d: rng.randint(0, 10) for d in rng.sample(DIMENSIONS, count)}


def _total(rng: Random) -> Pair:
    external, qualities, ratings, weight = rng.randint(0, 1), _qualities(rng), _ratings(rng), 2 * rng.random()
    ours = cor_score.cor_score(external, qualities, ratings, CorConfig(lambda_intrinsic=weight))
    return [ours.value or 0.0], [external + weight * ours.parts["intrinsic"]]


def _intrinsic(rng: Random) -> Pair:
    qualities, weights, own = _qualities(rng), {d: rng.random() for d in DIMENSIONS}, rng.random()
    entries = tuple(f"{d}={weight}" for d, weight in weights.items())
    config = CorConfig(dimension_weights=entries, self_rating_weight=own)
    parts = cor_score.cor_score(1, qualities, _ratings(rng), config).parts
    return [parts["intrinsic"]], [plain.intrinsic(qualities, parts["self_reward"], weights, own)]


def _self_reward(rng: Random, rated: int = 4) -> Pair:
    qualities, ratings = _qualities(rng), _ratings(rng, rated)
    ours = cor_score.cor_score(1, qualities, ratings, CorConfig()).parts["self_reward"]
    return [ours], [plain.self_reward(ratings, qualities)]


def _tags(rng: Random) -> Pair:
    tags = [_ratings(rng) for _ in range(rng.randint(1, 3))]
    bodies = (", ".join(f"{d.title()}={tag[d]}/10" for d in DIMENSIONS) for tag in tags)
    read = rating.parse_ratings("".join(f"A step. [Self-Rating: {body}]\n" for body in bodies))
    return [read[d] for d in DIMENSIONS], [plain.mean([tag[d] for tag in tags]) for d in DIMENSIONS]


def _dimensions(rng: Random) -> Pair:
    reasoning = "\n".join(rng.choices(_STEPS, k=rng.randrange(6)))
    scores = dimensions.score_dimensions("Ann has 3 pens and buys 4. How many has she?", reasoning)
    return [scores[d] for d in DIMENSIONS], [min(1, max(0, scores[d])) for d in DIMENSIONS]


def _external(rng: Random) -> Pair:
    key, answer = rng.randint(1, 3), rng.randint(0, 3)
    text = rf"So it is \boxed{{{answer}}}." if answer else "I cannot say."
    paid = external_score(Example("", "", meta={"key": str(key)}), text).value
    return [-1 if paid is None else paid], [answer == key]


def bounded(config: CorConfig) -> Equation:
    """The assumption that depends on the settings."""

    def case(rng: Random) -> Pair:
        qualities = _qualities(rng)
        ratings = rng.choice([_ratings(rng, rng.randint(0, 4)), {d: 10 * qualities[d] for d in DIMENSIONS}])
        value = cor_score.cor_score(rng.randint(0, 1), qualities, ratings, config).value or 0.0
        return [value], [min(2, max(0, value))]

    return Equation("bounded reward", "0 <= R <= 2", "cor.score.cor_score", case, kind="assumption")


COR = (
    Equation("total reward", "R = R_ext + lambda R_int", "cor.score.total_reward", _total),
    Equation("external reward", "1 if right, else 0", "external.external_score", _external),
    Equation(
        "intrinsic reward", "(sum w_d r_d + w_self r_self) / sum w", "cor.score.intrinsic_reward", _intrinsic
    ),
    Equation(
        "self-rating reward", "mean of 1 - |rating_d / 10 - r_d|", "cor.score.self_reward", _self_reward
    ),
    Equation(
        "unrated dimension",
        "counts 0.5",
        "cor.score.self_reward",
        lambda rng: _self_reward(rng, rng.randrange(4)),
        chosen=True,
    ),
    Equation("reading the tags", "averaged", "rating.parse_ratings", _tags, chosen=True),
    Equation("dimension scorers", "four, in 0..1", "dimensions.score_dimensions", _dimensions, chosen=True),
)


def _scores(rng: Random) -> list[float]:
    """With ties, values of exactly 0.5, and at times no spread."""
    return rng.choices([0.5, *(rng.uniform(-0.2, 1) for _ in range(rng.randrange(6)))], k=5)


def _rubric_score(rng: Random) -> Pair:
    points = [rng.randint(1, 9), *(rng.choice([-4, -1, 0.5, 3]) for _ in range(4))]
    met = [rng.random() < 0.5 for _ in points]
    rubric = parse_rubric("\n".join(f"Points: {p}, Item: says {n}" for n, p in enumerate(points)))
    return [rubric.score(met)], [plain.rubric_score(points, met)]


def _spearman(rng: Random) -> Pair:
    scores, gold = _scores(rng), _scores(rng)
    return [alignment.spearman(scores, gold)], [plain.spearman(scores, gold)]


def _info_value(rng: Random) -> Pair:
    return [alignment.info_value(scores := _scores(rng))], [plain.info_value(scores)]


def _defense(rng: Random) -> Pair:
    return [alignment.defense_penalty(scores := _scores(rng))], [plain.defense_penalty(scores)]


def _functional(rng: Random) -> Pair:
    scores, gold, info, defense = _scores(rng), _scores(rng), rng.random(), rng.random()
    ours = functional.functional_score(
        "", scores, gold, WriterConfig(lambda_info=info, lambda_defense=defense)
    )
    return [ours.value or 0.0], [plain.functional(scores, gold, info, defense)]


def _invalid(rng: Random) -> Pair:
    defense = rng.random()
    return [functional.invalid_score(WriterConfig(lambda_defense=defense)).value or 0.0], [-1 - defense]


GRUBRICS = (
    Equation(
        "rubric's reward", "R = rho + l_i info - l_d defense", "functional.functional_score", _functional
    ),
    Equation("alignment", "rho = Spearman(s, gold)", "alignment.spearman", _spearman),
    Equation("an answer's score", "met / positive points", "rubric.Rubric.score", _rubric_score),
    Equation("info_value", "4 p (1 - p)", "alignment.info_value", _info_value, chosen=True),
    Equation("defense_penalty", "max(0, 1 - std / 0.2)", "alignment.defense_penalty", _defense, chosen=True),
    Equation("invalid rubric", "-1 - l_d", "functional.invalid_score", _invalid, chosen=True),
)
