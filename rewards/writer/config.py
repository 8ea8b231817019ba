"""The settings of `--reward functional` and `--reward format`."""

from dataclasses import dataclass

from data.gold import ANSWER_TOKENS, Gold
from judge.grading import Judge
from rewards.plan import STUDY, check_range


@dataclass(frozen=True, kw_only=True)
class WriterConfig:
    """Rubric writer"""

    use_functional: bool = True
    """If off, rubrics are rewarded only for their format, as with --reward format."""
    use_contrastive: bool = True
    """In training, show the writer excerpts of the best and worst answer."""
    contrastive_share: float = 0.5
    """The share of open questions that get these excerpts."""
    lambda_info: float = 0.3
    """Weight of info_value."""
    lambda_defense: float = 0.3
    """Weight of defense_penalty."""
    lambda_length: float = 0.0
    """Weight of the penalty on rubrics of over 3,000 characters."""
    num_evals: int = 3
    """Gradings averaged into each gold score."""
    answer_model: str = ""
    """The model that writes answers for a question with too few: openai:M, azure:D, local:M or judge."""
    answer_tokens: int = ANSWER_TOKENS
    """Token limit for the answers of --answer-model."""

    def __post_init__(self) -> None:
        check_range(self, 0, 1, "contrastive_share")
        check_range(self, 0, 100, "lambda_info", "lambda_defense", "lambda_length")
        check_range(self, 1, 100, "num_evals")
        check_range(self, 1, 10**6, "answer_tokens")

    def gold(self, judge: Judge) -> Gold:
        return Gold(judge, self.num_evals, self.answer_model, self.answer_tokens)


DEFAULTS = STUDY | {"data": ("medqa", "medmcqa", "healthbench")}
