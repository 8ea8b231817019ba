"""Each task's and stratum's figures against the targets of a healthy run. First draws only."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from grpo.advantages import FLAT, group_advantages
from grpo.diagnosis.hints import NO_HINTS, Hints
from grpo.diagnosis.parts import ConstantParts

Record = Mapping[str, Any]
R = TypeVar("R", bound=Record)

_SIDES = {"under": operator.lt, "over": operator.gt, "at least": operator.ge}


@dataclass(frozen=True)
class Target:
    label: str
    column: str
    side: str
    bound: float
    spec: str = ".0%"
    advice: str = ""
    """For a miss that no cause of dead groups explains."""

    def against(self, value: float | None) -> dict[str, Any]:
        met = value is not None and _SIDES[self.side](value, self.bound)
        shown = "-" if value is None else format(value, self.spec)
        return {"value": value, "shown": shown, "target": f"{self.side} {self.bound:{self.spec}}", "met": met}


_NO_ADVANTAGE = (
    "Completions that are unscored, at their group's mean or at --task-weight 0 get no advantage: "
    "--step N shows which."
)
_FAINT = (
    "The z-score blows such small differences up to full size. If they are noise, raise "
    "--zero-std-threshold; if not, give the reward a wider range."
)
TARGETS = {
    "zero_std_share": Target("zero-std groups", "dead", "under", 0.3),
    "nonzero_advantage_share": Target("non-zero advantages", "non-zero A", "over", 0.8, advice=_NO_ADVANTAGE),
    "reward_std": Target("group std", "group std", "over", 0.01, ".3g", _FAINT),
}
"""Every task's. A reward's hints may add to them."""

CERTAIN = 2.5
"""Standard errors by which a stratum must have more dead groups than the rest of its task to be named."""


@dataclass
class Tally:
    """Running sums over groups."""

    groups: int = 0
    dead: int = 0
    near: int = 0
    faint: int = 0
    """Live groups whose raw rewards miss the target for the std."""
    causes: Counter[str] = field(default_factory=Counter)
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, record: Record) -> None:
        advantages, raw = record["advantages"], record["stages"][0]["values"]
        self.groups += 1
        self.dead += advantages["zero_std"]
        self.near += record["near"]
        # Of the raw rewards, or a scale or normaliser could inflate it.
        std = advantages["std"] if len(record["stages"]) == 1 else group_advantages(raw).std
        if record["cause"]:
            self.causes[record["cause"]["cause"]] += 1
        else:
            self.faint += (std or 0.0) <= TARGETS["reward_std"].bound
        measured = {
            "reward": raw,
            "reward_std": [std],
            "zero_std_share": [advantages["zero_std"]],
            "nonzero_advantage_share": [abs(value) > FLAT for value in advantages["values"]],
            "correct": [p["correct"] for p in record["parts"] if isinstance(p.get("correct"), bool)],
        }
        for name, values in measured.items():
            known = [value for value in values if value is not None]
            self.sums[name] += math.fsum(known)
            self.counts[name] += len(known)

    def mean(self, name: str) -> float | None:
        return self.sums[name] / self.counts[name] if self.counts[name] else None

    def row(self) -> dict[str, float | None]:
        """As metrics. What was not measured is left out."""
        return {"groups": self.groups, **{name: self.mean(name) for name in self.sums if self.counts[name]}}

    def figures(self, **more: dict[str, Any]) -> dict[str, Any]:
        targets = {name: target.against(self.mean(name)) for name, target in TARGETS.items()} | more
        return {
            "groups": self.groups,
            "dead": self.dead,
            "near": self.near,
            "reward": self.mean("reward"),
            "correct": self.mean("correct"),
            "causes": dict(self.causes.most_common()),
            "targets": targets,
            "healthy": all(target["met"] for target in targets.values()),
        }


class Health:
    def __init__(self, hints: Hints = NO_HINTS) -> None:
        self.hints, self.targets, self.steps = hints, dict(TARGETS), 0
        for stratum, own in hints.targets.items():
            column = stratum if len(stratum) < 10 else f"{stratum[:8]}."
            self.targets[f"{stratum}_batch_share"] = Target(
                f"batches with a {stratum} item", column, "at least", own.least, advice=own.advice
            )
        self.by_task: defaultdict[str, Tally] = defaultdict(Tally)
        self.by_stratum: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
        self.batches: Counter[tuple[str, str]] = Counter()
        """How many steps held each task's stratum."""
        self.parts = ConstantParts(hints.unpaid)

    def add(self, records: Sequence[Record]) -> None:
        """Take in one step."""
        first = first_draws(records)
        self.steps += 1
        for record in first:
            self.by_task[record["task"]].add(record)
            if record["stratum"]:
                self.by_stratum[record["task"], record["stratum"]].add(record)
        self.batches.update({(record["task"], record["stratum"]) for record in first})
        self.parts.add(first)

    @property
    def groups(self) -> int:
        return sum(tally.groups for tally in self.by_task.values())

    @property
    def causes(self) -> Counter[str]:
        return sum((tally.causes for tally in self.by_task.values()), Counter())

    def tasks_with(self, cause: str) -> dict[str, int]:
        """How many of each task's groups are dead of this cause, the most first."""
        counts = Counter({task: tally.causes[cause] for task, tally in sorted(self.by_task.items())})
        return {task: count for task, count in counts.most_common() if count}

    def tasks(self) -> dict[str, dict[str, Any]]:
        more: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for stratum, own in self.hints.targets.items():
            name, share = f"{stratum}_batch_share", self.batches[own.task, stratum] / max(1, self.steps)
            more[own.task][name] = self.targets[name].against(share)
        return {task: tally.figures(**more[task]) for task, tally in sorted(self.by_task.items())}

    def strata(self) -> dict[str, dict[str, Any]]:
        return {"/".join(place): tally.figures() for place, tally in sorted(self.by_stratum.items())}

    def rows(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """(task, stratum, figures) for a table: each task as a whole, then its strata if it has several."""
        for task, figures in self.tasks().items():
            yield task, "", figures
            if len(strata := sorted(name for own, name in self.by_stratum if own == task)) > 1:
                yield from ((task, name, self.by_stratum[task, name].figures()) for name in strata)

    def findings(self) -> list[str]:
        """What the table of targets does not show."""
        return [*self.lopsided(), *(part.line for part in self.parts.found())]

    def missed(self) -> Iterator[str]:
        """A line for each task that misses a target."""
        for task, figures in self.tasks().items():
            misses = {
                name: f"{self.targets[name].label} {target['shown']} (target {target['target']})"
                for name, target in figures["targets"].items()
                if not target["met"]
            }
            explained = TARGETS if "zero_std_share" in misses else ()  # By the causes of the dead groups.
            advice = [self.targets[name].advice for name in misses if name not in explained][:1]
            if misses:
                yield " ".join([f"task {task} misses its targets: {', '.join(misses.values())}.", *advice])

    def lopsided(self) -> Iterator[str]:
        """Batch composition over all steps: a line for each stratum that holds its task's dead groups."""
        for (task, stratum), own in sorted(self.by_stratum.items()):
            whole = self.by_task[task]
            others, dead = whole.groups - own.groups, whole.dead - own.dead
            if not others or own.dead / own.groups < max(TARGETS["zero_std_share"].bound, 2 * dead / others):
                continue
            share = whole.dead / whole.groups
            error = math.sqrt(share * (1 - share) * (1 / own.groups + 1 / others))
            if own.dead / own.groups - dead / others > CERTAIN * error:
                yield (
                    f"batch composition: {own.dead} of {own.groups} {stratum} groups are dead, against "
                    f"{dead} of {others} in the rest of task {task}. Draw fewer of them."
                )


def first_draws(records: Sequence[R]) -> list[R]:
    return [record for record in records if record["attempt"] == 0]


def by_task(records: Sequence[R]) -> dict[str, list[R]]:
    """A step's first draws."""
    first = first_draws(records)
    return {task: [r for r in first if r["task"] == task] for task in sorted({r["task"] for r in first})}


def tally_of(records: Sequence[Record]) -> Tally:
    tally = Tally()
    for record in records:
        tally.add(record)
    return tally


def composition(records: Sequence[Record]) -> str:
    """Batch composition in one step: a line if its dead groups are most of one stratum, and of no other."""
    dead: Counter[tuple[str, str]] = Counter()
    live: Counter[tuple[str, str]] = Counter()
    for record in first_draws(records):
        (dead if record["advantages"]["zero_std"] else live)[record["task"], record["stratum"]] += 1
    if len(dead) != 1:
        return ""
    (((task, stratum), count),) = dead.items()
    others = live.total() - live[task, stratum]
    if not (stratum and others and count >= 2 and count > live[task, stratum]):
        return ""
    return f"batch composition: all {count} dead groups are {task}/{stratum}; no other kind has one."
