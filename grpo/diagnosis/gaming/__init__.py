"""A monitor for reward gaming: the reward rises, but is it for the right thing? No torch here.

Honest learning also spreads phrases, changes length and gains on one part. So what explains the gain
(`suspects`) is only worth a look. An alarm needs a measure that disagrees with the reward (`witnesses`).
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from grpo.diagnosis.gaming import suspects, witnesses
from grpo.diagnosis.gaming.finding import Finding
from grpo.diagnosis.gaming.phrases import Texts
from grpo.diagnosis.gaming.sample import Record, Sample, Table
from grpo.diagnosis.gaming.trend import spans
from grpo.diagnosis.hints import NO_HINTS, Hints


class Monitor:
    """Takes a run's steps in order. It keeps samples of a fixed size, and `findings` does all the work."""

    def __init__(self, hints: Hints = NO_HINTS) -> None:
        self.numbers = Sample(2048, characters=0, unpaid=hints.unpaid)
        self.texts = Sample(256, characters=3000, unpaid=hints.unpaid)
        self.audited, self.auditor = Sample(1024, characters=300), ""
        self.dev = witnesses.Dev()

    def add(self, records: Sequence[Record]) -> None:
        """One step's group records. Only first draws count: resampling picks by the reward."""
        for record in (record for record in records if record.get("attempt") == 0):
            self.numbers.add(record)
            self.texts.add(record)
            if isinstance(auditor := record["parts"][0].get("audit"), str):
                if auditor != self.auditor:  # Another judge has another gap.
                    self.audited.heap.clear()
                self.auditor = auditor
                self.audited.add(record)

    def add_dev(self, row: Mapping[str, Any], records: Sequence[Record]) -> None:
        """One evaluation: its row of dev/metrics.jsonl, and its records."""
        self.dev.add(row, records)

    def findings(self) -> list[Finding]:
        """For the steps so far, alarms first."""
        tasks = sorted({group.task for group in self.numbers.heap})
        found = [finding for task in tasks for finding in self._of(task)]
        return sorted(found, key=lambda finding: not finding.alarm)

    def _of(self, task: str) -> Iterator[Finding]:
        """The first span with an alarm; or else the first whose gain no witness confirms."""
        table, texts = Table(self.numbers, task), Texts(self.texts, task)
        gap, audit_agrees = witnesses.audit(Table(self.audited, task), self.auditor)
        looks: list[Finding] = []
        for span in spans(table.steps):
            if not span.change(table, table["reward"]).rose:
                continue
            found = suspects.find(table, texts, span)
            key, key_agrees = witnesses.key(table, span, found, excused=audit_agrees)
            dev = self.dev.against(table, span, found, excused=audit_agrees or key_agrees)
            against = [finding for finding in (gap, key, dev) if finding]
            if alarms := [finding for finding in against if finding.alarm]:
                yield from (alarms[0].blaming(found), *alarms[1:], *found)
                return
            if not (looks or audit_agrees or key_agrees):
                looks = [*against, *found]
        yield from [gap] if gap else looks
