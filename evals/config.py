"""The evaluation's settings."""

from dataclasses import dataclass
from typing import Literal

from grpo.types import RunError

BASELINES = {
    "B0": "B0 set's rubric",
    "B2": "B2 untrained",
    "B3": "B3 random items",
    "length": "control: length",
    "other": "control: swapped",
}


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """Evaluation"""

    run_dir: str = ""
    """The run to evaluate; unset, the one last started from this directory."""
    step: int | None = None
    """A checkpoint's step; unset, final/ or else the newest checkpoint."""
    split: Literal["train", "dev", "holdout", "all"] = "holdout"
    """The questions to evaluate on."""
    data: tuple[str, ...] = ()
    """NAME or NAME=PATH; unset, the run's own data sets."""
    dataset_name: tuple[str, ...] = ()
    """Only these data sets."""
    limit: int | None = None
    """At most this many questions in all, taken from the data sets in turn."""
    baselines: tuple[str, ...] = tuple(BASELINES)
    """The rows beside the run: any of B0, B2, B3, length, other; or none."""
    temperature: float = 0.0
    """For writing rubrics; 0 is greedy."""
    rollout: Literal["auto", "local", "vllm"] = "auto"
    """The sampler."""
    output: str = ""
    """The JSON file for the results; unset, one in the run's eval/ folder."""

    def __post_init__(self) -> None:
        if unknown := [name for name in self.baselines if name not in (*BASELINES, "none")]:
            raise RunError(f"--baselines {unknown[0]}: choose from {', '.join(BASELINES)}, or none.")
        if self.limit is not None and self.limit < 1:
            raise RunError(f"--limit is {self.limit}: it must be 1 or more.")
        if not 0 <= self.temperature < 100:
            raise RunError(f"--temperature is {self.temperature}: it must be from 0 to 100.")
        if self.output and not self.output.endswith(".json"):
            raise RunError(f"--output is {self.output}: the results are JSON, so name a .json file.")
