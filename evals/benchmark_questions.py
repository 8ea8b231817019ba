"""The questions of an evaluation by key: named benchmarks, or a split of the run's own data."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from data.sets import arithmetic, gpqa
from data.sources import Dataset, dataset_of, open_all, parse_spec
from data.tables import prepared
from data.types import DataError, Example
from evals.benchmark_models import reward_of
from evals.config import EvalConfig
from evals.writers import Model
from grpo.run import record
from rewards.cor import rate
from rewards.verifiable import recipe as verifiable

SHORT = 100
"""Characters under which a multiple-choice stem is no question without its options."""


@dataclass(frozen=True)
class Pool:
    dataset: Dataset
    examples: list[Example]
    left_out: Counter[str]


def pools(options: EvalConfig, own: Model) -> list[Pool]:
    found = []
    for dataset, examples, left_out in _benchmarks(options) if options.benchmarks else _own(options, own):
        if dataset.name == "gpqa":
            examples = [gpqa.shuffled(example, options.seed) for example in examples]
        usable = list(filter(verifiable.verifies, examples))
        left_out["without a checkable key"] = len(examples) - len(usable)
        found.append(Pool(dataset, usable, +left_out))
    return found


def trained_on(model: Model) -> Callable[[Example], bool]:
    """Whether a question stood, word for word, in a prompt of the run or of a run that it started from.

    Any recipe may have asked it, under any name and with any instruction around it.
    """
    texts: set[str] = set()
    while model.run:
        for prompt in record.drawn(model.run, model.step).values():
            texts.add(_plain(prompt if isinstance(prompt, str) else " ".join(m["content"] for m in prompt)))
        model = Model.find(model.config.start_model)
    together = "\n".join(texts)

    def met(example: Example) -> bool:
        question = _plain(example.question)
        if question not in together:
            return False
        options = example.answers if "labels" in example.meta and len(question) < SHORT else ()
        return any(question in text and all(_plain(o) in text for o in options) for text in texts)

    return met


Opened = Sequence[tuple[Dataset, list[Example], Counter[str]]]


def _benchmarks(options: EvalConfig) -> Opened:
    names, opened = options.benchmark_names, []
    for spec in options.data:
        if parse_spec(spec)[0] not in names:
            raise DataError(f"--data {spec}: write NAME=PATH, with one of --benchmarks: {', '.join(names)}.")
    for name in names:
        specs = [spec for spec in options.data if parse_spec(spec)[0] == name]
        (dataset,) = open_all(specs or [name], drop_near_duplicates=False)
        paths = [path for spec in specs if (path := parse_spec(spec)[1])]
        files = [path / f"{name}.parquet" if path.is_dir() else path for path in paths]
        # The Hub's files, and those that `prepare` wrote, hold the training questions too.
        if not paths or prepared.read(name, files):
            opened.append((dataset, dataset.split("holdout"), Counter[str]()))
        else:
            lost = {
                why.removeprefix("left out: "): n for why, n in dataset.notes.items() if "left out" in why
            }
            opened.append((dataset, dataset.examples, Counter(lost)))
    return opened


def _own(options: EvalConfig, own: Model) -> Opened:
    specs = list(options.data or own.settings.get("data", ()))
    if options.dataset_name:
        files = {n: [s for s in specs if dataset_of(s) == n] for n in options.dataset_name}
        specs = [spec for name, given in files.items() for spec in given or [name]]
    columns = options.columns or own.settings.get("columns", ())
    datasets = open_all(specs, columns) or [rate.sums() if reward_of(own) == "cor" else arithmetic.dataset()]
    return [(dataset, dataset.split(options.split), Counter()) for dataset in datasets]


def _plain(text: str) -> str:
    return "".join(text.casefold().split())
