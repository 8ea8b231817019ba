"""The questions to choose from, by data set, with a count of all that were left out and why."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from data.curriculum import in_turn
from data.sources import Dataset
from data.types import Example
from grpo.types import RunError


@dataclass(frozen=True)
class Pools:
    datasets: Sequence[Dataset]
    examples: dict[str, list[Example]]
    left_out: dict[str, Counter[str]]
    """Shared with the narrower pools that `without` gives."""

    @classmethod
    def of(cls, datasets: Sequence[Dataset], split: str) -> "Pools":
        examples = {dataset.name: dataset.split(split) for dataset in datasets}
        return cls(datasets, examples, {name: Counter() for name in examples})

    def without(self, why: Callable[[Example], str | bool | None], enough: int | None = None) -> "Pools":
        """Leave out the questions for which `why` has a reason. Look no further than `enough` in each."""

        def usable(name: str) -> Iterable[Example]:
            for example in self.examples[name]:
                if reason := why(example):
                    self.left_out[name][str(reason)] += 1
                else:
                    yield example

        return replace(self, examples={name: list(islice(usable(name), enough)) for name in self.examples})

    def take(self, limit: int | None = None) -> list[Example]:
        return list(islice(in_turn(self.examples.values()), limit))

    def require(self, questions: Sequence[object], split: str, purpose: str = "evaluate") -> None:
        if not questions:
            reasons = {name: dict(counts) for name, counts in self.left_out.items()}
            raise RunError(f"the {split} split has no question to {purpose} on. Left out: {reasons}.")
