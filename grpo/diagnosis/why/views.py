"""The pages of `why`: a whole run, one step, a replay, a supervised run and one without steps."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from grpo.config import Config
from grpo.diagnosis import replay
from grpo.diagnosis.health import Health, composition
from grpo.diagnosis.sums import Weights
from grpo.diagnosis.survey import Survey
from grpo.diagnosis.terminal import paragraph, safe, show_verdict
from grpo.diagnosis.verdict import Course
from grpo.diagnosis.why import replay_report, sections, trace
from grpo.diagnosis.why import text as why_text
from grpo.diagnosis.why.text import heading
from grpo.diagnosis.wording import counted
from grpo.run.history import History
from grpo.run.record import Record
from grpo.runtime.display import say
from grpo.runtime.output import Cell, Table
from grpo.shaping import check_tasks

_REPLAYABLE_ADVICE = re.compile(
    r"--zero-std-threshold [-\d.e]*\d|--normaliser none|--task-scale( \w+=[-\d.e]*\d)+"
)


@dataclass
class Page:
    """Shows sections, and keeps them for --output."""

    history: History
    results: dict[str, Any]
    weights: Weights
    """Those of the traced group's reward: in a replay, the new ones."""
    tables: list[Table] = field(default_factory=list)

    def headline(self, rows: Sequence[tuple[str, str]], step: int | None = None) -> None:
        """Each row is a word, or none, and a reason."""
        self.tables.append(Table("Verdict", ["verdict", "reason"], rows))
        self.results["verdict"] = [{"verdict": word, "reason": reason} for word, reason in rows]
        show_verdict(rows)
        paragraph(f"({self.history.run}{'' if step is None else f', step {step}'})", " " * 11, "dim")

    def verdict(self, course: Course) -> None:
        found = course.verdict(self.history)
        self.headline([(word.capitalize(), text) for word, text in found.rows()])
        self.results["assessment"] = asdict(found)
        sections.show_suspects(found.suspects)

    def table(self, table: Table, left: int = 1) -> None:
        self.tables.append(table)
        why_text.show(table, left)

    def causes(self, survey: Survey, changes: dict[str, int]) -> None:
        causes = sections.ranked_causes(survey, changes)
        self.tables.append(sections.cause_table(causes))
        self.results["causes"] = list(map(asdict, causes))
        sections.show_causes(causes, changed=bool(changes))

    def findings(self, survey: Survey) -> None:
        lines = list(survey.findings(self.history.config, self.history.metrics()))
        self.tables.append(Table("Findings", ["finding"], [[line] for line in lines]))
        self.results["findings"] = lines
        if lines:
            heading("Findings")
        for line in lines:
            paragraph(line, "  - ")

    def group(self, record: Record, config: Config, recorded: Record | None = None) -> None:
        rows = trace.stages(record, config, recorded, self.weights)
        self.tables.append(trace.table(record, rows))
        self.results.setdefault("groups", []).append(record | ({"passes": None} if recorded else {}))
        trace.show(record, rows)


def whole_run(page: Page) -> None:
    history, course = page.history, Course(page.history)
    page.verdict(course)
    survey = course.survey
    changes = survey.changes()
    recent = {task: Health(history.hints) for task in changes}
    for step in (step for step in history.files if changes and step >= min(changes.values())):
        records = history.step(step)
        for task in (task for task in changes if step >= changes[task]):
            recent[task].add([record for record in records if record["task"] == task])
    whole, since = _figures(survey.health), _figures(*recent.values())
    page.causes(survey, changes)
    later = [(health, f" since {changes[task]}") for task, health in recent.items()]
    page.table(sections.health_table([(survey.health, ""), *later]))
    page.findings(survey)
    page.results |= whole | {"changed_at": changes, "since_change": since}
    _suggest(history, page.results["causes"])


def _suggest(history: History, causes: Sequence[dict[str, Any]]) -> None:
    """What to run next. These lines are not wrapped, so that they can be copied."""
    why = f"  eval.py why {shlex.quote(str(history.run))}"
    top: dict[str, Any] = causes[0] if causes else {"step": max(history.files), "slot": 0}
    say("\nTrace a group:\n" + safe(f"{why} --step {top['step']} --slot {top['slot']}"))
    if setting := _REPLAYABLE_ADVICE.search(top.get("advice", "")):
        say("Try a setting on the recorded groups:\n" + safe(f"{why} {setting[0]}"))


def one_step(page: Page, step: int, slot: int | None) -> None:
    records, survey = page.history.step(step), Survey(page.history.hints)
    survey.add(step, records)
    causes = sections.ranked_causes(survey, {})
    text = f"{survey.health.causes.total()} of {counted(survey.health.groups, 'group')} dead"
    text += ": " * bool(causes) + ", ".join(f"{cause.cause} ({cause.groups})" for cause in causes)
    page.headline([(f"Step {step}", f"{text}.")])
    page.results["causes"] = list(map(asdict, causes))
    if slot is None:
        if len(causes) > 1:  # The trace below already explains a single cause.
            page.causes(survey, {})
        page.table(replace(trace.step_table(records), notes=[*filter(None, [composition(records)])]), left=3)
        slot = min(records, key=lambda record: (not record["cause"], not record["near"]))["slot"]
    for record in records:
        if record["slot"] == slot:
            page.group(record, page.history.config)


def replayed(page: Page, plan: replay.Replay, step: int | None, slot: int | None) -> None:
    history, comparison, tasks = page.history, replay_report.Comparison(page.history.hints), set()
    for number, old, new in replay.steps(history, plan, step or max(history.files)):
        tasks |= {record["task"] for record in old}
        if step in (None, number):
            comparison.add(number, old, new)
    tasks |= {*history.config.by_task("task_scale"), *history.config.by_task("task_weight")}
    check_tasks(plan.config, tasks)

    page.headline(replay_report.verdict(comparison), step)
    page.table(replay_report.settings(plan))
    before, after = comparison.before.health, comparison.after.health
    page.results |= {"replayed": plan.changed, "not_replayed": plan.not_replayed}
    page.results |= {"come_alive": comparison.turned["come alive"], "die": comparison.turned["die"]}
    page.results["advantages_changed"] = comparison.moved
    page.results |= {"before": _figures(before), "after": _figures(after)}
    if step is None:
        page.table(replay_report.cause_table(comparison))
        page.table(sections.health_table([(before, " recorded"), (after, " replayed")]))
        return
    pairs = list(zip(old, new, strict=True))
    if slot is None:
        page.table(trace.step_table(new, old), left=4)
        _, first = min(pairs, key=lambda p: (bool(p[0]["cause"]) == bool(p[1]["cause"]), not p[1]["cause"]))
        slot = first["slot"]
    for was, now in pairs:
        if was["slot"] == slot:
            page.group(now, plan.config, was)


def supervised(page: Page, step: int | None, slot: int | None) -> None:
    history, course = page.history, Course(page.history)
    tasks: dict[str, dict[str, int]] = {}
    for number, records in history.steps():
        course.add(number, records)
        for record in records:
            tasks.setdefault(record["task"], {})[record["id"]] = hash(record["texts"][0])
    page.verdict(course)
    rows: list[list[Cell]] = [
        [task, len(own), len(set(own.values())), max(Counter(own.values()).values())]
        for task, own in sorted(tasks.items())
    ]
    note = "A model that is taught few distinct targets starts GRPO in template collapse."
    page.table(Table("Targets", ["task", "prompts", "distinct targets", "most alike"], rows, [note]))
    page.findings(course.survey)
    if step is not None:
        record = next(record for record in history.step(step) if slot in (None, record["slot"]))
        page.results["groups"] = [record]
        trace.show_texts(record)


def empty(page: Page) -> None:
    course = Course(page.history)
    page.verdict(course)
    page.findings(course.survey)


def _figures(*healths: Health) -> dict[str, Any]:
    return {
        "tasks": {name: figures for health in healths for name, figures in health.tasks().items()},
        "strata": {name: figures for health in healths for name, figures in health.strata().items()},
    }
