"""What a group's record shows, in the terms that the diagnosis asks about.

A record holds a score's `valid`, `correct` and `failure` among its parts. A reward may add `provider` (a
judge's name, or "rule") and the judge's raw score. A user's function says none of these, whatever its name.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

from grpo.advantages import group_advantages, under
from grpo.config import Config
from grpo.diagnosis.hints import Hints
from grpo.diagnosis.wording import figure
from grpo.functions.parts import from_functions, paid
from grpo.shaping import threshold_of

ALIKE = 0.8
"""Texts are near-identical if every two of them share this much of their word pairs."""


class Evidence:
    """Lists hold the scored completions only: the others have no part in the group's std."""

    def __init__(self, record: Mapping[str, Any], config: Config, hints: Hints) -> None:
        self.record, self.config, self.hints = record, config, hints
        self.stages = {stage["name"]: stage["values"] for stage in record["stages"]}
        scored = [i for i, value in enumerate(record["stages"][-1]["values"]) if value is not None]
        self.raw: list[float] = [self.stages["raw"][i] for i in scored]
        self.texts: list[str] = [record["texts"][i] for i in scored]
        self.parts: list[Mapping[str, Any]] = [record["parts"][i] for i in scored]
        self.size = len(scored)
        self.differ = _differ(self.raw)
        self.functions = all(map(from_functions, record["parts"]))
        self.failures = [] if self.functions else [p["failure"] for p in record["parts"] if "failure" in p]
        self.states_outcome = any(isinstance(correct, bool) for correct in self.part("correct"))
        self.numbers: dict[str, list[float]] = {}
        """The values of each numeric part that is paid."""
        for name, value in (item for part in self.parts for item in paid(part).items()):
            if isinstance(value, int | float) and not isinstance(value, bool):
                self.numbers.setdefault(name, []).append(value)

    def part(self, name: str) -> list[Any]:
        return [None if self.functions else part.get(name) for part in self.parts]

    def alive(self, rewards: Sequence[float | None]) -> bool:
        """Whether the group would be live with these rewards."""
        return not under(self.config, rewards).zero_std

    @cached_property
    def clipped(self) -> list[float]:
        """The judge's raw scores, if they had a spread and the rewards made of them have none."""
        scores = self.part(self.hints.judge)
        numbers = all(isinstance(score, float) for score in scores) and self.part("provider")[0]
        return scores if numbers and not self.differ and self.alive(scores) else []

    @property
    def listed(self) -> str:
        """The raw rewards, with as many digits as it takes to see them differ."""
        spread, size = max(self.raw) - min(self.raw), max(map(abs, self.raw))
        digits = max(3, 2 + math.ceil(math.log10(size / spread))) if self.differ else 3
        return ", ".join(f"{value:.{digits}g}" for value in self.raw[:8]) + ", ..." * (self.size > 8)

    @property
    def spread(self) -> str:
        """The std after each stage, against the threshold."""
        each = (f"{figure(group_advantages(values).std)} {name}" for name, values in self.stages.items())
        stds = " -> ".join(each).removesuffix(" raw")
        threshold = figure(threshold_of(self.record["advantages"]["mean"], self.config))
        relative = f" ({self.config.zero_std_threshold:g} of the mean)" * self.config.relative_threshold
        return f"std {stds}, under the threshold of {threshold}{relative}"

    def reviving_threshold(self) -> float | None:
        """A round --zero-std-threshold at which the group is live; None if there is none."""
        if not _differ(self.record["stages"][-1]["values"]):
            return None
        group = self.record["advantages"]
        unit = (abs(group["mean"]) or 1.0) if self.config.relative_threshold else 1.0
        return float(f"1e{math.floor(math.log10(group['std'] / unit / 2))}")

    def likeness(self) -> float | None:
        """How alike the two least alike texts are (Dice's coefficient); None if under `ALIKE`."""
        least = 1.0
        for one, other in combinations(map(_pairs, set(self.texts)), 2):
            least = min(least, 2 * len(one & other) / (len(one) + len(other)))
            if least < ALIKE:
                return None
        return least

    @cached_property
    def outcome(self) -> bool | None:
        """True if all are right, False if all are wrong.

        Where the reward does not say, 1 is right and 0 is wrong. Each of a user's functions must
        then agree: 1 for the format and 0 for the answer also add up to 1.
        """
        marks: set[float]
        if self.states_outcome:
            marks = {correct is True for correct in self.part("correct")}
        elif self.functions:
            marks = {value for part in self.parts for value in paid(part).values() if value is not None}
        else:
            marks = set(self.raw)
        return 1 in marks if marks in ({0}, {1}) else None

    @property
    def full_marks(self) -> bool:
        """A user's functions or environment give all of them 1, so length and similarity do not matter."""
        return self.functions and not self.differ and self.outcome is True

    @property
    def unearned(self) -> list[str]:
        """Where right answers fall short of 1: the parts in which all of them have 0."""
        if not self.states_outcome or min(self.raw) >= 1:
            return []
        zero = [name for name, values in self.numbers.items() if not any(values)]
        return [name for name in zero if name not in self.hints.unpaid and "penalty" not in name]

    def varying(self) -> list[str]:
        return [name for name, values in self.numbers.items() if _differ(values)]

    def summary(self) -> str:
        """The numeric parts in brackets, each as its value or its range."""
        shown = [
            f"{name} {figure(min(values))}" + (f" to {figure(max(values))}" if _differ(values) else "")
            for name, values in self.numbers.items()
        ]
        return f" ({', '.join(shown)})" if shown else ""


def _differ(values: Sequence[float | None]) -> bool:
    return not group_advantages(values, threshold=0).zero_std


def _pairs(text: str) -> set[tuple[str, str]]:
    """Neighbouring words; or letters, in a script that has no spaces."""
    words = text.casefold().split()
    units = words if len(text) < 20 * max(1, len(words)) or text.isascii() else list(text)
    return set(pairwise(["", *units, ""]))
