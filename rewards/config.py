"""The settings that choose and shape a reward, and what a recipe is handed."""

from dataclasses import dataclass
from typing import Literal

from data.gold import ANSWER_TOKENS
from data.sources import Dataset, open_all
from grpo.types import RunError, flag
from rewards.cor.rating import DIMENSIONS

MOST_DIVERSITY_BONUS = 0.25
"""Small enough that no wrong answer reaches a right one."""


@dataclass(frozen=True, kw_only=True)
class RewardConfig:
    """Reward and data"""

    reward: tuple[str, ...] = ()
    """functional, format, rubric, verifiable, cor, fairness, or functions of your own as FILE.py:NAME."""
    reward_weights: tuple[float, ...] = ()
    """One weight for each of your own functions."""
    data: tuple[str, ...] = ()
    """NAME (from the Hub), NAME=PATH, or your own table: a file, a folder or OWNER/NAME[:CONFIG][:SPLIT]."""
    eval_data: tuple[str, ...] = ()
    """With functions of your own, a table like --data's for --eval-every to evaluate on."""
    columns: tuple[str, ...] = ()
    """NAME=COLUMN, where your own table calls a column something else: prompt=question."""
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
    answer_model: str = ""
    """Writes answers where a question has too few: openai:M, azure:D, local:M or judge."""
    answer_tokens: int = ANSWER_TOKENS
    """Longest answer that it writes."""
    drop_near_duplicates: bool = True
    """Leave out training questions that nearly repeat one in the holdout."""
    rubrics: str = ""
    """What pays in --reward rubric: human, random, a model or run that writes them, or a file."""
    unseen_by: tuple[str, ...] = ()
    """In --reward rubric, leave out the questions that these runs were trained on."""
    graded_by: Literal["rule", "judge"] = "rule"
    """What grades the reasoning in --reward cor, and justifications and answers in --reward fairness."""
    lambda_intrinsic: float = 1.0
    """In --reward cor, the weight of the intrinsic reward beside the external one."""
    dimension_weights: tuple[str, ...] = ()
    """NAME=NUMBER for consistency, completeness, accuracy or clarity; each is 0.2 unless given."""
    self_rating_weight: float = 0.2
    """Weight of the reward for ratings that match the reasoning's quality."""
    ask_ratings: bool = True
    """Off, --reward cor asks for no self-ratings, and sft takes them out of its targets."""
    diversity_bonus: float = 0.0
    """Most that a justification earns for differing from the rest of its group; up to 0.25."""
    disambiguated: float | Literal["schedule"] = 0.9
    """Share of BBQ contexts that hold the answer; `schedule` is 1, 0.9 from step 50 and 0.8 from 100."""
    alternate_batches: bool = False
    """Hold that share over steps that each have one kind of context, not within every step."""
    one_template: bool = False
    """In sft --reward fairness, word every target alike. It is there to provoke a collapse."""

    def __post_init__(self) -> None:
        if self.phase_steps is not None and self.phase_steps < 1:
            raise RunError(f"--phase-steps is {self.phase_steps}: it must be 1 or more.")
        if self.reward != ("rubric",) and self.reward and (self.rubrics or self.unseen_by):
            raise RunError(f"--rubrics and --unseen-by are for --reward rubric, not {' '.join(self.reward)}.")
        if self.reward == ("rubric",) and not self.rubrics:
            raise RunError("--rubrics is empty: give human, random, a model or run, or a file.")
        bounds: dict[str, tuple[float, float]]
        bounds = {"contrastive_share": (0, 1), "num_evals": (1, 100), "answer_tokens": (1, 10**6)}
        bounds |= dict.fromkeys(("lambda_info", "lambda_defense", "lambda_length"), (0, 100))
        bounds |= dict.fromkeys(("lambda_intrinsic", "self_rating_weight"), (0, 100))
        bounds |= {"diversity_bonus": (0, MOST_DIVERSITY_BONUS)}
        if self.disambiguated != "schedule":
            bounds |= {"disambiguated": (0, 1)}
        for name, (low, high) in bounds.items():
            if not low <= (value := getattr(self, name)) <= high:  # NaN fails too.
                raise RunError(f"{flag(name)} is {value}: it must be from {low} to {high}.")
        self._check_dimension_weights()

    def datasets(self) -> list[Dataset]:
        return open_all(self.data, self.columns, drop_near_duplicates=self.drop_near_duplicates)

    def _check_dimension_weights(self) -> None:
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
