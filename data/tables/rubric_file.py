"""A file of questions with their rubrics: what `python -m data rubrics` writes and `--rubrics` reads.

A user's own file needs only `question` (or `prompt`) and `rubric` in each row.
"""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.tables.columns import column_of
from data.tables.files import QUESTION_COLUMNS, read_rows
from data.tables.questions import question_in
from data.types import DataError, Example, Row, fingerprint
from data.version import is_first
from judge.rubric import Item, Rubric, parse_rubric

FORMAT = 1
_WEIGHTED = re.compile(r"(?i)^\W{0,4}points?\W{0,4}:|[(\[][-+]?[\d.]+ ?(?:pts?|points?)[)\]]")
_BULLET = re.compile(r"(?m)^ ?(?:[-*\u2022\u2013]|\d{1,2}[.)])[ \t]+")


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
    for row in with_whole_rubrics(read_rows(path), QUESTION_COLUMNS, ("id", "prompt_id")):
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
        raise DataError(f"cannot write {path}: {error.strerror}. Choose another path.") from error


def with_whole_rubrics(rows: Iterable[Row], asked: Sequence[str], apart: Sequence[str]) -> list[Row]:
    """The rows, with bullets as a list of items, and a question that has a row for each item as one row.

    A blank question repeats the one above, which is how a merged cell is read.
    asked: the question's columns. apart: those that tell two questions with one stem apart.
    """
    kept: list[Row] = []
    parts: dict[str, list[tuple[Row, Any]]] = {}
    question = ""
    for row in rows:
        if is_first() or not (items := _loose_items(row)):
            kept.append(row)
            question = ""
            continue
        if len(items) > 1:
            kept.append(Row(row.place, row.fields | {"rubric": items}, row.sheet))
            question = ""
            continue
        if column := column_of(row, *asked):
            question = fingerprint(f"{row.fields[column]}|{row.fields.get(column_of(row, *apart))}")
        if not question or question not in parts:
            kept.append(row)
        if question:
            parts.setdefault(question, []).append((row, items[0]))
    for (row, first), *rest in parts.values():
        items = list({repr(item): item for item in (first, *(item for _, item in rest))}.values())
        if len(items) > 1 or isinstance(first, dict):
            row.fields["rubric"] = items
    return kept


def _loose_items(row: Row) -> list[Any]:
    """The row's rubric items, if they are given neither as a list nor as several `Points: ...` lines."""
    points = column_of(row, "points", "weight")
    weighted = any(name.lower() in ("points", "weight") for name in row.fields)
    column = column_of(row, "rubric", "rubrics", "criterion", "criteria", *["item"] * weighted)
    if not column.lower().startswith("rubric") and not weighted and column_of(row, "answer", "ground_truth"):
        return []  # With an answer key and no points, this column is only a remark.
    if not column or "rubric_format" in row.fields or not isinstance(text := row.nested(column), str):
        return []
    with suppress(ValueError):
        return [text] if len(parse_rubric(text).items) == 1 and "\n" not in text.strip() else []
    before, *bullets = _BULLET.split(text.strip())
    if len(bullets) > 1 and (not before or before.strip().endswith(":")):
        return [bullet.strip() for bullet in bullets]
    if points or not column.lower().startswith("rubric") or (bullets and not before):
        return [
            {"criterion": _BULLET.sub("", text, 1), "points": row.fields.get(points, "" if weighted else 1)}
        ]
    return [text] if row.sheet and "\n" not in text.strip() else []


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
        typed = re.sub(r",(?=\d\d?$)", ".", str(spelled).replace("\u2212", "-"))
        if math.isfinite(points := float(unicodedata.normalize("NFKC", typed))):
            return (Item(points, text),)
    raise item.error(f"`points` must be a number, not {spelled!r}.")
