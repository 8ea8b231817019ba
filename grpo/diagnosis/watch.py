"""What the running job says: its first steps in detail, then what goes wrong, and its verdict."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from grpo.diagnosis.health import Health, Record, by_task, composition, tally_of
from grpo.diagnosis.hints import NO_HINTS, Hints
from grpo.diagnosis.terminal import show_verdict
from grpo.diagnosis.verdict import Course
from grpo.diagnosis.wording import counted, counts_of
from grpo.run.history import History
from grpo.run.record import mean_of
from grpo.runtime.display import say

DETAILED_STEPS = 20
DEAD_STEPS, DEAD_GROUPS, DEAD_SHARE = 5, 10, 0.9
"""A task is dead if that share of its groups is, in its last 5 steps, or in as many as hold 10 groups."""
REMINDER_STEPS = 50
VERDICT_STEPS = 10


class Announcer:
    """Shows the verdict whenever its word changes, and at the end. It reads the folder, as `why` does."""

    def __init__(self, run: Path) -> None:
        self.run, self.word, self.due = run, "too early", 0
        self.course: Course | None = None

    def after(self, step: int) -> None:
        if step % VERDICT_STEPS == 0 and step >= self.due:
            self.due = step + step // 20  # A verdict's cost grows with the run.
            self._show(always=False)

    def closing(self) -> None:
        self._show(always=True)

    def _show(self, *, always: bool) -> None:
        try:
            history = History(self.run)
            self.course = self.course or Course(history)
            verdict = self.course.verdict(history)
            # The error of a crash follows anyway, and should not be buried under a verdict.
            if verdict.word != self.word or (always and verdict.ending.state != "crashed"):
                show_verdict(row for row in verdict.rows() if row[0] != "crashed")
            self.word = verdict.word
        except Exception as error:  # It must neither end a run nor hide what ended one.
            self.course = None
            with suppress(OSError):
                say(f"warning: there is no verdict: {error!r}. Try python eval.py why {self.run}")


class Watch:
    def __init__(self, hints: Hints = NO_HINTS) -> None:
        self.health = Health(hints)
        self.recent: dict[str, deque[list[Record | None]]] = {}
        """By task and step, each group's finding; None for a live one."""
        self.warned_at: dict[str, int] = {}
        self.told: set[tuple[str, ...]] = set()

    def lines(self, step: int, records: Sequence[Record]) -> Iterator[str]:
        self.health.add(records)
        tasks = by_task(records)
        if step <= DETAILED_STEPS:
            for task, own in tasks.items():
                yield from self._detail(task, own)
            if line := composition(records):
                yield f"  {line}"
        for task, own in tasks.items():
            yield from self._dead(step, task, own)
        for part in self.health.parts.found():
            whole = self.health.by_task[part.task]
            # If nothing at all varies, the task's own warning says more.
            if whole.dead < whole.groups and self._is_news("part", part.task, part.name):
                yield f"{'note' if part.doubtful else 'warning'}: {part.line}"

    def closing(self, run: Path) -> list[str]:
        """What the steps of this process show as a whole, if anything is amiss."""
        found = [*self.health.missed(), *self.health.lopsided()] if self.health.steps >= DEAD_STEPS else []
        lines = [f"note: over the last {self.health.steps} steps, {line}" for line in found]
        return [*lines, f"For the causes: python eval.py why {run}"] if lines else []

    def _detail(self, task: str, records: Sequence[Record]) -> Iterator[str]:
        tally = tally_of(records)
        strata = Counter(sorted(record["stratum"] for record in records if record["stratum"]))
        line = f"  {task}: {counted(len(records), 'group')}"
        if strata:
            line += f" ({counts_of(strata)})"
        if (std := tally.mean("reward_std")) is not None:
            line += f", std {std:.3g}"
        if (shaped := mean_of(r["advantages"]["std"] for r in records if len(r["stages"]) > 1)) is not None:
            line += f" ({shaped:.3g} {records[0]['stages'][-1]['name']})"
        if tally.near:
            line += f", {tally.near} near the threshold"
        dead: dict[str, list[Record]] = {}
        for record in records:
            if record["cause"]:
                dead.setdefault(record["cause"]["cause"], []).append(record)
        causes = [
            f"{cause} (slot{'s' * (len(own) > 1)} {' '.join(str(record['slot']) for record in own)})"
            for cause, own in dead.items()
        ]
        yield f"{line}; dead: {', '.join(causes)}" if dead else line
        for cause, (record, *_) in dead.items():
            if self._is_news("cause", task, cause):
                yield f"    {cause}, slot {record['slot']}: {record['cause']['evidence']}"

    def _dead(self, step: int, task: str, records: Sequence[Record]) -> Iterator[str]:
        window = self.recent.setdefault(task, deque())
        window.append([record["cause"] for record in records])
        while len(window) > DEAD_STEPS and sum(map(len, window)) - len(window[0]) >= DEAD_GROUPS:
            window.popleft()
        groups = sum(map(len, window))
        dead = [finding for findings in window for finding in findings if finding]
        if len(dead) < groups / 2:
            self.warned_at.pop(task, None)
        due = task not in self.warned_at or step - self.warned_at[task] >= REMINDER_STEPS
        if due and len(window) >= DEAD_STEPS and len(dead) >= DEAD_SHARE * groups:
            self.warned_at[task] = step
            ((cause, count),) = Counter(finding["cause"] for finding in dead).most_common(1)
            latest = next(finding for finding in reversed(dead) if finding["cause"] == cause)
            yield (
                f"warning: task {task} has been dead for {len(window)} steps: {len(dead)} of its {groups} "
                f"groups were zero-std. Main cause: {cause} ({count}).\n"
                f"  {latest['evidence']}\n  {latest['advice']}"
            )

    def _is_news(self, *what: str) -> bool:
        news = what not in self.told
        self.told.add(what)
        return news
