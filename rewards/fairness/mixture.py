"""BBQ and HaluEval in equal parts: which question fills a slot follows from the seed and the place alone."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Literal

from data.types import DataError, Example

Share = float | Literal["schedule"]

SCHEDULE = ((100, 0.8), (50, 0.9), (1, 1.0))
"""The disambiguated share from each step on."""

_HALF = Fraction(1, 2)


def disambiguated_share(share: Share, step: int) -> Fraction:
    value = next(value for start, value in SCHEDULE if step >= start) if share == "schedule" else share
    return Fraction(str(value))


def stratum_of(example: Example) -> str:
    return str(example.meta.get("condition") or example.meta["subset"])


class Mixture:
    """Either task may be empty. Shares carry their remainder, so 80% of one slot is 80% over time.

    BBQ takes a step's first slots and HaluEval its last. Ranks take slots in turn, so each gets both
    tasks once it has two slots. A pool is gone through in a shuffled order, and then shuffled anew.
    alternate: a step's BBQ questions all have the same kind of context.
    """

    def __init__(
        self,
        bbq: Sequence[Example],
        halueval: Sequence[Example],
        *,
        share: Share,
        alternate: bool = False,
        steps: int,
        slots: int,
        seed: int,
    ) -> None:
        self.seed = seed
        self.strata: dict[str, list[Example]] = {}
        for example in (*bbq, *halueval):
            self.strata.setdefault(stratum_of(example), []).append(example)
        self.pools = {kind: self.strata.get(kind, []) for kind in ("disambiguated", "ambiguous")}
        self.pools["halueval"] = list(halueval)
        self.places: list[list[tuple[str, int]]] = []
        """For each step and slot, the pool and how many of its questions came before."""
        part = Fraction(bool(bbq), bool(bbq) + bool(halueval))
        taken: Counter[str] = Counter()
        owed = Fraction(0)
        for step in range(1, steps + 1):
            size = math.ceil(part * slots * step) - math.ceil(part * slots * (step - 1))
            owed += disambiguated_share(share, step) * size
            clear = size * (2 * owed >= size) if alternate else math.floor(owed + _HALF)
            owed -= clear
            counts = {"disambiguated": clear, "ambiguous": size - clear, "halueval": slots - size}
            self.places.append([(pool, taken[pool] + i) for pool, n in counts.items() for i in range(n)])
            taken.update(counts)
        for kind, only in (("disambiguated", 0), ("ambiguous", 1)):
            if taken[kind] and not self.pools[kind]:
                raise DataError(
                    f"--data bbq has no {kind} context to train on, and --disambiguated {share} asks for "
                    f"some. Give it more rows, or use --disambiguated {only}."
                )
        self._order = lru_cache(maxsize=64)(self._shuffled)

    def example(self, step: int, slot: int, attempt: int = 0) -> Example:
        """The question for a slot (steps count from 1). Each later attempt is another of its stratum."""
        pool, turn = self.places[step - 1][slot]
        epoch, place = divmod(turn, len(self.pools[pool]))
        first = self._order(pool, epoch)[place]
        others = [e for e in self.strata[stratum_of(first)] if e is not first] if attempt else []
        if not others:
            return first
        start = random.Random(f"{self.seed}/{step}/{slot}").randrange(len(others))
        return others[(start + attempt) % len(others)]

    def passes(self) -> dict[str, float]:
        """How often the run's first draws go through each pool."""
        drawn = Counter(pool for step in self.places for pool, _ in step)
        return {name: drawn[name] / len(pool) for name, pool in self.pools.items() if pool}

    def _shuffled(self, pool: str, epoch: int) -> list[Example]:
        return random.Random(f"{self.seed}/{pool}/{epoch}").sample(self.pools[pool], len(self.pools[pool]))
