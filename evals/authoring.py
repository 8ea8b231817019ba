"""Running a rubric writer, without a judge: for `python -m data rubrics`, and for a policy's run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from data.sources import open_all, open_questions, parse_spec
from data.tables import rubric_file
from data.types import Example, fingerprint
from evals import spread
from evals.config import Step, require_counts
from evals.lineage import recipe_of, trained_on
from evals.writers import Model, write
from grpo.run import folder
from grpo.runtime import cli
from grpo.runtime.display import say
from grpo.types import RunError
from judge.types import Text
from rewards.writing import writer_prompt

if TYPE_CHECKING:
    from grpo.runtime.world import World


@dataclass(frozen=True, kw_only=True)
class AuthoringConfig:
    """Writing rubrics"""

    run_dir: str = ""
    """The rubric writer's run. If unset: the latest."""
    model: str = ""
    """A Hugging Face id or a model's folder, in place of a run."""
    step: Step = None
    """A checkpoint's step, or best (on the dev split). If unset: the final weights."""
    data: tuple[str, ...] = ()
    """Files whose rows have a question or a prompt, or data sets as NAME[=PATH]."""
    columns: tuple[str, ...] = ()
    """ROLE=COLUMN, such as question=text, for a file whose columns have other names."""
    split: str = "all"
    """The split of a named data set: train, dev, holdout or all."""
    limit: int | None = None
    """Use only the first N questions."""
    temperature: float = 0.0
    """Sampling temperature; 0 is greedy."""
    rollout: str = "auto"
    """The sampler: auto, local, vllm or a vLLM server's URL."""
    tensor_parallel: int = 1
    """Neighbouring ranks that share one vLLM engine, for a model that is too large for one GPU."""
    output: str = ""
    """The JSON Lines file to write."""
    cache_dir: str = ""
    """Where generated texts are cached. If unset: glass-grpo in the user's cache folder."""

    def __post_init__(self) -> None:
        if not (self.data and self.output):
            raise RunError("give --data a file of questions, and --output the file to write.")
        if self.run_dir and self.model:
            raise RunError("--run-dir and --model both name the writer. Give one of them.")
        require_counts(self, "limit")
        if not 0 <= self.temperature <= 100:
            raise RunError(f"--temperature is {self.temperature}: it must be from 0 to 100.")


def command(arguments: Sequence[str]) -> None:
    spread.lead(lambda: _command(arguments))


def _command(arguments: Sequence[str]) -> None:
    usage = "python -m data rubrics --run-dir RUN --data FILE --output FILE [options]"
    about = "Have a rubric writer write a rubric for each question. Needs no answers and no judge."
    flags = cli.read_flags([AuthoringConfig], arguments, usage=usage, about=about)
    config = cli.build(AuthoringConfig, flags)
    output, examples = _output(config), _questions(config)
    source = config.model or Path(config.run_dir or folder.latest()).expanduser()
    if not config.model:
        folder.describe(Path(source))  # Raises, so that a mistyped folder is not taken for a Hub id.
    sampler = {"rollout": config.rollout, "tensor_parallel": config.tensor_parallel}
    model = writer_of(source, config.step).under(**sampler)
    written = write_rubrics(model, examples, config.temperature, config.cache_dir)
    rubric_file.write(output, examples, written, str(model), model.step)
    valid = sum(rubric_file.is_valid(text) for text, _ in written)
    say(
        f"Wrote {len(examples)} rows to {output}: {valid} valid rubrics, {len(examples) - valid} invalid, "
        f"{sum(cut_off for _, cut_off in written)} cut off."
    )


def writer_of(source: str | Path, step: Step = None) -> Model:
    model = Model.find(source, step)
    if (recipe := recipe_of(model)) in ("rubric", "verifiable", "fairness", "cor"):
        raise RunError(f"{source} was trained to answer (--reward {recipe}). Name a rubric writer's run.")
    return model


def write_rubrics(
    model: Model,
    examples: Sequence[Example],
    temperature: float,
    cache_dir: str,
    world: "World | None" = None,
) -> list[Text]:
    """A rubric for each question. Repeated questions share one; a question that is too long gets ""."""
    from grpo.model.tokens import Codec

    codec = Codec(model.config)
    marks = [(fingerprint(e.question), e.answers if "labels" in e.meta else ()) for e in examples]
    first = dict(reversed(list(zip(marks, examples, strict=True))))
    prompts = {mark: p for mark in dict.fromkeys(marks) if codec.fits(p := writer_prompt(first[mark]))}
    if long := [example for example, mark in zip(examples, marks, strict=True) if mark not in prompts]:
        say(
            f"note: {len(long)} questions, such as {long[0].id}, are over the writer's limit of "
            f"{codec.limit} tokens and get an empty rubric."
        )
    texts = write(model, list(prompts.values()), temperature=temperature, cache_dir=cache_dir, world=world)
    found = {mark: samples[0] for mark, samples in zip(prompts, texts, strict=True)}
    return [found.get(mark, Text("")) for mark in marks]


@dataclass(frozen=True)
class Runs:
    """Implements `rewards.plan.Runs`."""

    cache_dir: str

    def seen(self, source: str, examples: Sequence[Example]) -> list[bool] | None:
        model = Model.find(source)
        return list(map(trained_on([model]), examples)) if model.run else None

    def writer(self, source: str) -> tuple[str, int]:
        from grpo.model.tokens import Codec

        model = writer_of(source)
        try:
            Codec(model.config)
        except RunError as error:
            raise RunError(f"--rubrics is not human, random, a file or a usable model: {error}") from error
        return str(model), model.step

    def write(self, source: str, examples: Sequence[Example], world: "World") -> list[Text]:
        return write_rubrics(writer_of(source), examples, 0.0, self.cache_dir, world)


def _questions(config: AuthoringConfig) -> list[Example]:
    named = [spec for spec in config.data if parse_spec(spec)[0]]
    bare = [spec for spec in config.data if spec not in named]
    if bare and config.split != "all":
        raise RunError(f"--split {config.split}: {bare[0]} is a bare file, which has no splits.")
    examples = []
    for dataset in open_all(named, drop_near_duplicates=config.split != "all"):
        examples += dataset.split(config.split)
        if dataset.notes:
            say(f"{dataset.name}: " + ", ".join(f"{what} {count}" for what, count in dataset.notes.items()))
    examples += open_questions(bare, config.columns)
    if not examples:
        raise RunError(f"--data has no questions in the split {config.split}.")
    if config.limit and config.limit < len(examples):
        say(f"note: --limit takes the first {config.limit} of {len(examples)} questions.")
    return examples[: config.limit]


def _output(config: AuthoringConfig) -> Path:
    """The output file, after checking that it can be written."""
    path = Path(config.output).expanduser()
    if path.suffix != ".jsonl" or path.is_dir():
        raise RunError(f"--output {path}: name a file that ends in .jsonl.")
    if path.resolve() in [given.resolve() for _, given in map(parse_spec, config.data) if given]:
        raise RunError(f"--output {path} is also in --data, and would be overwritten. Choose another name.")
    return folder.writable(path)
