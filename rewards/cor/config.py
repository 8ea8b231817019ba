"""The settings of `--reward cor`, and of its supervised start."""

from dataclasses import dataclass
from typing import Any

from grpo.types import RunError
from rewards.cor.rating import DIMENSIONS
from rewards.plan import DEBUG_JUDGE, check_range


@dataclass(frozen=True, kw_only=True)
class CorConfig:
    """Chain of Reward"""

    lambda_intrinsic: float = 1.0
    """In --reward cor, the weight of the intrinsic reward beside the external one."""
    dimension_weights: tuple[str, ...] = ()
    """NAME=NUMBER for consistency, completeness, accuracy or clarity; each is 0.2 unless given."""
    self_rating_weight: float = 0.2
    """Weight of the reward for ratings that match the reasoning's quality."""
    ask_ratings: bool = True
    """Off, --reward cor asks for no self-ratings, and sft takes them out of its targets."""

    def __post_init__(self) -> None:
        check_range(self, 0, 100, "lambda_intrinsic", "self_rating_weight")
        named = set()
        for entry in self.dimension_weights:
            name, _, text = entry.partition("=")
            try:
                number = float(text)
            except ValueError:
                number = -1
            if name not in DIMENSIONS or not 0 <= number <= 100:
                raise RunError(
                    f"--dimension-weights has {entry!r}: write NAME=NUMBER, with a number from 0 to 100 "
                    f"and one of {', '.join(DIMENSIONS)}."
                )
            if name in named:
                raise RunError(f"--dimension-weights names {name} twice. Keep one.")
            named.add(name)


DEFAULTS: dict[str, Any] = {
    # The paper's.
    "num_generations": 8,
    "kl_penalty": 0.01,
    "clip_ratio": 0.2,
    "lambda_intrinsic": 1.0,
    "dimension_weights": ("consistency=0.2", "completeness=0.2", "accuracy=0.2", "clarity=0.2"),
    "self_rating_weight": 0.2,
    "ratio": "token",
    "aggregation": "grpo",
    # Our choices.
    "model": "Qwen/Qwen2.5-32B-Instruct",
    "data": ("s1k",),
    "lora_rank": 0,
    "lr": 1e-6,
    "graded_by": "rule",
    "thinking": False,
    "long_prompts": "drop",
    "steps": 100,
    "prompts_per_step": 8,
    "max_new_tokens": 12288,
    "temperature": 1.0,
    "warmup_steps": 5,
    "lr_schedule": "constant",
}
DEBUG: dict[str, Any] = {
    "data": (),  # Generated sums.
    "judge": DEBUG_JUDGE,
    "steps": 4,
    "prompts_per_step": 2,
    "max_new_tokens": 96,
    "temperature": 0.8,
}

SFT_DEFAULTS: dict[str, Any] = {
    "steps": 225,  # About five epochs of the train split.
    "prompts_per_step": 16,
    "max_new_tokens": 30720,  # A context of 32,768 then leaves 2,048 for the prompt.
    "lr": 1e-5,
    "warmup_steps": 11,
    "lr_schedule": "cosine",
}
SFT_DEBUG: dict[str, Any] = {"steps": 6, "max_new_tokens": 2048}
