"""A file of questions with their rubrics: what `python -m data rubrics` writes and `--rubrics` reads.

A user's own file needs only `question` (or `prompt`) and `rubric` in each row.
"""

import hashlib
import json
import math
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.tables.columns import column_of
from data.tables.files import read_rows
from data.tables.questions import question_in
from data.types import DataError, Example, Row, fingerprint
from judge.rubric import Item, Rubric, parse_rubric

FORMAT = 1
_WEIGHTED = re.compile(r"(?i)^\W{0,4}points?\W{0,4}:|[(\[][-+]?[\d.]+ ?(?:pts?|points?)[)\]]")


@dataclass(frozen=True)
class RubricFile:
    path: Path
    writer: str
    """The model or run that wrote all of it; empty if that is not known."""
    step: int
    """The steps that it had been trained for."""
    texts: dict[str, dict[str, str]]
    """By the question's fingerprint, then by the row's id: multiple-choice questions can share a stem."""

    def holds(self, example: Example) -> bool:
        """Whether the file has a row for this very example."""
        return example.id in self.texts.get(fingerprint(example.question), {})

    def sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.texts, sort_keys=True).encode()).hexdigest()

    def text_for(self, example: Example) -> str | None:
        """The question's rubric as written, which need not be valid; None if the file lacks it."""
        found = self.texts.get(fingerprint(example.question), {})
        if example.id in found:
            return found[example.id]
        if len(set(found.values())) > 1:
            raise DataError(
                f"{self.path}: the rows with ids {', '.join(found)} give different rubrics for one "
                "question. Keep one of them."
            )
        return next(iter(found.values()), None)


def read(path: str | Path) -> RubricFile:
    path = Path(path).expanduser()
    texts: dict[str, dict[str, str]] = {}
    writers = set()
    for row in read_rows(path):
        example = question_in(row)
        if (found := row.fields.get("rubric_format") or FORMAT) not in (FORMAT, str(FORMAT)):
            raise row.error(f"it has format {found}, and this release reads {FORMAT}. Upgrade glass-grpo.")
        text, same = _text(row), texts.setdefault(fingerprint(example.question), {})
        if same.setdefault(example.id, text) != text:
            raise row.error("an earlier row gives this question another rubric. Keep one of them.")
        writers.add((str(row.fields.get("writer") or ""), str(row.fields.get("writer_step"))))
    writer, step = writers.pop() if len(writers) == 1 else ("", "")
    return RubricFile(path, writer, int(step) if step.isdecimal() else 0, texts)


def write(
    path: Path,
    examples: Iterable[Example],
    written: Iterable[tuple[str, bool]],
    writer: str,
    step: int,
    *,
    append: bool = False,
) -> None:
    """A row for each question, all or nothing. An invalid rubric is kept as written, and marked."""
    rows = (
        {
            "rubric_format": FORMAT,
            "id": example.id,
            **_asked(example),
            "rubric": text,
            "valid": is_valid(text),
            "cut_off": cut_off,
            "writer": writer,
            "writer_step": step,
        }
        for example, (text, cut_off) in zip(examples, written, strict=True)
    )
    content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes((path.read_bytes() if append else b"") + content)
        partial.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error


def check_writable(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def listed_rubric(row: Row, name: str) -> Rubric:
    """A list of objects with `points` and a `criterion`, or of texts, which are worth a point each."""
    listed = enumerate(row.need(name, list), 1)
    return Rubric(tuple(item for number, value in listed for item in _item(row, f"item {number}", value)))


def is_valid(text: str) -> bool:
    try:
        return parse_rubric(text).valid
    except ValueError:
        return False


def _asked(example: Example) -> dict[str, Any]:
    """A conversation stays messages, so that the file also serves as `--data`."""
    messages = example.meta.get("messages", ())
    return {"prompt": messages} if len(messages) > 1 else {"question": example.question}


def _text(row: Row) -> str:
    """The rubric, given as text or as a list of items."""
    name = "rubrics" if "rubrics" in row.fields and "rubric" not in row.fields else "rubric"
    value = row.fields.get(name)
    if name in row.fields and not value:
        return ""
    return str(listed_rubric(row, name)) if isinstance(row.nested(name), list) else row.need(name, str)


def _item(row: Row, label: str, value: Any) -> tuple[Item, ...]:
    if isinstance(value, str) and value.strip():
        with suppress(ValueError):
            return parse_rubric(value).items
        if _WEIGHTED.search(value):
            raise row.error(f"{label} seems to state its points. Write `Points: <number>, Item: <text>`.")
        return (Item(1.0, value.strip()),)
    item = row.inner(label, value)
    text = item.text(column_of(item, "criterion", "text", "item", "description") or "criterion")
    spelled = item.fields.get(column_of(item, "points", "weight"))
    with suppress(ValueError):
        if math.isfinite(points := float(str(spelled))):
            return (Item(points, text),)
    raise item.error(f"`points` must be a number, not {spelled!r}.")


def _unwritable(path: Path, error: OSError) -> DataError:
    return DataError(f"cannot write {path}: {error.strerror}. Choose another place.")
