"""Each task's and stratum's figures against the targets of a healthy run. First draws only."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from grpo.advantages import FLAT, group_advantages
from grpo.diagnosis.parts import ConstantParts

Record = Mapping[str, Any]
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Target:
    label: str
    side: str
    bound: float
    spec: str

    def against(self, value: float | None) -> dict[str, Any]:
        met = (
            value is not None
            and ({"under": value < self.bound, "over": value > self.bound, "at least": value >= self.bound})[
                self.side
            ]
        )
        shown = "-" if value is None else format(value, self.spec)
        return {"value": value, "shown": shown, "target": f"{self.side} {self.bound:{self.spec}}", "met": met}


TARGETS = {
    "zero_std_share": Target("zero-std groups", "under", 0.3, ".0%"),
    "nonzero_advantage_share": Target("non-zero advantages", "over", 0.8, ".0%"),
    "reward_std": Target("group std", "over", 0.01, ".3g"),
    "disambiguated_batch_share": Target("batches with a disambiguated item", "at least", 0.5, ".0%"),
}

CERTAIN = 2.5
"""Standard errors by which a stratum must be deader than the rest of its task to be named."""


@dataclass
class Tally:
    """Running sums over groups."""

    groups: int = 0
    dead: int = 0
    near: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, record: Record) -> None:
        advantages, raw = record["advantages"], record["stages"][0]["values"]
        self.groups += 1
        self.dead += advantages["zero_std"]
        self.near += bool(record.get("near"))
        if record.get("cause"):
            self.causes[record["cause"]["cause"]] += 1
        measured = {
            "reward": raw,
            # Of the raw rewards, or a scale or normaliser could flatter it.
            "reward_std": [advantages["std"] if len(record["stages"]) == 1 else group_advantages(raw).std],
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

    def figures(self, **more: float) -> dict[str, Any]:
        values = {name: self.mean(name) for name in TARGETS if name in self.sums} | more
        targets = {name: TARGETS[name].against(value) for name, value in values.items()}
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
    def __init__(self) -> None:
        self.steps = 0
        self.by_task: defaultdict[str, Tally] = defaultdict(Tally)
        self.by_stratum: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
        self.batches: Counter[tuple[str, str]] = Counter()
        """How many steps held each task's stratum."""
        self.parts = ConstantParts()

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

    def tasks(self) -> dict[str, dict[str, Any]]:
        figures = {}
        for task, tally in sorted(self.by_task.items()):
            clear, unclear = self.batches[task, "disambiguated"], self.batches[task, "ambiguous"]
            more = {"disambiguated_batch_share": clear / self.steps} if clear or unclear else {}
            figures[task] = tally.figures(**more)
        return figures

    def strata(self) -> dict[str, dict[str, Any]]:
        return {"/".join(place): tally.figures() for place, tally in sorted(self.by_stratum.items())}

    def findings(self) -> list[str]:
        return [*self.missed(), *self.lopsided(), *(part.line for part in self.parts.found())]

    def missed(self) -> Iterator[str]:
        """A line for each task that misses a target."""
        for task, figures in self.tasks().items():
            misses = [
                f"{TARGETS[name].label} {target['shown']} (target {target['target']})"
                for name, target in figures["targets"].items()
                if not target["met"]
            ]
            if misses:
                yield f"task {task} misses its targets: {', '.join(misses)}."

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
