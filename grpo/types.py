"""The contracts between the loop and whatever supplies prompts and rewards. No torch here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Chat = Sequence[Mapping[str, str]]


class RunError(ValueError):
    """A fault that the user can mend. The message names the place, the cause and the way out."""


def flag(name: str) -> str:
    """A setting as the command line and messages spell it."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Prompt:
    id: str
    content: str | Chat
    """Chat messages go through the model's chat template; a string is used as it is."""
    task: str = "default"
    stratum: str = ""
    info: Any = None
    """Whatever the reward needs. The loop neither reads nor records it."""


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    """The sampled ids, with the stop token if one was sampled. Never empty."""
    logprobs: list[float]
    """Each token's log-probability under the distribution that the sampler drew from."""
    finish: Literal["stop", "length"]


@dataclass(frozen=True)
class Score:
    value: float | None
    """None means that nobody could score the completion, which is not the same as 0."""
    parts: Mapping[str, Any] = field(default_factory=dict)
    """How the value came about, as JSON values. Numbers and booleans also become metrics."""


@dataclass(frozen=True)
class Advantages:
    values: list[float]
    mean: float | None
    """None without any score."""
    std: float | None
    """The sample std (n - 1); None with fewer than two scores."""
    zero_std: bool


@dataclass
class Group:
    """One prompt with its completions. One rank owns it, and fills it in from top to bottom."""

    step: int
    slot: int
    attempt: int
    prompt: Prompt
    prompt_tokens: list[int]
    policy_version: int
    """How many steps the weights that sampled it had been trained for."""
    completions: list[Completion]
    texts: list[str]
    scores: Sequence[Score] = ()
    stages: dict[str, list[float | None]] = field(default_factory=dict)
    """The rewards after each named stage, in order. Advantages are taken of the last."""
    advantages: Advantages = Advantages([], None, None, zero_std=True)
    fate: Literal["used", "dropped", "replaced"] = "used"
    passes: dict[int, dict[str, float | None]] = field(default_factory=dict)
    """Per-token means from the trainer's pass, by the index of each completion that had one."""


@dataclass(frozen=True)
class Job:
    """What the loop is handed. It knows nothing else about data or rewards."""

    name: str
    draw: Callable[[int, int, int], Prompt]
    """(step from 1, slot, attempt) -> prompt. Later attempts keep the first's task and stratum."""
    score: Callable[[Group], Sequence[Score]]
    threads: int = 0
    """How many calls of `draw` or `score` may run at once; 0 keeps them on the main thread."""
    prepare: Callable[[], None] = lambda: None
    """Called once, after every cheap check has passed and before the policy loads."""
    counters: Callable[[], Mapping[str, int]] = dict
    """This process's running totals. Each step's increase, over all ranks, becomes a metric."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Settings beyond `Config` to record with the run, and to hold unchanged on resume."""
    tuning: Mapping[str, Any] = field(default_factory=dict)
    """Settings to record that may change on resume."""
    data: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each data set, its counts and a `sha256` of its content."""


Fits = Callable[[Prompt], bool]
"""Whether a prompt is within the token limit."""

Screen = Callable[[Sequence[Prompt]], list[Prompt]]
"""The prompts that are within the token limit; refuses or reports the others."""
