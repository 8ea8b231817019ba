"""From a name, with or without files, to a data set's examples."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from data import healthbench, medmcqa, medqa, sample, splits
from data.files import read_rows
from data.types import DataError, Example

ADAPTERS: dict[str, Any] = {"healthbench": healthbench, "medmcqa": medmcqa, "medqa": medqa, "sample": sample}
"""Each has `read`, and either `HUB` with `HUB_FILES` (by official split, "" for none) or `FILE`."""


@dataclass(frozen=True)
class Dataset:
    name: str
    examples: list[Example]
    notes: Counter[str]
    """Counts of what was left out or is worth knowing, by description."""

    def split(self, name: str) -> list[Example]:
        if name not in (*splits.SPLITS, "all"):
            raise DataError(f"there is no split {name!r}: use {', '.join(splits.SPLITS)} or all.")
        return [example for example in self.examples if name in (example.split, "all")]

    def summary(self) -> dict[str, Any]:
        """Counts, and a hash of the content that does not depend on how the files were saved."""
        digest = hashlib.sha256()
        for e in self.examples:
            digest.update(json.dumps([e.question, e.answers, e.gold, str(e.rubric), e.split]).encode())
        sizes = {name: len(self.split(name)) for name in splits.SPLITS}
        return {**sizes, **dict(sorted(self.notes.items())), "sha256": digest.hexdigest()}


def load(
    name: str, path: str | Path | Sequence[str | Path] | None = None, *, split: str = "all"
) -> list[Example]:
    """The examples of a data set, from the Hub, or from a file or several.

    name: healthbench, medqa, medmcqa or sample.
    split: train, dev, holdout or all.
    """
    paths = [path] if isinstance(path, str | Path) else path or []
    return open_dataset(name, [Path(path).expanduser() for path in paths]).split(split)


def open_dataset(name: str, paths: Sequence[Path]) -> Dataset:
    if name not in ADAPTERS:
        raise DataError(f"there is no data set named {name}. Known: {', '.join(ADAPTERS)}.")
    adapter = ADAPTERS[name]
    from_hub = not paths and hasattr(adapter, "HUB")
    sources = _download(name) if from_hub else {"": paths or [adapter.FILE]}
    notes: Counter[str] = Counter()
    examples = [
        replace(example, dataset=name, split=official or example.split)
        for official, files in sources.items()
        for example in adapter.read([read_rows(file) for file in files], notes, from_hub=from_hub)
    ]
    return Dataset(name, splits.assign(examples, notes), notes)


def open_all(specs: Sequence[str]) -> list[Dataset]:
    """The data sets of `--data NAME[=PATH]...`. A name that is repeated gets all of its files."""
    files: dict[str, list[Path]] = {}
    for spec in specs:
        name, path = parse_spec(spec)
        if not name:
            raise DataError(f"--data {spec}: write NAME or NAME=PATH, with one of {', '.join(ADAPTERS)}.")
        if name in files and bool(path) != bool(files[name]):
            raise DataError(f"--data has both {name} and {name}=PATH. Give files for all of it, or for none.")
        files.setdefault(name, []).extend([path] if path else [])
    return [open_dataset(name, paths) for name, paths in sorted(files.items())]


def parse_spec(spec: str) -> tuple[str, Path | None]:
    """(name, path). The name is empty for a bare path, which is the user's own table."""
    name, equals, path = spec.partition("=")
    if name not in ADAPTERS:
        return "", Path(spec).expanduser()
    if equals and not path:
        raise DataError(f"--data {spec}: the path after = is missing.")
    return name, Path(path).expanduser() if path else None


def absolute(spec: str) -> str:
    """The same `--data` entry, as it reads from any directory."""
    name, path = parse_spec(spec)
    if path is None or not path.exists():
        return spec
    return f"{name}={path.resolve()}" if name else str(path.resolve())


def _download(name: str) -> dict[str, Sequence[Path]]:
    from huggingface_hub import hf_hub_download

    adapter = ADAPTERS[name]
    try:
        return {
            official: [Path(hf_hub_download(adapter.HUB, file, repo_type="dataset")) for file in files]
            for official, files in adapter.HUB_FILES.items()
        }
    except OSError as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise DataError(
            f"cannot download {adapter.HUB} from the Hub ({reason}). Give a file with --data {name}=PATH."
        ) from error
