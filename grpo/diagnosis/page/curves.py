"""Figures over steps, thinned to a number of points that a page can draw. Every step counts in a point."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from grpo.diagnosis.health import TARGETS

Rows = Sequence[Mapping[str, Any]]
Span = tuple[int, int]
"""A point's first and last step."""
Curves = dict[str, dict[str, Any]]
"""For each chart's key, what `thinned` gives."""


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    unit: str
    shelf: str = "curves"
    share: bool = False
    target: float | None = None


_DEAD, _LIVE = TARGETS["zero_std_share"].bound, TARGETS["nonzero_advantage_share"].bound
CHARTS = (
    Chart("reward", "Reward", "mean raw reward"),
    Chart("reward_std", "Group std", "mean of groups' stds"),
    Chart("zero_std_share", "Zero-std groups", "share of groups", share=True, target=_DEAD),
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
    Chart("dev/reward", "Dev reward", "mean raw reward"),
    Chart("dev/loss", "Dev loss", "loss"),
    Chart("dev/cut_off_share", "Dev: cut off", "share of completions", share=True),
    Chart("dev/unscored_share", "Dev: unscored", "share of completions", share=True),
)
_BY_KEY = {chart.key: chart for chart in CHARTS}
_ONLY_IF_NOT_ZERO = {"unscored_share", "dev/unscored_share", "clip_share", "resampled_groups", "dollars"}
_OF_PART = re.compile(r"(dev/|)reward/(.*)", re.DOTALL)
_OF_TASK = re.compile(r"(dev/|)task/(?!.*/reward/)(.*)/(reward|reward_std|zero_std_share|loss)", re.DOTALL)
"""Not `dev/task/math/reward/loss`, which is a part of one task's reward."""


def chart_of(key: str) -> Chart | None:
    """The chart of a metric, if it has one. Each part of the reward and each task gets its own."""
    if part := _OF_PART.fullmatch(key):
        return Chart(key, f"Dev: {part[2]}" if part[1] else part[2], "mean", "parts")
    if (task := _OF_TASK.fullmatch(key)) and (whole := _BY_KEY.get(task[1] + task[3])):
        return replace(whole, key=key, title=f"{whole.title}: {task[2]}", shelf="tasks")
    return _BY_KEY.get(key)


def charts(runs: Sequence[Curves]) -> list[dict[str, Any]]:
    """The charts for which some run has something to show. A lone task would only repeat the whole."""
    keys = {key for run in runs for key in run if key not in _ONLY_IF_NOT_ZERO or any(run[key]["mean"])}
    figures = {key: task[1] + task[3] for key in keys if (task := _OF_TASK.fullmatch(key))}
    tasks = Counter(figures.values())
    keys -= {key for key, figure in figures.items() if tasks[figure] == 1}
    others = sorted(keys - _BY_KEY.keys(), key=lambda key: (key.startswith("dev/"), key))
    return [asdict(chart) for key in (*_BY_KEY, *others) if key in keys and (chart := chart_of(key))]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def of_run(steps: Rows, over: Sequence[Span], evaluations: Rows, points: int) -> Curves:
    """The steps' curves share the spans `over`. A dev curve has its own, since it begins at step 0."""
    found: Curves = {key: thinned(values, over) for key, values in _series(steps).items()}
    for key, values in _series(evaluations).items():
        own = spans(values, points) if len(values) > points else [(step, step) for step in values]
        found[key] = {"spans": own, **thinned(values, own)}
    return found


def _series(rows: Rows) -> dict[str, dict[int, float]]:
    """For each metric that has a chart, its value at each step that has one."""
    series: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for row in rows:
        for key, value in row.items():
            if is_number(value):
                series[key][row["step"]] = value
    return {key: values for key, values in series.items() if chart_of(key)}


def spans(steps: Collection[int], points: int) -> list[Span]:
    if not steps:
        return []
    first, last = min(steps), max(steps)
    width = math.ceil((last - first + 1) / points)
    return [(start, min(last, start + width - 1)) for start in range(first, last + 1, width)]


def thinned(values: Mapping[int, float], over: Sequence[Span]) -> dict[str, list[float | None]]:
    """Each span's mean and, so that a spike still shows, its lowest and highest value."""
    pieces = [[values[step] for step in range(first, last + 1) if step in values] for first, last in over]
    kinds: dict[str, Any] = {"mean": fmean} | ({"low": min, "high": max} if over[0][0] < over[0][1] else {})
    return {name: [float(f"{of(own):.6g}") if own else None for own in pieces] for name, of in kinds.items()}
