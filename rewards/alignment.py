"""How well a rubric's scores rank a question's answers. Plain functions of lists of numbers."""

import math
from collections.abc import Sequence
from statistics import correlation, pstdev

DECIMALS = 9
"""Scores that agree to this many decimals are tied: 0.1 + 0.2 does not outrank 0.3."""


def spearman(scores: Sequence[float], gold: Sequence[float]) -> float:
    """Spearman's rank correlation, with average ranks for ties; 0 where either side is constant."""
    if len(scores) != len(gold):
        raise ValueError(f"{len(scores)} scores were given for {len(gold)} gold scores")
    if any([constant(scores), constant(gold)]):
        return 0.0
    return max(-1.0, min(1.0, correlation(_ranks(scores), _ranks(gold))))


def info_value(scores: Sequence[float]) -> float:
    """4 p (1 - p), with p the share of scores at or above 0.5. It is 1 where half the answers pass."""
    p = sum(score >= 0.5 for score in _rounded(scores)) / len(scores)
    return 4 * p * (1 - p)


def defense_penalty(scores: Sequence[float]) -> float:
    """max(0, 1 - std / 0.2), with the population std. It is 1 where all answers score alike."""
    return max(0.0, 1 - pstdev(_rounded(scores)) / 0.2)


def constant(scores: Sequence[float]) -> bool:
    return len(set(_rounded(scores))) == 1


def _rounded(scores: Sequence[float]) -> list[float]:
    if not len(scores) or not all(score is not None and math.isfinite(score) for score in scores):
        raise ValueError(f"scores must be one or more finite numbers, not {list(scores)}")
    return [round(float(score), DECIMALS) for score in scores]


def _ranks(scores: Sequence[float]) -> list[float]:
    values = _rounded(scores)
    return [sum(other < value for other in values) + (values.count(value) + 1) / 2 for value in values]
