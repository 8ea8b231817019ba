"""The questions of an evaluation by key: named benchmarks, or a split of the run's own data."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from data.sets import arithmetic, gpqa
from data.sources import open_all, parse_spec
from data.tables import prepared
from data.types import DataError, Example
from evals import lineage
from evals.bench import Bench
from evals.compare import Question
from evals.config import EvalConfig
from evals.pools import Pools
from evals.writers import Model
from grpo.types import Prompt, RunError
from rewards.cor import rate
from rewards.verify.keyed import key_of, verifies

SHORT = 100
"""A multiple-choice stem with fewer characters than this is matched together with its options."""


def pools_of(bench: Bench) -> Pools:
    options = bench.options
    built_in = rate.sums if lineage.recipe_of(bench.own) == "cor" else arithmetic.dataset
    if options.benchmarks:
        pools = _benchmarks(options)
    else:
        pools = Pools.of(bench.datasets() or [built_in()], options.split)
    if "gpqa" in pools.examples:
        pools.examples["gpqa"] = [gpqa.shuffled(example, options.seed) for example in pools.examples["gpqa"]]
    return pools.without(lambda example: not verifies(example) and "without a checkable key")


def choose(
    pools: Pools,
    rows: Mapping[str, Sequence[Model]],
    writing: Sequence[Model],
    prompt: Callable[[Example], Prompt],
    options: EvalConfig,
) -> list[Question]:
    """Keep a benchmark whole. From a split, drop long questions and, if held out, those trained on."""
    from grpo.model.tokens import Codec

    codecs = list(map(Codec, dict.fromkeys(model.config for model in writing)))
    checks = {name: _trained_on(models) for name, models in rows.items()}

    def met_by(example: Example) -> list[str]:
        return [name for name, met in checks.items() if met(example)]

    def unusable(example: Example) -> str | None:
        small = next((codec for codec in codecs if not codec.fits(prompt(example))), None)
        if small and options.benchmarks:
            raise RunError(
                f"{example.name} is over the {small.limit} tokens that {small.name} "
                "has for a prompt. Lower --max-new-tokens, or take the question out of the file."
            )
        return "too long" if small else "trained on" if options.held_out and met_by(example) else None

    usable = pools.without(unusable)
    asked = usable.take(options.limit)
    pools.require(asked, options.split)
    for example in usable.take()[len(asked) :]:
        pools.left_out[example.dataset]["by --limit"] += 1
    return [
        Question(e, {"prompt": prompt(e).content, "key": key_of(e), "trained_on": met_by(e)}) for e in asked
    ]


def _trained_on(models: Sequence[Model]) -> Callable[[Example], bool]:
    """Whether a question appears, word for word, in a prompt that any of the models was trained on.

    Any recipe may have asked it, under any name and with any instruction around it.
    """
    prompts = (prompt for model in models for _, prompt in lineage.drawn(model))
    texts = {_plain(p if isinstance(p, str) else " ".join(m["content"] for m in p)) for p in prompts}
    together = "\n".join(texts)

    def met(example: Example) -> bool:
        question = _plain(example.question)
        if question not in together:
            return False
        options = example.answers if "labels" in example.meta and len(question) < SHORT else ()
        return any(question in text and all(_plain(o) in text for o in options) for text in texts)

    return met


def _benchmarks(options: EvalConfig) -> Pools:
    names, datasets, examples, left_out = options.benchmark_names, [], {}, {}
    for spec in options.data:
        if parse_spec(spec)[0] not in names:
            raise DataError(f"--data {spec}: write NAME=PATH, with one of --benchmarks: {', '.join(names)}.")
    for name in names:
        specs = [spec for spec in options.data if parse_spec(spec)[0] == name]
        (dataset,) = open_all(specs or [name], drop_near_duplicates=False)
        paths = [path for spec in specs if (path := parse_spec(spec)[1])]
        files = [path / f"{name}.parquet" if path.is_dir() else path for path in paths]
        # The Hub's files, and those that `prepare` wrote, hold the training questions too.
        whole = paths and not prepared.read(name, files)
        lost = {why.removeprefix("left out: "): n for why, n in dataset.notes.items() if "left out" in why}
        datasets.append(dataset)
        examples[name] = dataset.examples if whole else dataset.split("holdout")
        left_out[name] = +Counter(lost if whole else {})
    return Pools(datasets, examples, left_out)


def _plain(text: str) -> str:
    return "".join(text.casefold().split())
