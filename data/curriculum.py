"""Which question fills each slot of each step: a pure function of the seed, step and slot."""

import math
import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, product, zip_longest
from typing import TypeVar

from data.types import DataError, Example

T = TypeVar("T")


@dataclass(frozen=True)
class Phase:
    verifiable: Fraction
    """The share of its questions that have an answer key. The rest are open-ended."""
    length: Fraction
    """Its share of the run's steps."""


def parse_phases(specs: Sequence[str]) -> list[Phase]:
    """Read `verifiable:open:share_of_steps ...`. Both kinds of share are scaled to total 1."""
    triples = []
    for spec in " ".join(specs).split() or [""]:
        try:
            verifiable, open_, length = map(Fraction, spec.split(":"))
            if min(verifiable, open_) < 0 or verifiable + open_ == 0 or length <= 0:
                raise ValueError
        except (ValueError, ZeroDivisionError):
            raise DataError(
                f"--phases {spec}: write verifiable:open:share_of_steps, as in 0.8:0.2:0.4."
            ) from None
        triples.append((verifiable / (verifiable + open_), length))
    total = sum(length for _, length in triples)
    return [Phase(verifiable, length / total) for verifiable, length in triples]


def kind_of(example: Example) -> str:
    return "open" if example.gold is None or "open" in example.meta else "verifiable"


def in_turn(pools: Iterable[Iterable[T]]) -> Iterator[T]:
    """The first of each pool, then the second of each, and so on."""
    return (one for turn in zip_longest(*pools) for one in turn if one)


class Curriculum:
    """Mixes verifiable and open questions by phase. Data sets of one kind take turns.

    Rounding remainders carry over between steps, so a share of 80% holds over time even with one slot.
    Each data set is reshuffled every epoch. The phases divide the first `span` steps (by default all),
    and the last phase continues after them.
    """

    def __init__(
        self,
        pools: Mapping[str, Sequence[Example]],
        phases: Sequence[Phase],
        *,
        steps: int,
        slots: int,
        seed: int,
        span: int | None = None,
        kind_of: Callable[[Example], str] = kind_of,
    ) -> None:
        self.pools, self.slots, self.seed = pools, slots, seed
        self.names = {
            kind: [name for name, pool in pools.items() if kind_of(pool[0]) == kind]
            for kind in ("verifiable", "open")
        }
        ends = list(accumulate(phase.length * (span or steps) for phase in phases[:-1]))
        self.shares = [phases[bisect_left(ends, step + Fraction(1, 2))].verifiable for step in range(steps)]
        for kind, only in (("verifiable", Fraction(0)), ("open", Fraction(1))):
            if not self.names[kind]:
                if all(share == 1 - only for share in self.shares):
                    raise DataError(f"--phases asks for {kind} questions only, and --data has none.")
                self.shares = [only] * steps
        self.before = [Fraction(1, 2), *(Fraction(1, 2) + s * slots for s in accumulate(self.shares))]
        self._order = lru_cache(maxsize=64)(self._shuffled)

    def example(self, step: int, slot: int, retry: int = 0) -> Example:
        """The question for a slot (steps count from 1). A retry draws another from the same data set."""
        name, turn = self._place(step, slot)
        size = len(self.pools[name])
        epoch, place = divmod(turn, size)
        if retry and size > 1:
            start = random.Random(f"{self.seed}/{step}/{slot}").randrange(size - 1)
            place = (place + 1 + (start + retry) % (size - 1)) % size
        return self._order(name, epoch)[place]

    def passes(self) -> dict[str, float]:
        """How many epochs the run makes over each data set, not counting retries."""
        places = product(range(1, len(self.shares) + 1), range(self.slots))
        drawn = Counter(self._place(*place)[0] for place in places)
        return {name: drawn[name] / len(pool) for name, pool in self.pools.items()}

    def _place(self, step: int, slot: int) -> tuple[str, int]:
        """The slot's data set, and how many of its questions came before."""
        due = self.before[step - 1] + slot * self.shares[step - 1]
        taken = math.floor(due)
        if math.floor(due + self.shares[step - 1]) > taken:
            names, position = self.names["verifiable"], taken
        else:
            names, position = self.names["open"], (step - 1) * self.slots + slot - taken
        return names[position % len(names)], position // len(names)

    def _shuffled(self, name: str, epoch: int) -> list[Example]:
        return random.Random(f"{self.seed}/{name}/{epoch}").sample(self.pools[name], len(self.pools[name]))
