"""A task's groups over some steps, and the change between two such stretches, with its interval."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from grpo.config import Config
from grpo.diagnosis.episodes import troubles
from grpo.functions.parts import from_functions
from grpo.run.record import mean_of

LEVEL = 0.99
"""The confidence level of every interval. At 95%, one run in twenty that stands still would seem to move."""
LEAST_PAIRS = 8


class Point:
    """What the verdict keeps of a group, a dev prompt or a supervised target."""

    def __init__(self, step: int, record: Mapping[str, Any], config: Config, *, new: bool = True) -> None:
        """`new`: the run had not met its prompt before."""
        passes, parts = [own for own in record.get("passes", ()) if own], record.get("parts", ())
        if "stages" in record:
            raw = record["stages"][0]["values"]
        else:
            raw = [record["reward"]] if "reward" in record else [own["logp"] for own in passes]
        self.step, self.id, self.stratum, self.new = step, record["id"], record["stratum"], new
        self.values: list[float] = [value for value in raw if value is not None]
        """The raw rewards, or minus a target's loss: higher is better."""
        self.reward = mean_of(raw)
        self.unscored = mean_of(value is None for value in raw) or 0.0
        self.correct = mean_of(own["correct"] for own in parts if isinstance(own.get("correct"), bool))
        self.entropy = mean_of(own.get("entropy") for own in passes)
        self.kl = mean_of(own.get("kl") for own in passes)
        self.tokens = fmean(record["tokens"])
        self.cut_off = mean_of(end == "length" for end in record.get("finish_reasons", ())) or 0.0
        self.troubles = troubles(record, config)
        self.functions = any(map(from_functions, parts))
        """The user's own functions paid it, on a scale of their own."""
        self.noise: list[float] = []
        """For each text that came twice, half the squared difference of its rewards."""
        seen: dict[str, float] = {}
        for text, value in zip(record["texts"], raw, strict=False):
            # An environment may answer one text in two ways.
            if value is not None and "episodes" not in record:
                if text in seen:
                    self.noise.append((value - seen[text]) ** 2 / 2)
                seen[text] = value
        identical = "template collapse" if self.noise and len(seen) == 1 else None
        self.cause: str | None = record["cause"]["cause"] if record.get("cause") else identical
        """Why it is dead. Identical texts count as dead, since their rewards differ only by noise."""


Stretch = Sequence[Point]


@dataclass(frozen=True)
class Change:
    before: float
    after: float
    low: float
    high: float
    """The ends of the interval of `after - before`."""
    steps: tuple[tuple[int, int], tuple[int, int]]
    """The first and last step of each stretch."""
    margin: float
    """A change must surely be larger than this to count. With enough groups, any drift is significant."""

    @property
    def rose(self) -> bool:
        return self.low > self.margin

    @property
    def fell(self) -> bool:
        return self.high < -self.margin


def mean(stretch: Stretch, name: str) -> float | None:
    return mean_of(getattr(point, name) for point in stretch)


def spread(stretch: Stretch) -> float:
    """The std of single rewards: the unit in which a change is large or small."""
    values = [value for point in stretch for value in point.values]
    return math.sqrt(_variance(values)) if len(values) > 1 else 0.0


def within(stretch: Stretch) -> float:
    """Their std within a group, which leaves out how prompts differ."""
    return math.sqrt(mean_of(_variance(p.values) for p in stretch if len(p.values) > 1) or 0.0)


def change(before: Stretch, after: Stretch) -> Change | None:
    """The change in mean reward, like for like. None if too little is alike to give an interval.

    Prompts differ in difficulty, so a group is one observation, whatever its size. Where the stretches
    share their prompts, each is compared with itself. Otherwise each stratum is, with one weight for both
    sides, so that a change in the mix is no change in the reward.
    """
    old, new = (_cells(stretch, lambda point: point.id) for stretch in (before, after))
    shared = [name for name in new if name in old]
    if len(shared) >= max(LEAST_PAIRS, len(new) / 2):
        first, second = ([fmean(side[name]) for name in shared] for side in (old, new))
        ends, freedom = (fmean(first), fmean(second)), len(shared) - 1.0
        error = _variance([b - a for a, b in zip(first, second, strict=True)]) / len(shared)
    else:
        if len(shared) < len(new) or any(len(old[name]) < 2 or len(new[name]) < 2 for name in shared):
            old, new = (_cells(stretch, lambda point: point.stratum) for stretch in (before, after))
        cells = [(old[name], new[name]) for name in new if min(len(old.get(name, ())), len(new[name])) > 1]
        if not cells:
            return None
        sizes = [1 / (1 / len(a) + 1 / len(b)) for a, b in cells]
        weighted = [(size / sum(sizes), cell) for size, cell in zip(sizes, cells, strict=True)]
        ends = sum(w * fmean(a) for w, (a, _) in weighted), sum(w * fmean(b) for w, (_, b) in weighted)
        terms = [(w**2 * _variance(side) / len(side), len(side) - 1) for w, cell in weighted for side in cell]
        error = sum(term for term, _ in terms)
        freedom = 1 / sum((term / error) ** 2 / n for term, n in terms) if error else 1.0  # Welch's.
    from scipy.special import stdtrit  # Slow to import, and short runs never get here.

    half = float(stdtrit(freedom, (1 + LEVEL) / 2)) * math.sqrt(error)
    steps = (before[0].step, before[-1].step), (after[0].step, after[-1].step)
    margin = max((within([*before, *after]) or spread(before)) / 30, 1e-4 * abs(ends[0]))
    return Change(*ends, ends[1] - ends[0] - half, ends[1] - ends[0] + half, steps, margin)


def _cells(stretch: Stretch, key: Callable[[Point], str]) -> dict[str, list[float]]:
    cells = defaultdict(list)
    for point in stretch:
        if point.reward is not None:
            cells[key(point)].append(point.reward)
    return dict(cells)


def _variance(values: Sequence[float]) -> float:
    centre = fmean(values)
    return math.fsum((value - centre) * (value - centre) for value in values) / (len(values) - 1)
