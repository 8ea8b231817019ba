"""The evaluations on the dev prompts, for the page. They have their own steps, which begin at 0."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from grpo.diagnosis.page.curves import Chart, is_number, spans, thinned

Rows = Sequence[Mapping[str, Any]]

_CHARTS = (
    Chart("dev/reward", "Dev reward", "mean raw reward"),
    Chart("dev/loss", "Dev loss", "loss"),
    Chart("dev/cut_off_share", "Dev: cut off", "share of completions", share=True),
    Chart("dev/unscored_share", "Dev: unscored", "share of completions", share=True),
)
_PART, _TASK = "dev/reward/", "dev/task/"


def curves(evaluations: Rows, points: int) -> dict[str, dict[str, Any]]:
    found = {}
    for chart in _charts({key for row in evaluations for key in row}):
        values = {row["step"]: row[chart.key] for row in evaluations if is_number(row.get(chart.key))}
        if values and (chart.key != "dev/unscored_share" or any(values.values())):
            own = spans(values, points) if len(values) > points else [(step, step) for step in values]
            found[chart.key] = {"spans": own, **thinned(values, own)}
    return found


def charts(keys: Collection[str]) -> list[dict[str, Any]]:
    return [asdict(chart) for chart in _charts(keys)]


def with_spend(steps: Rows, evaluations: Rows) -> list[dict[str, Any]]:
    """The steps' rows, each also counting the judge's work for the evaluation after it, or before step 1."""
    rows = [dict(row) for row in steps]
    by_step = {row["step"]: row for row in rows}
    for evaluation in evaluations:
        row = by_step.get(max(1, evaluation["step"]), {})
        for key, value in evaluation.items():
            if key.startswith("dev/judge/") and is_number(value):
                name = key.removeprefix("dev/")
                row[name] = (row.get(name) or 0) + value
    return rows


def _charts(keys: Collection[str]) -> list[Chart]:
    found = [chart for chart in _CHARTS if chart.key in keys]
    for chart in _CHARTS[:2]:
        end = chart.key.removeprefix("dev")
        own = [key for key in sorted(keys) if key.startswith(_TASK) and key.endswith(end)]
        if len(own) > 1:
            found += [
                Chart(k, f"{chart.title}: {k[len(_TASK) : -len(end)]}", chart.unit, "tasks") for k in own
            ]
    parts = [key for key in sorted(keys) if key.startswith(_PART)]
    return found + [Chart(key, f"Dev: {key.removeprefix(_PART)}", "mean", "parts") for key in parts]
