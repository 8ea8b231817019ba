"""`--reward functional`: a rubric is rewarded for ranking fixed answers as their gold scores do.

    R = spearman(s, g) + lambda_info info_value(s) - lambda_defense defense_penalty(s)
        - lambda_length length_penalty

s are the judge's scores of the answers under the written rubric, and g their gold scores.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from data.types import DataError
from grpo.types import Group, Job, Prompt, Score, Task
from judge.grading import Judge
from judge.spend.projection import TYPICAL_ITEMS, Work
from rewards.alignment import constant, defense_penalty, info_value, spearman
from rewards.billing import billed
from rewards.plan import STUDY_DEBUG, Plan, Recipe
from rewards.writer import format
from rewards.writer.config import DEFAULTS, WriterConfig
from rewards.writer.questions import Questions
from rewards.writer.targets import SUPERVISED
from rewards.writing import valid_rubric

# A small model is distracted by excerpts, and collapses at twice this learning rate.
DEBUG = STUDY_DEBUG | {
    "steps": 20,
    "num_generations": 10,
    "max_new_tokens": 36,
    "temperature": 1.0,
    "lr": 4e-4,
    "use_contrastive": False,
}

MOST_REPLACEMENTS = 20


def length_penalty(text: str) -> float:
    return min(1.0, max(0, len(text) - 3000) / 3000)


def functional_score(
    text: str, scores: Sequence[float], gold: Sequence[float], config: WriterConfig
) -> Score:
    """The reward of a valid rubric, given the scores that it led to."""
    parts = {
        "spearman": spearman(scores, gold),
        "info_value": info_value(scores),
        "defense_penalty": defense_penalty(scores),
        "length_penalty": length_penalty(text),
    }
    # Right if the answers that it puts first are among the best.
    correct = all(g == max(gold) for s, g in zip(scores, gold, strict=True) if constant([s, max(scores)]))
    shown = {"scores": list(scores), "gold": list(gold)}
    return Score(_value(parts, config), shown | parts, valid=True, correct=correct)


def _value(parts: Mapping[str, float], config: WriterConfig) -> float:
    return (
        parts["spearman"]
        + config.lambda_info * parts["info_value"]
        - config.lambda_defense * parts["defense_penalty"]
        - config.lambda_length * parts["length_penalty"]
    )


def formulas(config: WriterConfig) -> list[dict[str, float]]:
    penalties = {"defense_penalty": -config.lambda_defense, "length_penalty": -config.lambda_length}
    return [{"spearman": 1, "info_value": config.lambda_info, **penalties}]


def rescore(parts: Mapping[str, Any], text: str, config: WriterConfig) -> float | None:
    """A rubric's reward under other weights, from its recorded parts."""
    if not parts["valid"]:
        return invalid_score(config).value
    return _value(parts, config) if "spearman" in parts else None


def invalid_score(config: WriterConfig) -> Score:
    """The lowest that any rubric can earn, so that giving up never beats trying."""
    return Score(-1 - config.lambda_defense - config.lambda_length, valid=False, correct=False)


class Functional:
    def __init__(self, plan: Plan[WriterConfig]) -> None:
        self.plan, self.config = plan, plan.own
        self.judge = Judge(plan.judge, dry=plan.dry)
        self.gold, self.questions = self.config.gold(self.judge), Questions(plan)

    def draw(self, step: int, slot: int, attempt: int) -> Prompt:
        replaced = {"replaced/constant_gold": 0, "replaced/unscored_gold": 0}
        for replacement in range(MOST_REPLACEMENTS):
            example = self.questions.example(step, slot, attempt, replacement)
            example, gold = self.gold.of(example) or (example, None)
            if gold is not None and not constant(gold):
                return replace(
                    self.questions.prompt(example, gold, step, slot, attempt),
                    info=(example, gold),
                    counts=replaced,
                )
            replaced["replaced/unscored_gold" if gold is None else "replaced/constant_gold"] += 1
        if gold is None:
            raise DataError(
                f"step {step}: {MOST_REPLACEMENTS} {example.dataset} questions in a row gave no gold scores "
                f"to rank by. The last: {self.gold.unscored.get(example.name)}."
            )
        raise DataError(
            f"step {step}: {self.judge.name} told no answers apart in {MOST_REPLACEMENTS} {example.dataset} "
            "questions in a row, under their own rubrics. Use a stronger --judge."
        )

    def warm(self, prompt: Prompt) -> None:
        example, _ = prompt.info
        self.judge.warm(example.question, example.answers)

    def score(self, group: Group) -> list[Score]:
        example, gold = group.prompt.info
        rubrics = {i: rubric for i, text in enumerate(group.texts) if (rubric := valid_rubric(text))}
        graded = self.judge.scores_under_each(
            example.question, example.answers, list(rubrics.values()), "reward"
        )
        scores = [invalid_score(self.config)] * len(group.texts)
        for i, s in zip(rubrics, graded, strict=True):
            if s is None:
                scores[i] = Score(None, valid=True, failure=self.judge.last_failure)
            else:
                scores[i] = functional_score(group.texts[i], s, gold, self.config)
        paid = {"provider": self.judge.name}
        return [replace(score, parts={**score.parts, **paid}, prompt_id=example.name) for score in scores]

    def dev_score(self, group: Group) -> list[Score]:
        """A dev question is never replaced. Without gold scores to rank by, it is unscored."""
        example, gold = self.gold.of(group.prompt.info) or (group.prompt.info, None)
        if gold is None or constant(gold):
            why = self.gold.unscored.get(group.prompt.id) or "the gold scores are all alike"
            return [Score(None, failure=why)] * len(group.texts)
        return self.score(replace(group, prompt=replace(group.prompt, info=(example, gold))))

    def works(self, done: int) -> list[Work]:
        """For first draws, with every rubric valid and no two alike."""
        examples = [self.questions.example(*place, 0) for place in self.plan.places(done)]
        held_out = [prompt.info for prompt in self.questions.dev] * self.plan.evaluations(done)
        generations = self.plan.config.num_generations
        return self.gold.work(examples + held_out) + [
            Work.grading(
                e.question, e.answers, TYPICAL_ITEMS, purpose="reward", rubrics=rubrics, warmed=warmed
            )
            for asked, rubrics, warmed in ((examples, generations, True), (held_out, 1, False))
            for e in map(self.gold.sketch, asked)
        ]


def job(plan: Plan[WriterConfig]) -> Job:
    if not plan.own.use_functional:
        return format.job(plan)
    reward = Functional(plan)
    task = Task(
        draw=reward.draw,
        score=reward.score,
        warm=reward.warm,
        prepare=lambda run: reward.gold.check(),
        names=reward.questions.tasks,
        dev=reward.questions.dev,
        dev_score=reward.dev_score,
    )
    return billed(Job("functional", task, reward.questions.about), reward.judge, reward.works)


RECIPE = Recipe(
    job=job,
    defaults=DEFAULTS,
    debug=DEBUG,
    settings=WriterConfig,
    supervised=SUPERVISED,
    rescore=rescore,
    replayable=frozenset({"lambda_info", "lambda_defense", "lambda_length"}),
    parts={"judge": "scores"},
    formulas=formulas,
)
