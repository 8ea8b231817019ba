"""The evaluation's settings."""

from dataclasses import dataclass
from typing import Literal

from grpo.types import RunError, flag

BENCHMARKS = ("aime24", "math500", "gpqa", "gsm8k", "medqa", "medmcqa")
BY_KEY_ONLY = ("model", "pass_at", "max_new_tokens", "thinking", "prompt", "seed")
"""Settings that apply only when scoring by answer key or by the user's own functions."""
OWN_ONLY = ("reward", "reward_weights", "tools", "env")

RUN, UNTRAINED = "run", "B2"
LABELS = {
    RUN: "this run",
    "B0": "B0 set's rubric",
    "B1": "B1 API zero-shot",
    "B2": "B2 untrained",
    "B3": "B3 random items",
    "B4": "B4 format only",
    "B5": "B5 verifiable only",
    "B6": "B6 open only",
    "B7": "B7 supervised",
    "A1": "A1 no excerpts",
    "A2": "A2 no info_value",
    "A3": "A3 no defense",
    "A4": "A4 no curriculum",
    "length": "control: length",
    "other": "control: swapped",
}
USUAL = ("B0", "B2", "B3", "length", "other")
"""A rubric writer's default baselines. They are named without =SOURCE."""

Step = int | Literal["best"] | None


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """Evaluation"""

    run_dir: str = ""
    """The run to evaluate. If unset: the one last started from this directory."""
    step: Step = None
    """A checkpoint's step, or best (on the dev split). If unset: final/ or else the newest checkpoint."""
    seed_runs: tuple[str, ...] = ()
    """Runs to pool with this one. They may differ from it only in --seed."""
    split: Literal["train", "dev", "holdout", "all"] = "holdout"
    """The questions to evaluate on."""
    data: tuple[str, ...] = ()
    """NAME, NAME=PATH or a table of your own. If unset: the run's own data sets."""
    columns: tuple[str, ...] = ()
    """ROLE=COLUMN for a table of your own. If unset: as in the run."""
    dataset_name: tuple[str, ...] = ()
    """Only these data sets. One that the run does not have comes from the Hub."""
    reward: tuple[str, ...] = ()
    """FILE.py:NAME of the functions to score with. If unset: the run's. A run of grpo.train records none."""
    reward_weights: tuple[float, ...] = ()
    """One weight for each --reward function. If unset: the weight that it had in the run."""
    tools: tuple[str, ...] = ()
    """As for train.py. If unset: the run's."""
    env: str = ""
    """As for train.py. If unset: the run's."""
    limit: int | None = None
    """At most this many questions in all, taken in turn from each data set or BBQ category."""
    baselines: tuple[str, ...] = ()
    """What to compare with: B0 to B3, length, other, NAME=RUN_OR_MODEL or none. If unset: all that apply."""
    num_eval_runs: int = 1
    """Repeats of each question (n in pass@k). Each is graded, and resampled if --temperature is above 0."""
    graded_by: Literal["rule", "judge"] | None = None
    """What grades HaluEval's answers in a fairness run. If unset: as in the run, or the --judge given."""
    num_evals: int | None = None
    """Gradings averaged into each gold score. If unset: as in the run."""
    answer_model: str | None = None
    """The model that generates missing answers to rank. If unset: as in the run."""
    answer_tokens: int | None = None
    """Token limit for those answers. If unset: as in the run."""
    temperature: float = 0.0
    """Sampling temperature; 0 is greedy."""
    rollout: str = "auto"
    """The sampler: auto, local, vllm or a vLLM server's URL."""
    tensor_parallel: int = 1
    """Neighbouring ranks that share one vLLM engine, for a model that is too large for one GPU."""
    output: str = ""
    """A .json, .csv, .md or .tex file. The full results are always saved as JSON, by default in eval/."""
    dry_run: bool = False
    """Print the projected judge calls and their cost, and load no weights."""
    benchmarks: tuple[str, ...] = ()
    """aime24, math500, gpqa, gsm8k, medqa or medmcqa, with commas or spaces. --data gives their files."""
    model: str = ""
    """For --benchmarks: a Hugging Face id or folder, in place of a run."""
    pass_at: tuple[int, ...] = ()
    """Each k of pass@k, from --num-eval-runs samples (unset, the largest k). Needs --temperature."""
    max_new_tokens: int | None = None
    """Token limit, for answer keys and your own functions. If unset: the run's, or 4096 for --model."""
    thinking: bool | None = None
    """Sets enable_thinking, for answer keys and your own functions. If unset: the run's, or else off."""
    prompt: Literal["verifiable", "cor"] | None = None
    """Which recipe's prompt to use for benchmarks. If unset: cor if the run was trained to rate itself."""
    seed: int = 0
    """Seeds the sampling and the order of GPQA's options, for answer keys and your own functions."""

    def __post_init__(self) -> None:
        require_counts(self, "limit", "num_eval_runs", "num_evals", "max_new_tokens", "tensor_parallel")
        if not 0 <= self.temperature < 100:
            raise RunError(f"--temperature is {self.temperature}: it must be from 0 to 100.")
        if self.model and self.run_dir:
            raise RunError("give --model or --run-dir, and the other as --baselines NAME=RUN_OR_MODEL.")
        if self.model and not self.benchmarks:
            raise RunError(f"--model needs --benchmarks: any of {', '.join(BENCHMARKS)}.")
        if self.benchmarks and (not self.benchmark_names or set(self.benchmark_names) - set(BENCHMARKS)):
            given = " ".join(self.benchmarks)
            raise RunError(
                f"--benchmarks is {given}: give any of {', '.join(BENCHMARKS)}, and files by --data."
            )
        if self.benchmarks and (self.split != "holdout" or self.dataset_name):
            raise RunError("--benchmarks names its own questions. Leave out --split and --dataset-name.")

    @property
    def benchmark_names(self) -> list[str]:
        return list(dict.fromkeys(" ".join(self.benchmarks).replace(",", " ").lower().split()))

    @property
    def held_out(self) -> bool:
        """Whether questions that a row was trained on are left out. A benchmark stays whole."""
        return self.split in ("dev", "holdout") and not self.benchmarks

    def named_baselines(self, usual: tuple[str, ...] = ()) -> dict[str, list[str]]:
        """`--baselines NAME[=SOURCE]...` by name. A name that is repeated gets all of its sources."""
        rows: dict[str, list[str]] = {}
        for spec in dict.fromkeys(self.baselines or usual):
            name, equals, source = spec.partition("=")
            if equals and (not (name and source) or name in (RUN, "none", *USUAL)):
                raise RunError(
                    f"--baselines {spec}: write NAME=RUN, with B4 to B7, A1 to A4 or a name of your own."
                )
            if not equals and name not in ("B1", "none", *USUAL):
                known = name in LABELS and name != RUN
                ways = f"{name}=RUN" if known else "B0 to B3, length, other, none or NAME=RUN"
                raise RunError(f"--baselines {spec}: write {ways}.")
            if name != "none":
                rows.setdefault(name, []).append(source)
        return rows

    def sampling(self) -> tuple[list[int], int, str]:
        """The values of k, the number of samples for each question, and the same in words."""
        ks = sorted(set(self.pass_at or [1]))
        samples = self.num_eval_runs if self.num_eval_runs > 1 else ks[-1]
        if ks[0] < 1 or ks[-1] > samples:
            raise RunError(f"--pass-at is {' '.join(map(str, ks))}: each must be from 1 to --num-eval-runs.")
        if samples > 1 and not self.temperature:
            raise RunError(
                f"{samples} greedy replies would all be the same. Give a --temperature, such as 0.6."
            )
        how = f"{samples} samples at temperature {self.temperature}" if self.temperature else "Greedy"
        return ks, samples, how


def require_counts(config: object, *names: str) -> None:
    for name in names:
        if (value := getattr(config, name)) is not None and value < 1:
            raise RunError(f"{flag(name)} is {value}: it must be 1 or more.")
