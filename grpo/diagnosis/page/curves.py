"""Figures over steps, thinned to a number of points that a page can draw. Every step counts in a point."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from grpo.diagnosis.health import TARGETS, Tally

Span = tuple[int, int]
"""A point's first and last step."""
Series = defaultdict[str, dict[int, float]]
"""For each chart's key, the value at each step that has one."""


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    unit: str
    shelf: str = "curves"
    share: bool = False
    target: float | None = None


_DEAD, _LIVE = TARGETS["zero_std_share"].bound, TARGETS["nonzero_advantage_share"].bound
BY_TASK = (
    Chart("reward", "Reward", "mean raw reward"),
    Chart("reward_std", "Group std", "mean of groups' stds"),
    Chart("zero_std_share", "Zero-std groups", "share of groups", share=True, target=_DEAD),
)
CHARTS = (
    *BY_TASK,
    Chart("nonzero_advantage_share", "Non-zero advantages", "share of completions", share=True, target=_LIVE),
    Chart("entropy", "Entropy", "nats a token"),
    Chart("kl", "KL from the reference", "nats a token"),
    Chart("loss", "Loss", "loss"),
    Chart("grad_norm", "Gradient norm", "before clipping"),
    Chart("logprob_gap", "Gap between sampler and trainer", "nats a token"),
    Chart("lag", "Lag of what was sampled ahead", "nats a token"),
    Chart("completion_tokens", "Completion length", "mean tokens"),
    Chart("cut_off_share", "Cut off", "share of completions", share=True),
    Chart("unscored_share", "Unscored", "share of completions", share=True),
    Chart("clip_share", "Clipped", "share of tokens"),
    Chart("resampled_groups", "Resampled groups", "groups"),
    Chart("lr", "Learning rate", "rate"),
    Chart("dollars", "Cost so far", "US dollars", "spend"),
    Chart("judge/calls", "Calls", "calls a step", "spend"),
    Chart("judge/input_tokens", "Tokens in", "tokens a step", "spend"),
    Chart("judge/output_tokens", "Tokens out", "tokens a step", "spend"),
    Chart("seconds", "Whole step", "seconds", "time"),
    Chart("rollout_seconds", "Sampling and scoring", "seconds", "time"),
    Chart("trained_tokens", "Trained tokens", "tokens a step", "time"),
)
_ONLY_IF_NOT_ZERO = {"unscored_share", "clip_share", "resampled_groups", "dollars"}
_PART, _TASK = "reward/", "by task/"


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def from_metrics(rows: Sequence[Mapping[str, Any]]) -> Series:
    series: Series = defaultdict(dict)
    charted, paid = {chart.key for chart in CHARTS}, 0
    for row in rows:
        paid += row.get("judge/microdollars") or 0
        for key, value in {**row, "dollars": paid / 1e6 if "judge/microdollars" in row else None}.items():
            if (key in charted or key.startswith(_PART)) and is_number(value):
                series[key][row["step"]] = value
    return series


def add_task(series: Series, task: str, tallies: Mapping[int, Tally]) -> None:
    for chart in BY_TASK:
        means = {step: tally.mean(chart.key) for step, tally in tallies.items()}
        series[f"{_TASK}{chart.key}/{task}"] = {step: x for step, x in means.items() if x is not None}


def spans(steps: Collection[int], points: int) -> list[Span]:
    if not steps:
        return []
    first, last = min(steps), max(steps)
    width = math.ceil((last - first + 1) / points)
    return [(start, min(last, start + width - 1)) for start in range(first, last + 1, width)]


def within(values: Mapping[int, float], span: Span) -> list[float]:
    return [values[step] for step in range(span[0], span[1] + 1) if step in values]


def thinned(values: Mapping[int, float], over: Sequence[Span]) -> dict[str, list[float | None]]:
    """Each span's mean and, so that a spike still shows, its lowest and highest value."""
    pieces = [within(values, span) for span in over]
    kinds: dict[str, Any] = (
        {"mean": fmean, "low": min, "high": max} if over[0][0] < over[0][1] else {"mean": fmean}
    )
    return {
        name: [float(f"{of(piece):.6g}") if piece else None for piece in pieces] for name, of in kinds.items()
    }


def charts(runs: Sequence[Mapping[str, Mapping[str, Sequence[float | None]]]]) -> list[dict[str, Any]]:
    """The charts for which some run's thinned curves have something to show."""
    keys = {key for run in runs for key in run if key not in _ONLY_IF_NOT_ZERO or any(run[key]["mean"])}
    tasks = sorted({key.split("/", 2)[2] for key in keys if key.startswith(_TASK)})
    each_task = [
        replace(chart, key=f"{_TASK}{chart.key}/{task}", title=f"{chart.title}: {task}", shelf="tasks")
        for task in (tasks if len(tasks) > 1 else [])
        for chart in BY_TASK
    ]
    parts = [
        Chart(key, key.removeprefix(_PART), "mean", "parts") for key in sorted(keys) if key.startswith(_PART)
    ]
    return [asdict(chart) for chart in (*CHARTS, *each_task, *parts) if chart.key in keys]
