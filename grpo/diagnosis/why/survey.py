"""What `why` keeps of a run as its steps go by, and the stretch at the end that describes each task now."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from grpo.advantages import group_advantages
from grpo.diagnosis.health import TARGETS, Health, first_draws
from grpo.run.record import Record

SURE = 5
"""A change is not put down to chance if it gains this much log-likelihood, and 1 more for each outcome."""
MATERIAL = 0.1
"""A change in a smaller share of the groups is not worth telling, however sure."""


@dataclass(frozen=True)
class Count:
    """One task's first draws in one step."""

    step: int
    groups: int
    causes: Counter[str]
    faint: int
    """Live groups whose raw rewards miss the target for the std."""

    @property
    def outcomes(self) -> Counter[str]:
        return self.causes + Counter(faint=self.faint, live=self.groups - self.faint - self.causes.total())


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


class Survey:
    def __init__(self) -> None:
        self.health = Health()
        self.counts: defaultdict[str, list[Count]] = defaultdict(list)
        self.latest: dict[tuple[str, str], dict[str, Any]] = {}
        """For each task and cause, the place and the finding of its last group."""
        self.last_near: Record | None = None
        self.settled: Counter[str] = Counter()
        """What --zero-std made of all draws, first or not."""

    def add(self, step: int, records: Sequence[Record]) -> None:
        self.health.add(records)
        by_task = defaultdict(list)
        for record in first_draws(records):
            by_task[record["task"]].append(record)
            if finding := record["cause"]:
                self.latest[record["task"], finding["cause"]] = {
                    "step": step,
                    "slot": record["slot"],
                    **finding,
                }
            elif record.get("near"):
                self.last_near = record
        for task, own in by_task.items():
            causes = Counter(record["cause"]["cause"] for record in own if record["cause"])
            self.counts[task].append(Count(step, len(own), causes, sum(map(_is_faint, own))))
        for record in records:
            if record.get("fate") != "replaced":
                self.settled["dead" if record["advantages"]["zero_std"] else "live"] += 1

    @property
    def groups(self) -> int:
        return sum(tally.groups for tally in self.health.by_task.values())

    def changes(self) -> dict[str, int]:
        """For each task that changed on the way, the step since which it has been as it is now."""
        found = {}
        for task, counts in sorted(self.counts.items()):
            if start := last_change([count.outcomes for count in counts]):
                found[task] = counts[start].step
        return found

    def between(self, task: str, first: float, end: float = math.inf) -> tuple[int, Counter[str]]:
        """The task's groups, and its dead ones by cause, from step `first` to before `end`."""
        counts = [count for count in self.counts[task] if first <= count.step < end]
        causes: Counter[str] = Counter()
        for count in counts:
            causes.update(count.causes)
        return sum(count.groups for count in counts), causes

    def causes(self, changes: dict[str, int]) -> list[Cause]:
        """Ranked by what they cost now, so that a healthy start does not hide a late collapse."""
        now: defaultdict[str, dict[str, float]] = defaultdict(dict)
        whole: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for task, tally in sorted(self.health.by_task.items()):
            groups, recent = self.between(task, changes.get(task, 0))
            for cause, count in tally.causes.items():
                whole[cause][task] = count
                now[cause][task] = recent[cause] / groups * tally.groups / self.groups
        ranked = []
        for cause, tasks in whole.items():
            worst = max(tasks, key=lambda task: (now[cause][task], tasks[task]))
            shares: dict[str, Any] = {
                "share": tasks.total() / self.groups,
                "share_now": math.fsum(now[cause].values()),
            }
            example = self.latest[worst, cause]
            ranked.append(Cause(groups=tasks.total(), tasks=dict(tasks.most_common()), **shares, **example))
        return sorted(ranked, key=lambda cause: (-cause.share_now, -cause.groups, cause.cause))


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


def _is_faint(record: Record) -> bool:
    std = group_advantages(record["stages"][0]["values"]).std
    return not record["cause"] and (std or 0.0) <= TARGETS["reward_std"].bound
