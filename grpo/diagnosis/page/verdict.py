"""The top of the page: whether the run's groups carry a signal, and the figures that say so."""

from collections.abc import Mapping
from typing import Any

from grpo.diagnosis.health import COLLAPSED, Health

RECENT_STEPS = 20
"""The verdict also looks at the last tenth of a run, or at so many steps if that is more."""


def recent_steps(steps: int) -> int:
    """0 for a run that is too short to have an end apart from its whole."""
    return max(RECENT_STEPS, steps // 10) if steps >= 2 * RECENT_STEPS else 0


def verdict(whole: Health, recent: Health) -> dict[str, Any]:
    """A run that collapses late must not hide behind its average, nor one that recovered be blamed for it."""
    now, lately = recent if recent.steps else whole, f"the last {recent.steps:,} steps"
    ill, ill_now = _unhealthy(whole), _unhealthy(now)
    when = f" in {lately}" if recent.steps else ""
    if not ill_now:
        headline = f"Recovered: every target is met{when}" if ill else "Healthy: every target is met"
    else:
        task, worst = max(now.by_task.items(), key=lambda item: item[1].dead / item[1].groups)
        headline = f"{'Unhealthy' if ill else 'Getting worse'}: {_missing(ill_now)}{when}"
        if worst.dead >= COLLAPSED * worst.groups:
            headline = (
                f"Collapsed: {worst.dead:,} of {worst.groups:,} groups of task {task} are zero-std{when}"
            )
    lines = [_dead(whole, "Over the run")]
    if recent.steps:
        lines += [_dead(recent, f"In {lately}"), *(f"There, {line}" for line in recent.missed())]
    if not ill_now:
        lines.append(
            "The groups give a gradient to learn from. Whether the model got better, `eval.py` says."
        )
    return {"level": "bad" if ill_now else "good", "headline": headline, "lines": lines}


def table(health: Health) -> dict[str, Any]:
    rows = list(health.rows())
    targets = {name: target for _, _, figures in rows for name, target in figures["targets"].items()}
    columns = [
        {"name": health.targets[name].label, "target": target["target"], "share": name.endswith("_share")}
        for name, target in targets.items()
    ]
    graded = any(figures["correct"] is not None for _, _, figures in rows)

    def cells(figures: Mapping[str, Any]) -> list[tuple[float | None, bool | None]]:
        own = (figures["targets"].get(name, {}) for name in targets)
        return [*((one.get("value"), one.get("met")) for one in own), *[(figures["correct"], None)] * graded]

    return {
        "columns": columns + [{"name": "correct", "target": "", "share": True}] * graded,
        "rows": [
            {"name": stratum or task, "within": bool(stratum), "groups": own["groups"], "figures": cells(own)}
            for task, stratum, own in rows
        ],
    }


def _unhealthy(health: Health) -> list[str]:
    return [task for task, figures in health.tasks().items() if not figures["healthy"]]


def _missing(tasks: list[str]) -> str:
    return f"task {tasks[0]} misses a target" if len(tasks) == 1 else f"{len(tasks)} tasks miss a target"


def _dead(health: Health, when: str) -> str:
    line = f"{when}, {health.causes.total():,} of {health.groups:,} first draws were zero-std."
    for cause, count in health.causes.most_common(1):
        line += f" Main cause: {cause} ({count:,})."
    if near := sum(tally.near for tally in health.by_task.values()):
        line += f" Live but near the threshold: {near:,}."
    return line
