"""How far two raters agree: accuracy, Cohen's kappa and balanced F1, from pairs of (verdict, label)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from evals.stats import RESAMPLES
from grpo.runtime.output import Estimate

MEASURES = ("accuracy", "kappa", "balanced_f1")


class Counts(NamedTuple):
    """Positive is "met". A measure is None where its denominator is 0."""

    tp: int
    fp: int
    fn: int
    tn: int

    @property
    def accuracy(self) -> float | None:
        return _ratio(self.tp + self.tn, sum(self))

    @property
    def kappa(self) -> float | None:
        """(accuracy - chance) / (1 - chance), in its form for two classes."""
        tp, fp, fn, tn = self
        return _ratio(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))

    @property
    def f1_met(self) -> float | None:
        return _ratio(2 * self.tp, 2 * self.tp + self.fp + self.fn)

    @property
    def f1_not_met(self) -> float | None:
        return _ratio(2 * self.tn, 2 * self.tn + self.fp + self.fn)

    @property
    def balanced_f1(self) -> float | None:
        met, not_met = self.f1_met, self.f1_not_met
        return None if met is None or not_met is None else (met + not_met) / 2


def count(pairs: Iterable[tuple[bool, bool]]) -> Counts:
    seen = Counter(pairs)
    return Counts(seen[True, True], seen[True, False], seen[False, True], seen[False, False])


def estimates(questions: Sequence[Counts]) -> dict[str, Estimate | None]:
    """Each measure of the pooled pairs. Whole questions are resampled: their pairs are not independent."""
    data = np.array([counts for counts in questions if any(counts)], dtype=np.int64).reshape(-1, 4)
    rng, size = np.random.default_rng(0), len(data)
    draws = range(RESAMPLES if size > 1 else 0)
    resampled = [Counts(*data[rng.integers(size, size=size)].sum(0).tolist()) for _ in draws]

    def of(measure: str) -> Estimate | None:
        if (value := getattr(Counts(*data.sum(0).tolist()), measure)) is None:
            return None
        defined = [found for counts in resampled if (found := getattr(counts, measure)) is not None]
        low, high = np.percentile(defined, (2.5, 97.5)).tolist() if defined else (None, None)
        return Estimate(value, low, high)

    return {measure: of(measure) for measure in MEASURES}


def _ratio(top: int, bottom: int) -> float | None:
    return top / bottom if bottom else None
