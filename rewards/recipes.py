"""What `--reward` can name. A recipe is a module with `DEFAULTS`, `DEBUG` and `job(plan)`.

One that also has `SFT_DEFAULTS`, `SFT_DEBUG`, `demonstrations(plan)` and `dev_demonstrations(plan)` serves
`train.py sft`.
"""

from collections.abc import Sequence
from typing import Any

from grpo.types import RunError
from rewards import custom
from rewards.cor import recipe as cor
from rewards.fairness import recipe as fairness
from rewards.rubric import recipe as rubric
from rewards.verifiable import recipe as verifiable
from rewards.writer import format, functional

RECIPES: dict[str, Any] = {
    "functional": functional,
    "format": format,
    "rubric": rubric,
    "verifiable": verifiable,
    "cor": cor,
    "fairness": fairness,
}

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


def defaults(reward: Sequence[str], *, debug: bool, sft: bool = False) -> dict[str, Any]:
    recipe = recipe_of(reward)
    if not sft:
        return dict(recipe.DEFAULTS | (DEBUG | recipe.DEBUG if debug else {}))
    able = [name for name, module in RECIPES.items() if hasattr(module, "demonstrations")]
    if reward[0] not in able:
        raise RunError(f"sft has no demonstrations for --reward {reward[0]}. Use {' or '.join(able)}.")
    small = DEBUG | recipe.DEBUG | recipe.SFT_DEBUG
    return dict(recipe.DEFAULTS | recipe.SFT_DEFAULTS | (small if debug else {}))
