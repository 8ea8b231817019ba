"""Recomputing a completion's reward from its record, for the recipes that record enough."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from string import ascii_uppercase
from typing import Any

from data.sets import arithmetic
from data.types import Example
from evals.checks.paper import plain
from evals.checks.paper.plain import DIMENSIONS
from grpo.run.record import Record
from grpo.runtime import cli
from grpo.types import Score
from rewards import recipes
from rewards.cor import dimensions
from rewards.cor import rating as cor_rating
from rewards.cor import recipe as cor
from rewards.cor import score as cor_score
from rewards.cor.config import CorConfig
from rewards.cor.external import external_score
from rewards.cor.judged import by_rule
from rewards.verify import keyed
from rewards.writer import format
from rewards.writer.config import WriterConfig
from rewards.writing import valid_rubric


@dataclass(frozen=True)
class Claim:
    check: str
    recorded: Any = None
    due: Any = None
    part: str = ""
    skipped: bool = False
    """The record does not hold enough to check this."""
    slack: float = 0.0
    """How far the recorded value may be from `due`, if the record only gives a bound."""

    def holds(self, tolerance: float = 1e-7) -> bool:
        if isinstance(self.recorded, int | float) and isinstance(self.due, int | float):
            return abs(self.recorded - self.due) <= self.slack + tolerance * max(1, abs(self.due))
        return bool(self.recorded == self.due)


def rewards_of(settings: cli.Settings) -> Callable[[Record, int], Iterator[Claim]]:
    """(group, index of a completion) -> every check of its reward."""
    if (recipe := recipes.of_run(settings)) is None:
        return lambda record, index: iter(())
    checks: dict[str, Callable[..., Iterator[Claim]]] = {
        "cor": partial(_cor, settings.get("graded_by", "rule")),
        "functional": _functional,
        "format": _format,
        "verifiable": _verifiable,
    }
    own = (check for name, check in checks.items() if recipes.RECIPES[name] is recipe)
    config: object = cli.build(recipe.settings, settings) if recipe.settings else None
    return partial(next(own, partial(_rescored, recipe.rescore)), config)


def _of(record: Record, index: int) -> tuple[Any, Record, str]:
    parts = record["parts"][index]
    return record["stages"][0]["values"][index], parts, parts.get("read_as", record["texts"][index])


def _readings(text: str) -> tuple[str, str]:
    """Older runs did not record whether the chat template had opened a think block, so either will do."""
    return text, f"<think>{text}"


def _rescored(rescore: Any, config: object, record: Record, index: int) -> Iterator[Claim]:
    reward, parts, text = _of(record, index)
    if rescore and reward is not None:
        yield Claim("rewards", reward, rescore(parts, text, config))


def _format(config: object, record: Record, index: int) -> Iterator[Claim]:
    reward, parts, text = _of(record, index)
    yield Claim("validity from texts", parts["valid"], valid_rubric(text) is not None, "valid")
    # The first formula is today's, and the last is that of records without `content`.
    formula = format.RECIPE.formulas(config)[0 if "content" in parts else -1]
    terms = (
        weight * math.prod(parts[name] for name in term.split(" * ")) for term, weight in formula.items()
    )
    yield Claim("rewards", reward, sum(terms) if parts["valid"] else 0.0)


def _verifiable(config: object, record: Record, index: int) -> Iterator[Claim]:
    reward, parts, _ = _of(record, index)
    yield Claim("rewards", reward, float(parts["correct"]))
    yield _answer(keyed.verifiable_score, reward, record, index)


def _functional(config: WriterConfig, record: Record, index: int) -> Iterator[Claim]:
    reward, parts, text = _of(record, index)
    yield Claim("validity from texts", parts["valid"], valid_rubric(text) is not None, "valid")
    if not parts["valid"]:
        yield Claim("rewards", reward, -1 - config.lambda_defense - config.lambda_length)
    elif "scores" not in parts:  # The judge failed.
        yield Claim("rewards", reward, None)
    else:
        scores, gold = parts["scores"], parts["gold"]
        length = config.lambda_length * min(1, max(0, len(text) - 3000) / 3000)
        earned = plain.functional(scores, gold, config.lambda_info, config.lambda_defense)
        yield Claim("rewards", reward, earned - length)
        due = {"spearman": plain.spearman(scores, gold), "info_value": plain.info_value(scores)}
        for name, value in (due | {"defense_penalty": plain.defense_penalty(scores)}).items():
            yield Claim("reward parts", parts[name], value, name)


def _cor(graded_by: str, config: CorConfig, record: Record, index: int) -> Iterator[Claim]:
    reward, parts, text = _of(record, index)
    if graded_by == "judge" and all(parts.get(d) is None for d in DIMENSIONS):  # The judge failed.
        yield Claim("rewards", reward, None)
        return
    external, qualities = parts["external"], {d: parts[d] for d in DIMENSIONS}
    ratings = {d: rating for d in DIMENSIONS if (rating := parts[f"rating_{d}"]) is not None}
    r_self = plain.self_reward(ratings, qualities)
    errors = [abs(rating / 10 - qualities[d]) for d, rating in ratings.items()]
    intrinsic = plain.intrinsic(qualities, r_self, cor_score.weights_of(config), config.self_rating_weight)
    yield Claim("rewards", reward, external + config.lambda_intrinsic * intrinsic)
    yield Claim("reward parts", parts["correct"], external == 1, "correct")
    due = {"self_reward": r_self, "intrinsic": intrinsic, "rated": len(ratings) / 4}
    for name, value in (due | {"calibration_error": plain.mean(errors) if errors else None}).items():
        yield Claim("reward parts", parts[name], value, name)

    if reward is not None:
        yield Claim("reward within 0..2", reward, min(2, max(0, reward)))
    yield Claim("binary external reward", external, external if external in (0, 1) else "0 or 1")
    for d, quality in qualities.items():
        yield Claim("dimensions within 0..1", quality, min(1, max(0, quality)), d)

    yield _answer(external_score, external, record, index)
    example = _example(record, parts)
    reasonings = dict.fromkeys(map(cor_score.reasoning_of, _readings(text)))
    readings = []
    for reasoning in reasonings:
        read = cor_rating.parse_ratings(reasoning)
        claims = [Claim("ratings from texts", ratings.get(d), read.get(d), f"rating_{d}") for d in DIMENSIONS]
        if parts.get("rules") == dimensions.RULES and example:
            scores = by_rule(example, reasoning)
            claims += [Claim("dimensions from texts", qualities[d], scores.get(d), d) for d in DIMENSIONS]
        else:
            claims.append(Claim("dimensions from texts", skipped=True))
        readings.append(claims)
    yield from max(readings, key=lambda claims: sum(claim.holds() for claim in claims))


def _answer(mark: Callable[..., Score], paid: float, record: Record, index: int) -> Claim:
    _, parts, text = _of(record, index)
    example, cut_off = _example(record, parts), record["finish_reasons"][index] == "length"
    if parts.get("timed_out") and paid:
        return Claim("answers from texts", paid, 0.0, "timed out, and")
    if example is None or parts.get("timed_out"):
        return Claim("answers from texts", skipped=True)
    for reading in _readings(text):
        score = mark(example, reading, cut_off=cut_off)
        if score.value == paid:
            break
    return Claim("answers from texts", paid, score.value, skipped=score.parts["timed_out"])


def _example(record: Record, parts: Record) -> Example | None:
    """The question inside a built-in recipe's prompt; None for any other prompt."""
    prompt, key = record["prompt"], parts.get("key")
    if isinstance(prompt, str) or key is None:
        return None
    asked = prompt[-1]["content"].removesuffix(f"\n\n{cor.RATE}")
    if asked.endswith(ending := f"\n\n{keyed.MATHS}") or record["stratum"] == arithmetic.NAME:
        return Example("", asked.removesuffix(ending), meta={"key": key})
    if asked.endswith(ending := f"\n\n{keyed.CHOICE}") and "\nA. " in asked:
        question, _, listed = asked.removesuffix(ending).rpartition("\nA. ")
        options = tuple(re.split(r"\n[B-Z]\. ", listed))
        labels = list(ascii_uppercase[: len(options)])
        return Example("", question, options, meta={"key": key, "labels": labels})
    return None
