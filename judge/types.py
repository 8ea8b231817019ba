"""The judge's settings, its kinds of failure, and what a back end must do."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

DEFAULT_MODEL = "gpt-5.2"

REPLY_ROOM = {"none": 2048, "minimal": 2048, "low": 8192, "medium": 16384, "high": 32768, "xhigh": 65536}
"""Each reasoning effort, and the tokens that a reply may take beyond its verdicts."""

FREE_ON_RESUME = frozenset(
    {"judge_concurrency", "judge_attempts", "judge_timeout", "judge_max_tokens", "max_judge_failures"}
    | {"judge_rpm", "judge_tpm", "judge_patience", "judge_tier", "judge_prices", "max_cost", "cache_dir"}
)
"""The settings that a resumed run may change: none of them changes which judge it is."""

AHEAD = frozenset({"gold", "answers"})
"""The purposes of calls for later steps. They have a lower priority."""

Verdicts = list[list[bool]]
"""[answer][item]: whether the answer meets the item."""

Request = dict[str, Any]


class Text(NamedTuple):
    """What a model wrote."""

    text: str
    cut_off: bool = False


class JudgeError(ValueError):
    """The judge cannot be used, and trying again would not help."""


class SpendCap(JudgeError):
    """The ledger has reached --max-cost, or the planned work would take it there."""


class Outage(JudgeError):
    """The judge has failed for too long. Its calls in flight are not waited for."""


class GradingFailed(Exception):
    """One grading gave no verdicts. Its answers stay unscored."""


class Refused(GradingFailed):
    """The provider refuses this text, and retrying will not help."""


def check_name(flag: str, name: str) -> None:
    kind, _, model = name.partition(":")
    if name and not (kind in ("azure", "openai", "local") and model):
        raise JudgeError(f"{flag} is {name}: write azure:DEPLOYMENT, openai:MODEL or local:MODEL.")


@dataclass(frozen=True, kw_only=True)
class JudgeConfig:
    """Judge"""

    judge: str = ""
    """azure:DEPLOYMENT, openai:MODEL or local:MODEL. If unset: gpt-5.2, wherever an API key is set."""
    judge_mode: Literal["rubric", "criterion"] = "rubric"
    """One API call for all the answers under a rubric, or one for each answer and item."""
    judge_effort: str = ""
    """Reasoning effort, sent only if set: none, minimal, low, medium, high or xhigh."""
    judge_schema: bool = True
    """Constrain replies to a JSON schema, if the server supports it."""
    judge_temperature: float | None = None
    """The judge's temperature. It is sent only if set, because reasoning models reject it."""
    judge_max_tokens: int | None = None
    """Token limit of a reply, reasoning included, or 0 for none. If unset: it grows to suit the model."""
    judge_concurrency: int = 256
    """Maximum concurrent calls on each rank. The default covers a whole step and the calls for later ones."""
    judge_rpm: int = 0
    """Requests a minute, for all ranks together; 0 follows the provider's own limit."""
    judge_tpm: int = 0
    """Tokens a minute, for all ranks together; 0 follows the provider's own limit."""
    judge_attempts: int = 4
    """Tries for one call before its grading stays unscored. Rate limits and outages do not count."""
    judge_timeout: float = 120.0
    """Timeout of one try, in seconds."""
    judge_patience: float = 600.0
    """Seconds to wait for a provider that answers no call, before the run saves and stops."""
    max_judge_failures: float = 0.5
    """Stop when more than this share of the last 20 gradings failed."""
    judge_tier: Literal["default", "flex"] = "default"
    """OpenAI's service tier. flex halves the price; it is slower, and more often busy."""
    judge_prices: tuple[float | str, ...] = ()
    """Dollars per 1M tokens: the judge's IN CACHED OUT, or MODEL=IN,CACHED,OUT. If unset: list prices."""
    max_cost: float = 100.0
    """Stop when API calls have cost this many dollars. For a run, this covers all of its resumes."""
    cache_dir: str = ""
    """Where verdicts are cached. If unset: glass-grpo in the user's cache folder."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive = name in ("judge_concurrency", "judge_attempts", "judge_timeout")
            if isinstance(value, int | float) and (not 0 <= value < math.inf or (positive and not value)):
                least = "above 0" if positive else "0 or more"
                raise JudgeError(f"--{name.replace('_', '-')} is {value}: it must be {least}.")
        check_name("--judge", self.judge)
        if self.judge_mode not in ("rubric", "criterion"):
            raise JudgeError(f"--judge-mode is {self.judge_mode}: write rubric or criterion.")
        if self.judge_effort not in ("", *REPLY_ROOM):
            raise JudgeError(f"--judge-effort is {self.judge_effort}: write one of {', '.join(REPLY_ROOM)}.")
        if self.judge_tier not in ("default", "flex"):
            raise JudgeError(f"--judge-tier is {self.judge_tier}: write default or flex.")
        try:
            words = tuple(word if "=" in str(word) else float(word) for word in self.judge_prices)
            object.__setattr__(self, "judge_prices", words)
            given = self._prices().values()
            right = all(len(p) == 3 and 0 <= p[1] <= p[0] < math.inf and 0 <= p[2] < math.inf for p in given)
        except ValueError:
            right = False
        if not right:
            raise JudgeError(
                f"--judge-prices is {' '.join(map(str, self.judge_prices))}: give the dollars for a million "
                "input, cached input and output tokens, in that order, as in 1.75 0.175 14 for the judge, "
                "or openai:MODEL=1.75,0.175,14 for any model."
            )

    def prices_of(self, name: str, judge: str) -> tuple[float, ...] | None:
        """What --judge-prices says of the model `name`. Bare numbers are those of the judge alone."""
        given = self._prices()
        return (
            given.get(name) or given.get(name.partition(":")[2]) or (given.get("") if name == judge else None)
        )

    def _prices(self) -> dict[str, tuple[float, ...]]:
        named = (word.rpartition("=") for word in self.judge_prices if isinstance(word, str))
        prices = {name: tuple(map(float, numbers.split(","))) for name, _, numbers in named}
        bare = tuple(word for word in self.judge_prices if not isinstance(word, str))
        return prices | ({"": bare} if bare else {})

    def reply_limit(self, verdicts: int) -> int:
        """The most tokens that a reply with so many verdicts may take; 0 for no limit."""
        if self.judge_max_tokens is None:
            return REPLY_ROOM[self.judge_effort or "none"] + 10 * verdicts
        return self.judge_max_tokens

    def resolved(self, *, dry: bool = False) -> str:
        if self.judge:
            return self.judge
        if any(os.environ.get(f"AZURE_OPENAI_{name}") for name in ("API_KEY", "AD_TOKEN")):
            return f"azure:{DEFAULT_MODEL}"
        if dry or os.environ.get("OPENAI_API_KEY"):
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

    def warm(self, question: str, answers: Sequence[str]) -> None:
        """Warm the server's prefix cache for these answers, in this order, if that saves time."""

    def request(self, question: str, answers: Sequence[str], items: Sequence[str]) -> Request:
        """Everything that the verdicts depend on, and no secret: it is the cache key."""

    def send(self, request: Request, answers: int, items: int, purpose: str) -> Verdicts:
        """Grade, or raise GradingFailed."""
