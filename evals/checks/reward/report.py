"""The tables of `eval.py reward`: what each kind of rubric earns, and a group's spread beside the noise."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from statistics import fmean, variance
from typing import Any

from evals.checks.reward.probes import DEGENERATE, GENERIC, HUMAN, KEY, OTHER, SAMPLED, Probe, Probed
from evals.stats import estimate
from grpo.run.record import mean_of
from grpo.runtime.output import Cell, Estimate, Table, text_of
from grpo.types import Advantages, Score

ROWS = (HUMAN, KEY, OTHER, GENERIC, *DEGENERATE, SAMPLED)
PARTS = ("spearman", "info_value", "defense_penalty", "length_penalty")
FEWEST_GROUPS = 5
"""A bootstrap over fewer says nothing."""

Normalise = Callable[[Iterable[float | None]], Advantages]


def report(
    name: str,
    questions: Sequence[Probed],
    left_out: Mapping[str, int],
    normalise: Normalise,
    deterministic: bool,
) -> tuple[list[Table], dict[str, Any]]:
    """One data set's tables, and their figures. `normalise` is training's rule for a group."""
    missing = [f"Questions left out for {why}: {count}." for why, count in left_out.items()]
    if not questions:
        return [Table(f"{name}: no question was tried", [""], [], missing)], {"left_out": dict(left_out)}
    rewards = {row: found for row in ROWS if (found := _rewards(questions, row))}
    rows: dict[str, Any] = {}
    lines: list[list[Cell]] = []
    for row, by_question in rewards.items():
        scores = [score for q in questions for p in _of(q, row) for score in p.rewards]
        valid = [score.parts for score in scores if "scores" in score.parts]
        parts = {part: mean_of(own[part] for own in valid) for part in PARTS}
        parts["score"] = mean_of(fmean(own["scores"]) for own in valid)
        reward = estimate(list(by_question.values()))
        rows[row] = {"questions": len(by_question), "reward": reward and asdict(reward), **parts}
        lines.append([row, len(by_question), reward, *(parts[part] for part in (*PARTS[:3], "score"))])
    header = ["rubric", "n", "reward", "spearman", "info", "defense", "score"]
    notes = ["The parts are the valid rubrics'. Score is the answers' mean: met by all should have 1."]
    failed = [s.failure for q in questions for p in q.probes for s in p.rewards if s.value is None]
    if failed:
        missing.append(f"Failed gradings, which are in no figure: {len(failed)}. The last: {failed[-1]}.")
    leads = {}
    for good in (row for row in (HUMAN, KEY) if row in rewards):
        for bad in (row for row in (OTHER, GENERIC) if row in rewards):
            pairs = [value - rewards[bad][q] for q, value in rewards[good].items() if q in rewards[bad]]
            if lead := estimate(pairs):
                leads[f"{good} minus {bad}"] = asdict(lead)
                notes.append(f"Reward of {good} minus {bad}: {text_of(lead)}.")

    spread, margin = _spread(questions, normalise)
    verdict = _verdict(spread, margin, deterministic)
    tables = [
        Table(
            f"{name}: the reward of each kind of rubric, with 95% intervals", header, lines, notes + missing
        ),
        Table(f"{name}: the sampled groups", ["", "value"], list(spread.items()), textwrap.wrap(verdict, 80)),
    ]
    figures = {"rows": rows, "differences": leads, "groups": spread, "verdict": verdict}
    return tables, figures | {"failed_gradings": len(failed), "left_out": dict(left_out)}


def _of(question: Probed, row: str) -> list[Probe]:
    return [probe for probe in question.probes if probe.row == row]


def _values(rewards: Sequence[Score]) -> list[float]:
    return [score.value for score in rewards if score.value is not None]


def _rewards(questions: Sequence[Probed], row: str) -> dict[int, float]:
    """By question. A rubric weighs the same however often it was graded."""
    means = ([fmean(values) for p in _of(q, row) if (values := _values(p.rewards))] for q in questions)
    return {index: fmean(own) for index, own in enumerate(means) if own}


def _spread(questions: Sequence[Probed], normalise: Normalise) -> tuple[dict[str, Any], Estimate | None]:
    """The groups' figures, and by how much the rubrics' own variance exceeds the noise's.

    The variance among a group's rewards is that of its rubrics plus the noise's, so the margin is
    among - 2 noise. Invalid rubrics stay out of it: their spread says nothing of the judge.
    """
    groups = [_of(question, SAMPLED) for question in questions]
    sampled = [probe for group in groups for probe in group]
    trained = [normalise(probe.rewards[0].value for probe in group) for group in groups]
    among, noise, margins = [], [], []
    for group in groups:
        valid = [_values(p.rewards) for p in group if p.rewards[0].valid and _values(p.rewards)]
        if len(valid) > 1:
            among.append(variance(values[0] for values in valid))
            if repeated := [variance(values) for values in valid if len(values) > 1]:
                noise.append(fmean(repeated))
                margins.append(among[-1] - 2 * noise[-1])
    good = [_values(p.rewards) for question in questions for row in (HUMAN, KEY) for p in _of(question, row)]
    figures = {
        "groups": len(groups),
        "valid share": mean_of(probe.rewards[0].valid for probe in sampled),
        "cut-off share": mean_of(probe.cut_off for probe in sampled),
        "zero-std share": mean_of(group.zero_std for group in trained),
        "std within a group": mean_of(group.std for group in trained if group.std is not None),
        "groups with two valid rubrics": len(among),
        "std among valid rubrics": _pooled(among),
        "noise, sampled rubrics": _pooled(noise),
        "noise, human or key rubric": _pooled([variance(values) for values in good if len(values) > 1]),
    }
    return figures, estimate(margins) if len(margins) >= FEWEST_GROUPS else None


def _verdict(figures: dict[str, Any], margin: Estimate | None, deterministic: bool) -> str:
    among, noise = figures["std among valid rubrics"], figures["noise, sampled rubrics"]
    if among is None:
        return "No group has two valid rubrics: at first, training can teach only the format."
    if round(among, 9) == 0:
        return "There is no signal: a group's valid rubrics all earn the same."
    if deterministic:
        return (
            f"The signal (std {among:.2f}) stands above the noise: a local judge always repeats itself, so "
            "it has none. For the same reason it agrees with its own gold scores under a human rubric."
        )
    if noise is None:
        return "The noise was not measured: that takes two gradings of a rubric (--num-eval-runs)."
    share = f"the noise (std {noise:.2f}) is {min(1, (noise / among) ** 2):.0%} of the variance"
    share += f" among a group's valid rubrics (std {among:.2f})"
    if margin and margin.low is not None and margin.low > 0:
        return f"The signal stands above the noise: {share}."
    if margin and margin.high is not None and margin.high < 0:
        return f"The signal does not stand above the noise: {share}. Try a stronger or steadier judge."
    return f"These groups cannot tell whether the signal stands above the noise: {share}. Raise --limit."


def _pooled(variances: Sequence[float]) -> float | None:
    """Not the mean of stds, which runs lower the fewer values each has."""
    return math.sqrt(fmean(variances)) if variances else None
