"""The Chain of Reward's arithmetic: R = R_ext + lambda R_int."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from grpo.types import Score
from rewards.cor.config import CorConfig
from rewards.cor.rating import DIMENSIONS, TOP_RATING

DIMENSION_WEIGHT = 0.2
UNRATED = 0.5
"""What a dimension without a rating counts in r_self. Leaving it out would pay for rating just one."""


def reasoning_of(text: str) -> str:
    """What is scored: the think block, closed or not; the reply where there is none, or it is blank."""
    thought, closed, reply = text.rpartition("</think>")
    if not closed:
        thought, reply = reply, ""
    if "<think>" in thought:
        before, _, thought = thought.partition("<think>")
        reply = before + reply
    return thought.strip() or reply.strip()


def self_reward(ratings: Mapping[str, float], qualities: Mapping[str, float]) -> float:
    """r_self = the mean over the four dimensions of 1 - |rating_d / 10 - r_d|."""
    return fmean(
        1 - abs(ratings[d] / TOP_RATING - qualities[d]) if d in ratings else UNRATED for d in DIMENSIONS
    )


def intrinsic_reward(
    qualities: Mapping[str, float], r_self: float, weights: Mapping[str, float], self_weight: float
) -> float:
    """R_int = (sum of w_d r_d + w_self r_self) / (sum of the weights); 0 where every weight is 0."""
    total = sum(weights.values()) + self_weight
    paid = sum(weight * qualities[name] for name, weight in weights.items()) + self_weight * r_self
    return paid / total if total else 0.0


def total_reward(external: float, intrinsic: float, lambda_intrinsic: float) -> float:
    """R = R_ext + lambda R_int."""
    return external + lambda_intrinsic * intrinsic


def weights_of(config: CorConfig) -> dict[str, float]:
    entries = (entry.partition("=") for entry in config.dimension_weights)
    return dict.fromkeys(DIMENSIONS, DIMENSION_WEIGHT) | {name: float(number) for name, _, number in entries}


def cor_score(
    external: float, qualities: Mapping[str, float], ratings: Mapping[str, float], config: CorConfig
) -> Score:
    r_self = self_reward(ratings, qualities)
    intrinsic = intrinsic_reward(qualities, r_self, weights_of(config), config.self_rating_weight)
    errors = [abs(ratings[d] / TOP_RATING - qualities[d]) for d in DIMENSIONS if d in ratings]
    parts = {
        "external": external,
        "intrinsic": intrinsic,
        "self_reward": r_self,
        **{d: qualities[d] for d in DIMENSIONS},
        **{f"rating_{d}": ratings.get(d) for d in DIMENSIONS},
        "rated": len(errors) / len(DIMENSIONS),
        "calibration_error": fmean(errors) if errors else None,
    }
    return Score(total_reward(external, intrinsic, config.lambda_intrinsic), parts)


def rescore(parts: Mapping[str, Any], text: str, config: CorConfig) -> float | None:
    """A completion's reward under other weights, from its recorded parts."""
    if any(parts.get(name) is None for name in ("external", *DIMENSIONS)):
        return None
    ratings = {d: rating for d in DIMENSIONS if (rating := parts.get(f"rating_{d}")) is not None}
    return cor_score(parts["external"], {d: parts[d] for d in DIMENSIONS}, ratings, config).value
