"""The settings of `--reward rubric`."""

from dataclasses import dataclass

from rewards.plan import DEBUG_JUDGE, LORA_8B


@dataclass(frozen=True, kw_only=True)
class RubricConfig:
    """Rubric reward"""

    rubrics: str = ""
    """What pays in --reward rubric: human, random, a model or run that writes them, or a file."""
    unseen_by: tuple[str, ...] = ()
    """In --reward rubric, leave out the questions that these runs were trained on."""


DEFAULTS = LORA_8B | {
    "data": ("healthbench",),
    "rubrics": "human",
    "prompts_per_step": 24,
    "num_generations": 6,
    "max_new_tokens": 1536,
}
DEBUG = {
    "data": ("sample",),
    "judge": DEBUG_JUDGE,
    "steps": 6,
    "prompts_per_step": 2,
    "num_generations": 6,
    "max_new_tokens": 64,
    "temperature": 0.8,
}
