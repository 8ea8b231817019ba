"""The sections of `why`: what is worth a look, the causes, and each task's health."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grpo.diagnosis import gaming
from grpo.diagnosis.health import Health
from grpo.diagnosis.survey import Survey
from grpo.diagnosis.terminal import paragraph
from grpo.diagnosis.verdict.figures import examples
from grpo.diagnosis.why.text import LABEL, clip, figure, heading
from grpo.diagnosis.wording import counts_of, percent
from grpo.runtime.output import Cell, Table


@dataclass(frozen=True)
class Cause:
    cause: str
    groups: int
    share: float
    share_now: float
    """Each task counts with its share since its last change, weighted by its part in the run."""
    tasks: dict[str, int]
    step: int
    slot: int
    evidence: str
    advice: str


def ranked_causes(survey: Survey, changes: Mapping[str, int]) -> list[Cause]:
    """Ranked by what they cost now, so that a healthy start does not hide a late collapse."""
    health, ranked = survey.health, []
    recent = {task: survey.between([task], changes.get(task, 0)) for task in health.by_task}
    for cause, count in health.causes.items():
        tasks = health.tasks_with(cause)
        now = {
            task: dead[cause] / groups * health.by_task[task].groups / health.groups
            for task, (groups, dead) in recent.items()
        }
        example = survey.latest[max(tasks, key=now.__getitem__), cause]
        ranked.append(Cause(cause, count, count / health.groups, math.fsum(now.values()), tasks, **example))
    return sorted(ranked, key=lambda cause: (-cause.share_now, -cause.groups, cause.cause))


def show_suspects(findings: Sequence[gaming.Finding]) -> None:
    if findings:
        heading("Worth a look")
    for finding in findings:
        paragraph(f"From step {finding.step}: {finding.evidence}", "  - ")
        for line in examples(finding):
            paragraph(line, " " * 4, "dim", quoted=True)
        paragraph(finding.change, "    -> ")


def cause_table(causes: Sequence[Cause]) -> Table:
    rows: list[list[Cell]] = [
        [c.cause, c.share_now, c.share, c.groups, counts_of(c.tasks), c.step, c.slot, c.evidence, c.advice]
        for c in causes
    ]
    shares = ["share now", "share of the run"]
    return Table("Causes", ["cause", *shares, "groups", "tasks", "step", "slot", "evidence", "advice"], rows)


def show_causes(causes: Sequence[Cause], changed: bool) -> None:
    if causes:
        heading("Causes, as shares of all groups")
    for rank, cause in enumerate(causes, 1):
        share = f"{percent(cause.share_now)} now, {percent(cause.share)} overall" if changed else ""
        paragraph(
            f"{cause.cause}: {share or percent(cause.share)} ({counts_of(cause.tasks)})", f"{rank:>3}. "
        )
        paragraph(f"Step {cause.step} slot {cause.slot}: {cause.evidence}", " " * 7, "dim")
        paragraph(cause.advice, "    -> ")


def health_table(views: Sequence[tuple[Health, str]]) -> Table:
    """Each view is a `Health`, with the words that follow a task's name in it."""
    found = [(*row, suffix) for health, suffix in views for row in health.rows()]
    lines = [
        (f"  {stratum}" if stratum else clip(task, LABEL - len(suffix)) + suffix, figures)
        for task, stratum, figures, suffix in sorted(found, key=lambda row: row[0])
    ]
    known = views[0][0].targets.items()
    targets = {name: target for name, target in known if any(name in f["targets"] for _, f in lines)}
    extras = [name for name in ("reward", "correct") if any(f[name] is not None for _, f in lines)]
    rows: list[list[Cell]] = [
        [
            label,
            figures["groups"],
            *(_against(name, figures["targets"].get(name)) for name in targets),
            *(figure(figures[name], _worded(name, figures[name] or 0)) for name in extras),
        ]
        for label, figures in lines
    ]
    signs = {"under": "<", "over": ">", "at least": ">="}
    bounds = [f"{signs[target.side]} {target.bound:{target.spec}}" for target in targets.values()]
    rows.append(["target (! = missed)", "", *bounds, *[""] * len(extras)])
    columns = [target.column for target in targets.values()]
    return Table("Health, on first draws", ["", "groups", *columns, *extras], rows)


def _against(name: str, target: Mapping[str, Any] | None) -> Cell:
    if target is None:
        return None
    return figure(target["value"], "! " * (not target["met"]) + _worded(name, target["value"] or 0))


def _worded(name: str, value: float) -> str:
    return f"{value:.3g}" if name.startswith("reward") else percent(value)
