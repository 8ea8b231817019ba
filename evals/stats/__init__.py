"""Means with bootstrap intervals, and paired tests. The unit is always the question."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from grpo.runtime.output import Estimate

K = TypeVar("K")

RESAMPLES = 10_000
FLIPS = 50_000
TIE = 1e-9


def estimate(values: Sequence[float]) -> Estimate | None:
    """The mean with its seeded percentile-bootstrap interval; None without values."""
    from scipy.stats import bootstrap

    if len(values) < 2:
        return Estimate(float(values[0]), None, None) if values else None
    data = np.asarray(values, dtype=float)
    rng = np.random.default_rng(0)
    result = bootstrap((data,), np.mean, n_resamples=RESAMPLES, batch=200, method="percentile", rng=rng)
    return Estimate(float(data.mean()), *map(float, result.confidence_interval))


def paired_p(differences: Sequence[float]) -> float | None:
    """Two-sided p-value of "the mean difference is 0", by flipping the differences' signs.

    Every pattern of signs is tried where there are few, and a seeded sample of them otherwise.
    """
    if not differences:
        return None
    data = np.asarray([d for d in differences if abs(d) > TIE], dtype=float)
    observed = abs(data.sum()) - TIE
    if 2 ** len(data) <= FLIPS:
        signs = (np.arange(2 ** len(data))[:, None] >> np.arange(len(data)) & 1) * 2 - 1
        return float(np.mean(abs(signs @ data) >= observed))
    rng, block = np.random.default_rng(0), 1000
    sums = (rng.choice((-1.0, 1.0), (block, len(data))) @ data for _ in range(FLIPS // block))
    return (1 + sum(int((abs(some) >= observed).sum()) for some in sums)) / (1 + FLIPS)


def holm(p_values: Mapping[K, float | None]) -> dict[K, float | None]:
    """Holm's correction: the chance of any false finding among them stays under the chosen level."""
    known = sorted(((p, key) for key, p in p_values.items() if p is not None), key=lambda pair: pair[0])
    corrected: dict[K, float | None] = dict.fromkeys(p_values)
    highest = 0.0
    for place, (p, key) in enumerate(known):
        corrected[key] = highest = max(highest, min(1.0, p * (len(known) - place)))
    return corrected
