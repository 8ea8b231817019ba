"""What `python -m data rate` finds out before it rates: which rows have a key, and which leak a benchmark."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from data import sources
from data.config import BENCHMARKS, RateConfig
from data.splits import SPLITS
from data.tables import rated
from data.types import DataError, Example
from rewards.cor.external import external_score
from rewards.verifiable.recipe import verifies


def survey(options: RateConfig, output: Path) -> tuple[list[Example], list[str]]:
    """The rows to rate, each with the benchmarks that it overlaps, and the lines that count them."""
    specs = options.data + options.dataset
    for _, path in map(sources.parse_spec, specs):
        if path and not options.dry_run and path.resolve() == output.resolve():
            raise DataError(f"--output {output} is also in --data, and would be lost. Name another file.")
    given = {dataset.name: dataset for dataset in sources.open_all(specs, drop_near_duplicates=False)}
    if "s1k" not in given:
        raise DataError("--data has no s1k: give s1k, or s1k=PATH.")
    dataset = given.pop("s1k")
    names = dict.fromkeys([*",".join(options.benchmarks).replace(",", " ").split(), *given])
    if unknown := names.keys() - (sources.ADAPTERS.keys() - {"s1k"}):
        raise DataError(f"--benchmarks has {min(unknown)}: name data sets such as {', '.join(BENCHMARKS)}.")

    examples = dataset.examples[: options.limit]
    unchecked = {name: "It is not among --benchmarks." for name in BENCHMARKS if name not in names}
    for name in names:
        try:
            benchmark = given.get(name) or sources.open_dataset(name, [])
        except DataError as error:
            unchecked[name] = f"{str(error)[0].upper()}{str(error)[1:]}"
            continue
        if held := benchmark.split("holdout"):
            examples = rated.with_overlaps(examples, name, held)
        else:
            unchecked[name] = "Its files hold no holdout question."

    overlaps = Counter(name for example in examples for name in example.meta.get("overlaps", ()))
    lines = _counts(examples, dataset.notes)
    lines += [f"  {name}: {overlaps[name]}" for name in names if name not in unchecked]
    for name, why in unchecked.items():
        known = f"{overlaps[name]} by source_type; its questions were " if name == "gpqa" else ""
        lines.append(f"  {name}: {known}NOT CHECKED. {why}")
    return examples, lines


def _counts(examples: Sequence[Example], notes: Counter[str]) -> list[str]:
    sizes = Counter(example.split for example in examples)
    shown = [f"{split} {sizes[split]}" for split in SPLITS]
    shown += [f"{what} {count}" for what, count in notes.items() if what.startswith("left out")]
    keyed = list(filter(verifies, examples))
    right = sum(external_score(example, example.meta["reply"]).parts["correct"] for example in keyed)
    overlapping = sum("overlaps" in example.meta for example in examples)
    return [
        f"s1k: {len(examples)} rows: {', '.join(shown)}",
        f"Without a checkable key, and so for supervised training only: {len(examples) - len(keyed)}",
        f"With a key that the trace's own answer does not match: {len(keyed) - right} of {len(keyed)}",
        f"Overlapping a benchmark, and so left out of training: {overlapping}",
    ]
