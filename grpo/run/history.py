"""Reading a run's records, also while it trains or after it was killed. No torch here."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from grpo.config import Config
from grpo.diagnosis.hints import Hints
from grpo.run import folder
from grpo.run.record import Record
from grpo.runtime.kinds import typed
from grpo.types import RunError

_TEXTS = {"step", "slot", "id", "task", "stratum", "prompt", "texts", "tokens", "passes"}
_SCORES = {"attempt", "finish_reasons", "policy_version", "parts", "stages", "normaliser", "advantages"}
_FIELDS = {"sft": _TEXTS, "grpo": _TEXTS | _SCORES | {"fate", "cause", "near"}}

HintsOf = Callable[[Mapping[str, Any]], Mapping[str, Any]]
"""A run's settings -> its reward's `targets` and `parts`, for a config.yaml that does not hold them."""


class History:
    """The steps that a run had recorded when this was made. It holds one step in memory at a time."""

    def __init__(self, run: Path, hints_of: HintsOf | None = None) -> None:
        self.run = run
        self.description = folder.describe(run)
        place = run / "config.yaml"
        self.config = Config(**self.settings([Config]))
        if self.description.get("method") not in list(_FIELDS):
            raise RunError(f"{place} is damaged: its method is neither grpo nor sft. Restore the file.")
        known = hints_of(self.description["settings"]) if hints_of else {}
        try:
            parts = {**known.get("parts", {}), **self.description.get("parts", {})}
            self.hints = Hints.read({**known, **self.description, "parts": parts})
        except (TypeError, AttributeError) as error:
            raise RunError(f"{place} has damaged targets or parts: {error}. Restore the file.") from None
        self.supervised = self.description["method"] == "sft"
        self.files = folder.group_files(run)
        # A machine that went down may have kept only a part of its last file.
        if self.files and not _is_whole(self.files[last := max(self.files)]):
            del self.files[last]

    def settings(self, classes: Sequence[type]) -> dict[str, Any]:
        """Those of the run's settings that these classes have, each in its type."""
        kinds = {spec.name: spec.type for cls in classes for spec in fields(cls)}
        stored, place = self.description["settings"], self.run / "config.yaml"
        return {
            name: typed(stored[name], kinds[name], f"{place}: {name}") for name in stored if name in kinds
        }

    def metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.run / "metrics.jsonl")

    def steps(self) -> Iterator[tuple[int, list[Record]]]:
        for number in self.files:
            yield number, self.step(number)

    def step(self, number: int) -> list[Record]:
        """The step's groups, by slot and attempt."""
        if number not in self.files:
            held = f"steps {min(self.files)} to {max(self.files)}" if self.files else "no step yet"
            raise RunError(f"{self.run} has no record of step {number}: its groups/ holds {held}.")
        path = self.files[number]
        return _rows(path, _read(path).split(b"\n"), _FIELDS[self.description["method"]])

    def evaluation(self, step: int) -> list[Record]:
        """The records of the dev evaluation after `step`; none if its file was removed."""
        path = self.run / "dev" / f"step-{step:06d}.jsonl"
        needed = {"step", "id", "task", "stratum", "texts", "tokens"}
        return _rows(path, _read(path).split(b"\n"), needed) if path.exists() else []


def read_metrics(path: Path) -> list[Record]:
    *lines, _unfinished = _read(path).split(b"\n") if path.exists() else [b""]
    return _rows(path, lines, {"step"})


def _rows(path: Path, lines: list[bytes], needed: set[str]) -> list[Record]:
    rows = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            if missing := needed - (row.keys() if isinstance(row, dict) else set()):
                raise ValueError(f"it has no `{min(missing)}`")
            if not isinstance(row["step"], int):
                raise ValueError(f"its step is {row['step']!r}")
        except ValueError as error:
            raise RunError(f"{path} line {number} is damaged: {error}. Restore the file.") from None
        rows.append(row)
    return rows


def _is_whole(path: Path) -> bool:
    last = _read(path).rstrip().rpartition(b"\n")[2]
    try:
        json.loads(last)
    except ValueError:
        return False
    return True


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise RunError(f"{path} was just removed, probably because the run was resumed. Try again.") from None
    except OSError as error:
        raise RunError(f"cannot read {path}: {error.strerror}.") from error
