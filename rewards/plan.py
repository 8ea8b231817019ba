"""What a recipe is, and what it is handed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Generic, Protocol, TypeVar

from data.sources import Dataset, open_all
from data.types import Example
from grpo.config import Config
from grpo.types import Fits, Job, Prompt, RunError, Screen, flag
from judge.grading import Judge
from judge.types import JudgeConfig, Text

Own = TypeVar("Own")
Counts = dict[str, dict[str, Any]]
"""Each data set's counts and hash."""

LORA_8B: dict[str, Any] = {
    "model": "Qwen/Qwen3-8B",
    "thinking": False,
    "long_prompts": "drop",
    "steps": 100,
    "temperature": 1.0,
    "lora_rank": 64,  # The adapter's alpha follows at twice the rank: 128.
    "lr": 1e-5,
    "warmup_steps": 5,
    "kl_penalty": 0.01,
    "clip_ratio": 0.2,
}
"""The defaults that most recipes start from."""
DEBUG_JUDGE = "local:cross-encoder/nli-MiniLM2-L6-H768"

STUDY = LORA_8B | {"prompts_per_step": 24, "num_generations": 6, "max_new_tokens": 1536}
"""The sizes at which a rubric writer, and a policy under its rubrics, are trained."""
STUDY_DEBUG = {
    "data": ("sample",),
    "judge": DEBUG_JUDGE,
    "steps": 6,
    "prompts_per_step": 2,
    "num_generations": 6,
    "max_new_tokens": 64,
    "temperature": 0.8,
}


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Data"""

    data: tuple[str, ...] = ()
    """NAME (from the Hub), NAME=PATH, or your own table: a file, a folder or OWNER/NAME[:CONFIG][:SPLIT]."""
    columns: tuple[str, ...] = ()
    """NAME=COLUMN, where your own table calls a column something else: prompt=question."""
    phases: tuple[str, ...] = ("0.8:0.2:0.4", "0.5:0.5:0.3", "0.2:0.8:0.3")
    """The curriculum, each phase as verifiable:open:share_of_steps."""
    phase_steps: int | None = None
    """Steps that --phases covers, after which its last phase continues. If unset: the original --steps."""
    drop_near_duplicates: bool = True
    """Leave out training questions that nearly repeat one in the holdout."""

    def __post_init__(self) -> None:
        if self.phase_steps is not None and self.phase_steps < 1:
            raise RunError(f"--phase-steps is {self.phase_steps}: it must be 1 or more.")

    def datasets(self) -> list[Dataset]:
        return open_all(self.data, self.columns, drop_near_duplicates=self.drop_near_duplicates)


def check_range(settings: object, low: float, high: float, *names: str) -> None:
    for name in names:
        if not low <= (value := getattr(settings, name)) <= high:  # NaN fails too.
            raise RunError(f"{flag(name)} is {value}: it must be from {low} to {high}.")


class Runs(Protocol):
    """What a recipe may ask of other runs and models. It cannot load them itself."""

    def seen(self, source: str, examples: Sequence[Example]) -> list[bool] | None:
        """Whether the run was trained on each question; None for a model that is not from a run."""

    def writer(self, source: str) -> tuple[str, int]:
        """The weights that `source` stands for now, and the steps that they were trained for."""

    def write(self, source: str, examples: Sequence[Example], world: Any) -> list[Text]:
        """Its rubric for each question. Every rank calls it."""


@dataclass(frozen=True)
class Plan(Generic[Own]):
    """All that a recipe knows about the run."""

    own: Own
    """The recipe's own settings."""
    data: DataConfig
    judge: JudgeConfig
    config: Config
    fits: Fits
    screen: Screen
    reward: Sequence[str] = ()
    graded_by: str = "rule"
    prefilled: bool = False
    """Whether the policy's prompts end inside a think block, so that a supervised target opens none."""
    dry: bool = False
    """The job will only be described and projected, so it needs no key."""
    runs: Runs | None = None
    evaluations: Callable[[int], int] = lambda done: 0
    """How many evaluations are still to come when that many steps are done."""

    def places(self, done: int = 0) -> list[tuple[int, int]]:
        """(step, slot) for every step after `done`."""
        return list(product(range(done + 1, self.config.steps + 1), range(self.config.prompts_per_step)))

    def grader(self) -> Judge | None:
        """For a recipe that rules can also grade: the judge, or None where the rules do."""
        return Judge(self.judge, dry=self.dry) if self.graded_by == "judge" else None

    def passes(self, pools: Mapping[str, float]) -> list[str]:
        """A dry run's note on how many epochs it makes over each pool of questions."""
        shown = ", ".join(f"{name} {passes:.3g}" for name, passes in pools.items())
        return [f"Passes over the training data: {shown}."] if self.dry else []


@dataclass(frozen=True, kw_only=True)
class Supervised:
    """What `train.py sft` needs of a recipe. Its settings override the recipe's own."""

    demonstrations: Callable[[Plan[Any]], tuple[list[Prompt], Counts]]
    """Prompts with their `target`."""
    dev: Callable[[Plan[Any]], list[Prompt]]
    defaults: Mapping[str, Any]
    debug: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A line of the table in `rewards.recipes`."""

    job: Callable[[Plan[Any]], Job]
    defaults: Mapping[str, Any]
    """Its default settings. If they include `graded_by`, giving --judge switches the grading to the judge."""
    debug: Mapping[str, Any]
    """What --debug changes."""
    settings: type | None = None
    """A dataclass of its own settings. Each field is a flag and a YAML key, and `Plan.own` holds them."""
    supervised: Supervised | None = None
    scorer: int = 1
    """Raise it when the same completion gets another score, and say how in `scorer_change`."""
    scorer_change: str = ""
    rescore: Callable[[Mapping[str, Any], str, Any], float | None] | None = None
    """(recorded parts, text, own settings) -> the completion's reward under those settings."""
    replayable: Collection[str] = frozenset()
    """The settings whose change `rescore` can follow."""
    targets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Its health targets, which become `About.targets`."""
    parts: Mapping[str, Any] = field(default_factory=dict)
    """What the diagnosis should know of its score's parts, which becomes `About.parts`."""
    formulas: Callable[[Any], list[dict[str, float]]] = lambda own: []
    """Own settings -> the reward as a sum of its parts, such as {"correct": 0.6, "form * evidence": 0.3}.

    For each group, `why` and the report show the formula that reproduces its recorded rewards, if any.
    """

    def hints(self, own: Any) -> dict[str, Any]:
        """`About.parts` under these settings."""
        return {**self.parts, **({"formulas": formulas} if (formulas := self.formulas(own)) else {})}
