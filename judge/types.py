"""The judge's settings, its two kinds of failure, and what a back end must do."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

DEFAULT_MODEL = "gpt-5.2"

Verdicts = list[list[bool]]
"""[answer][item]: whether the answer meets the item."""

Request = dict[str, Any]


class JudgeError(ValueError):
    """The judge cannot be used, and trying again would not help."""


class GradingFailed(Exception):
    """One grading gave no verdicts. Its answers stay unscored."""


@dataclass(frozen=True, kw_only=True)
class JudgeConfig:
    """Judge"""

    judge: str = ""
    """azure:DEPLOYMENT, openai:MODEL or local:MODEL; unset, gpt-5.2 by the environment's key."""
    judge_temperature: float | None = None
    """Sent only if set, because reasoning models refuse it."""
    judge_max_tokens: int | None = None
    """Limit on a reply, reasoning included; unset, 2048 plus 10 a verdict; 0 sends none."""
    judge_concurrency: int = 16
    """Calls in flight on each rank."""
    judge_attempts: int = 4
    """Tries for one grading before it stays unscored."""
    judge_timeout: float = 120.0
    """Seconds for one try."""
    max_judge_failures: float = 0.5
    """Stop when more than this share of the last 20 gradings failed."""
    cache_dir: str = ""
    """Where verdicts are kept; unset, glass-grpo in the user's cache folder."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive = name in ("judge_concurrency", "judge_attempts", "judge_timeout")
            if isinstance(value, int | float) and (not 0 <= value < math.inf or (positive and not value)):
                least = "above 0" if positive else "0 or more"
                raise JudgeError(f"--{name.replace('_', '-')} is {value}: it must be {least}.")
        kind, _, model = self.judge.partition(":")
        if self.judge and not (kind in ("azure", "openai", "local") and model):
            raise JudgeError(f"--judge is {self.judge}: write azure:DEPLOYMENT, openai:MODEL or local:MODEL.")

    def resolved(self) -> str:
        if self.judge:
            return self.judge
        if any(os.environ.get(f"AZURE_OPENAI_{name}") for name in ("API_KEY", "AD_TOKEN")):
            return f"azure:{DEFAULT_MODEL}"
        if os.environ.get("OPENAI_API_KEY"):
            return f"openai:{DEFAULT_MODEL}"
        raise JudgeError(
            "there is no judge. Set OPENAI_API_KEY, or AZURE_OPENAI_API_KEY and AZURE_OPENAI_ENDPOINT, "
            "or give --judge local:MODEL, which needs no key."
        )


class Backend(Protocol):
    deterministic: bool
    """Whether asking again can only give the same verdicts."""

    def check(self) -> None:
        """Prove that the judge works, or raise JudgeError."""

    def request(self, question: str, answers: Sequence[str], items: Sequence[str]) -> Request:
        """Everything that the verdicts depend on, and no secret: it is the cache key."""

    def send(self, request: Request, answers: int, items: int) -> Verdicts:
        """Grade, or raise GradingFailed."""
