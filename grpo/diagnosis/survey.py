"""What `why` and the report keep of a run's steps, and the last stretch that describes each task now."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any

from grpo.config import Config
from grpo.diagnosis.diagnose import NEAR
from grpo.diagnosis.health import Health, Tally, by_task, first_draws, tally_of
from grpo.diagnosis.hints import Hints
from grpo.diagnosis.wording import counted, counts_of
from grpo.run.record import Record

SURE = 5
"""A change is not put down to chance if it gains this much log-likelihood, and 1 more for each outcome."""
MATERIAL = 0.1
"""A change in a smaller share of the groups is not reported, however significant."""


class Survey:
    def __init__(self, hints: Hints) -> None:
        self.health = Health(hints)
        self.tallies: defaultdict[str, dict[int, Tally]] = defaultdict(dict)
        """By task and step, of first draws."""
        self.latest: dict[tuple[str, str], dict[str, Any]] = {}
        """For each task and cause, the place and the finding of its last group."""
        self.last_near: Record | None = None
        self.settled: Counter[str] = Counter()
        """What --zero-std made of all draws, first or not."""

    def add(self, step: int, records: Sequence[Record]) -> None:
        self.health.add(records)
        for task, own in by_task(records).items():
            self.tallies[task][step] = tally_of(own)
        for record in first_draws(records):
            if finding := record["cause"]:
                told = {"evidence": finding["evidence"], "advice": finding["advice"]}
                self.latest[record["task"], finding["cause"]] = {"step": step, "slot": record["slot"], **told}
            elif record["near"]:
                self.last_near = record
        self.settled.update("dead" if r["cause"] else "live" for r in records if r["fate"] != "replaced")

    def changes(self) -> dict[str, int]:
        """For each task that changed on the way, the step since which it has been as it is now."""
        found = {}
        for task, steps in sorted(self.tallies.items()):
            if start := last_change([_outcomes(tally) for tally in steps.values()]):
                found[task] = list(steps)[start]
        return found

    def between(self, tasks: Collection[str], first: int, end: float = math.inf) -> tuple[int, Counter[str]]:
        """The tasks' groups, and their dead ones by cause, from step `first` to before `end`."""
        own = [tally for task in tasks for step, tally in self.tallies[task].items() if first <= step < end]
        return sum(tally.groups for tally in own), sum((tally.causes for tally in own), Counter())

    def findings(self, config: Config, metrics: Sequence[Record]) -> Iterator[str]:
        """What neither the verdict nor the causes say."""
        health = self.health
        if last := self.last_near:
            near = {task: tally.near for task, tally in health.by_task.items() if tally.near}
            yield (
                f"near the threshold: {counted(sum(near.values()), 'live group')} ({counts_of(near)}) "
                f"within {NEAR} times --zero-std-threshold {config.zero_std_threshold:g}, such as "
                f"step {last['step']} slot {last['slot']} with std {last['advantages']['std']:.3g}."
            )
        yield from health.missed()
        yield from health.findings()
        if health.groups and config.zero_std == "resample":
            left = f"{self.settled['dead']:,} of {counted(self.settled.total(), 'group')}"
            yield f"--zero-std resample drew again for dead groups, which left {left} dead."
        if health.groups and config.zero_std == "keep":
            yield "--zero-std keep gives advantages to dead groups whose rewards differ at all."
        if idle := [row["step"] for row in metrics if row.get("updates") == 0]:
            yield (
                f"no update in {len(idle):,} of {counted(len(metrics), 'step')}, last in step {idle[-1]}: "
                "nothing was left to train on, or the gradient was not finite."
            )


def last_change(steps: Sequence[Counter[str]]) -> int:
    """The index from which the mix of outcomes has been steady; 0 if it never changed.

    Binary segmentation: split where two mixes explain the counts best, then look at the later part.
    """
    names = sorted({name for counts in steps for name in counts})
    sums = [[0, *accumulate(counts[name] for counts in steps)] for name in names]

    def mix(first: int, end: int) -> list[tuple[int, float]]:
        counts = [running[end] - running[first] for running in sums]
        total = sum(counts)
        return [(count, count / total) for count in counts]

    def fit(first: int, end: int) -> float:
        return sum(count * math.log(share) for count, share in mix(first, end) if count)

    start, end, told = 0, len(steps), 0
    while end - start > 1:
        best, split = max((fit(start, i) + fit(i, end), i) for i in range(start + 1, end))
        if best - fit(start, end) < SURE + len(names):
            break
        shifts = (abs(a - b) for (_, a), (_, b) in zip(mix(told, split), mix(split, end), strict=True))
        if sum(shifts) / 2 >= MATERIAL:
            told = split
        start = split
    return told


def _outcomes(tally: Tally) -> Counter[str]:
    return tally.causes + Counter(faint=tally.faint, live=tally.groups - tally.faint - tally.dead)
