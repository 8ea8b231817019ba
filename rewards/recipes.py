"""What `--reward` can name. A recipe is a module with `DEFAULTS`, `DEBUG` and `job(plan)`."""

from collections.abc import Sequence
from typing import Any

from grpo.types import RunError
from rewards import custom, format, functional

RECIPES: dict[str, Any] = {"functional": functional, "format": format}

DEBUG: dict[str, Any] = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "lora_rank": 16,
    "lr": 5e-4,
    "warmup_steps": 0,
}
"""What `--debug` changes in every recipe."""


def recipe_of(reward: Sequence[str]) -> Any:
    if reward and all(map(custom.is_function, reward)):
        return custom
    if len(reward) == 1 and reward[0] in RECIPES:
        return RECIPES[reward[0]]
    raise RunError(
        f"--reward is {' '.join(reward) or 'missing'}: give one of {', '.join(RECIPES)}, "
        "or functions of your own as FILE.py:NAME."
    )


def defaults(reward: Sequence[str], *, debug: bool) -> dict[str, Any]:
    recipe = recipe_of(reward)
    return dict(recipe.DEFAULTS | (DEBUG | recipe.DEBUG if debug else {}))
