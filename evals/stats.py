"""Means with bootstrap intervals, resampling questions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 10_000


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float | None
    """The ends of the 95% interval; None for a single value, which has none."""
    high: float | None


def estimate(values: Sequence[float]) -> Estimate | None:
    """The mean with its seeded percentile-bootstrap interval; None without values."""
    from scipy.stats import bootstrap

    if len(values) < 2:
        return Estimate(float(values[0]), None, None) if values else None
    data = np.asarray(values, dtype=float)
    rng = np.random.default_rng(0)
    result = bootstrap((data,), np.mean, n_resamples=RESAMPLES, batch=200, method="percentile", rng=rng)
    return Estimate(float(data.mean()), *map(float, result.confidence_interval))
