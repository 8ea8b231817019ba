"""The one verdict on a run, which `why`, the report and the running job all show. No torch here.

`stretch` compares like with like, `progress` holds a task's figures, and `rules` turns them into a word.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from grpo.diagnosis import diagnose, gaming
from grpo.diagnosis.health import first_draws
from grpo.diagnosis.survey import Survey
from grpo.diagnosis.verdict import figures, rules
from grpo.diagnosis.verdict.progress import Progress
from grpo.diagnosis.verdict.stretch import Change, Point
from grpo.diagnosis.wording import counted
from grpo.run import dev_record, ending
from grpo.run.history import History
from grpo.run.record import Record

WORDS = ("diverged", "gaming", "collapsed", "learning", "stalled", "too early", "solved")
"""A run with several tasks gets whichever of their verdicts comes first here."""

_FLAG = re.compile(
    r"--(?!step |slot )[a-z-]+(?: (?:\S+=)?\d[\d.]*(?:e[-+]?\d+)?(?<!\.)| (?:off|none|resample)\b)+"
)


@dataclass(frozen=True)
class Verdict:
    word: str
    reason: str
    ending: ending.Ending
    progress: str
    """How many of its steps the run has done, in words."""
    evidence: Sequence[str] = ()
    advice: str = ""
    change: str = ""
    """The advice's flag and value, if it has one."""
    window: tuple[int, int] | None = None
    comparison: Change | None = None
    """The one that the evidence begins with. In a supervised run it is of minus the loss."""
    tasks: Mapping[str, str] = field(default_factory=dict)
    """The word of each task that is still drawn."""
    others: Sequence[str] = ()
    """A line for each task except the one that decided the verdict."""
    findings: Sequence[gaming.Finding] = ()
    """The gaming monitor's, alarms first."""

    @property
    def suspects(self) -> Sequence[gaming.Finding]:
        """The findings that `rows` does not show."""
        shown = self.word == "gaming" and any(found.alarm for found in self.findings)
        return self.findings[1:] if shown else self.findings

    def rows(self) -> list[tuple[str, str]]:
        """As every view shows it: each row is a word, or none, and a text."""
        state, reason = self.ending.state, self.ending.reason.rstrip(".")
        if state == "stopped":  # The rest is the job's advice, which the verdict's replaces.
            reason = reason.partition(". ")[0]
        ended = "Still going" if state == "going" else state.capitalize()
        ended += f" after {self.progress}" + (f": {reason}." if reason else ".")
        advice = f"-> {'Fix the error first. ' * (state == 'crashed')}{self.advice}"
        lines = [*self.evidence, *[advice] * bool(self.advice), *self.others]
        own = [(self.word, self.reason), *(("", line) for line in lines)]
        if state == "crashed":
            return [("crashed", f"{reason}."), *own, ("", f"It ended after {self.progress}.")]
        return [*own, ("", ended)]


class Course:
    """What the verdict keeps of a run's steps. It takes each once, so a running job can keep asking."""

    def __init__(self, history: History) -> None:
        self.config, self.supervised = history.config, history.supervised
        self.scorer_changed = int(history.description.get("scorer_changed_after", 0))
        self.survey, self.monitor = Survey(history.hints), gaming.Monitor(history.hints)
        self.points: defaultdict[str, list[Point]] = defaultdict(list)
        self.evaluations: dict[int, dict[str, list[Point]]] = {}
        self.last_dead: dict[tuple[str, str], Record] = {}
        self.met: set[str] = set()
        self.last = 0

    def add(self, step: int, records: Sequence[Record]) -> None:
        self.last = step
        if not self.supervised:
            self.survey.add(step, records)
        if step > self.scorer_changed:  # Rewards of two scorers do not compare.
            self.monitor.add(records)
            for record in records if self.supervised else first_draws(records):
                point = Point(step, record, self.config, new=record["id"] not in self.met)
                self.points[record["task"]].append(point)
                if point.cause:
                    self.last_dead[record["task"], point.cause] = record
        self.met.update(record["id"] for record in records)

    def verdict(self, history: History) -> Verdict:
        """On all that `history` holds. The steps that were not added yet are read from it."""
        for step in history.files:
            if step > self.last:
                self.add(step, history.step(step))
        metrics = history.metrics()
        done = f"{max(len(metrics), self.last):,} of {counted(history.config.steps, 'step')}"
        verdict = Verdict("too early", "No step has finished.", ending.read(history.run), done)
        if not self.points:
            since = "No step has finished since the scorer changed."
            reason = since if self.last else "groups/ holds no whole step."
            return replace(verdict, reason=reason) if metrics else verdict
        cases = {case.task: case for case in self._cases(history, metrics, verdict.ending.state == "going")}
        readings = {task: rules.read(case) for task, case in cases.items()}
        findings = [
            found
            for found in self.monitor.findings()
            if found.task in cases and not (found.kind == "dev" and cases[found.task].progress.dev_misleads)
        ]
        for alarm in (found for found in reversed(findings) if found.alarm):
            if readings[alarm.task].word != "diverged" or cases[alarm.task].progress.rose:
                readings[alarm.task] = rules.Reading("gaming", alarm.evidence, alarm.change)
        task = min(readings, key=lambda task: WORDS.index(readings[task].word))
        reading, now = readings.pop(task), cases[task].progress
        alarmed = reading.word == "gaming" and any(found.alarm for found in findings)
        evidence = figures.examples(findings[0]) if alarmed else []
        evidence += figures.evidence(now, reading.shown, metrics, self.supervised)
        if after := self.scorer_changed:
            evidence.append(f"The scorer changed after step {after:,}: earlier steps are left out.")
        change = _FLAG.search(reading.advice)
        return replace(
            verdict,
            word=reading.word,
            reason=f"Task {task}: " * bool(readings) + reading.reason,
            evidence=evidence,
            advice=reading.advice,
            change=change[0] if change else "",
            window=(now.window[0].step, now.window[-1].step),
            comparison=reading.shown or now.dev or now.whole,
            tasks={task: reading.word} | {name: own.word for name, own in readings.items()},
            others=[f"Task {n}: {r.word}. {r.reason} {r.advice}".strip() for n, r in readings.items()],
            findings=findings,
        )

    def _cases(self, history: History, metrics: Sequence[Record], going: bool) -> Iterator[rules.Case]:
        """For each task that is still drawn."""
        config, changes, evaluations = history.config, self.survey.changes(), self._evaluations(history)
        for task, points in sorted(self.points.items()):
            if points[-1].step < self.last - max(5, (self.last - self.scorer_changed) // 4):
                continue
            dev = [own[task] for own in evaluations if task in own]
            greedy = not (self.supervised or config.eval_temperature)
            now = Progress(points, changes.get(task, 0), dev, greedy=greedy)
            # Groups that are too easy do not hold a run back, if others are dead too.
            main = min(now.causes, key=lambda cause: (cause == "too easy", -now.causes[cause]), default=None)
            causes = diagnose.fitting(self.last_dead[task, main], config, history.hints) if main else []
            rows = [row for row in metrics if now.window[0].step <= row["step"] <= now.window[-1].step]
            unearned = self.survey.health.parts.unearned(task)
            yield rules.Case(history.run, task, now, config, self.supervised, going, rows, causes, unearned)

    def _evaluations(self, history: History) -> list[dict[str, list[Point]]]:
        """By task, the dev evaluations that compare with the latest."""
        rows = dev_record.rows(history.run)
        alike = [row for row in rows if all(row.get(name) == rows[-1].get(name) for name in dev_record.ALIKE)]
        alike = [row for row in alike if not self.scorer_changed or row["step"] > self.scorer_changed]
        for row in alike:
            if (step := row["step"]) not in self.evaluations and (records := history.evaluation(step)):
                self.monitor.add_dev(row, records)
                self.evaluations[step] = defaultdict(list)
                for record in records:
                    self.evaluations[step][record["task"]].append(Point(step, record, self.config))
        return [self.evaluations[row["step"]] for row in alike if row["step"] in self.evaluations]


def of_run(history: History) -> Verdict:
    return Course(history).verdict(history)


def level(word: str) -> str:
    """`good`, `bad` or `unknown`, for its colour."""
    if word in ("learning", "solved"):
        return "good"
    return "bad" if word in ("crashed", "diverged", "gaming", "collapsed", "stalled") else "unknown"
