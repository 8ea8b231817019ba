"""The settings that choose and shape a reward, and what a recipe is handed."""

from dataclasses import dataclass

from grpo.types import Fits, RunError, Screen, flag
from judge.types import JudgeConfig


@dataclass(frozen=True, kw_only=True)
class RewardConfig:
    """Reward and data"""

    reward: tuple[str, ...] = ()
    """functional, format, or functions of your own as FILE.py:NAME."""
    reward_weights: tuple[float, ...] = ()
    """One weight for each of your own functions."""
    data: tuple[str, ...] = ()
    """NAME (from the Hub), NAME=PATH, or the path of your own table with a prompt column."""
    phases: tuple[str, ...] = ("0.8:0.2:0.4", "0.5:0.5:0.3", "0.2:0.8:0.3")
    """The curriculum, each phase as verifiable:open:share_of_steps."""
    phase_steps: int | None = None
    """Steps that the phases span, after which the last goes on; unset, the run's first --steps."""
    use_functional: bool = True
    """Off, rubrics are paid for their form only, as with --reward format."""
    use_contrastive: bool = True
    """In training, show the writer excerpts of the best and worst answer."""
    contrastive_share: float = 0.5
    """The share of open questions that show them."""
    lambda_info: float = 0.3
    """Weight of info_value."""
    lambda_defense: float = 0.3
    """Weight of defense_penalty."""
    lambda_length: float = 0.0
    """Weight of the penalty on rubrics of over 3,000 characters."""
    num_evals: int = 3
    """Gradings averaged into each gold score."""

    def __post_init__(self) -> None:
        if self.phase_steps is not None and self.phase_steps < 1:
            raise RunError(f"--phase-steps is {self.phase_steps}: it must be 1 or more.")
        bounds = {"contrastive_share": (0, 1), "num_evals": (1, 100)}
        bounds |= dict.fromkeys(("lambda_info", "lambda_defense", "lambda_length"), (0, 100))
        for name, (low, high) in bounds.items():
            if not low <= (value := getattr(self, name)) <= high:  # NaN fails too.
                raise RunError(f"{flag(name)} is {value}: it must be from {low} to {high}.")


@dataclass(frozen=True)
class Plan:
    """All that a recipe knows about the run."""

    reward: RewardConfig
    judge: JudgeConfig
    steps: int
    slots: int
    seed: int
    attempts: int
    """How many prompts the loop may ask for in one slot."""
    fits: Fits
    screen: Screen
