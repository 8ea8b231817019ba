"""The user's own questions, for the built-in recipes: with rubrics or gold scores, or with a key."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from data.answers import distinct
from data.boxed import final_box
from data.choices import choice_example
from data.tables.columns import column_of, named_rows
from data.tables.files import QUESTION_COLUMNS
from data.tables.locate import HELD_OUT, files_of, name_of
from data.tables.questions import question_in
from data.tables.rubric_file import listed_rubric
from data.types import DataError, Example, Row, fingerprint
from judge.rubric import Rubric, parse_rubric

LONGEST_KEY = 200
NAMES = (*QUESTION_COLUMNS, "rubric", "answers", "gold", "answer", "options", "split")
"""What --columns can name."""

_KEYS = ("answer", "ground_truth", "gold", "solution")
_LOCAL_NUMBER = re.compile(r"-?\d+(?:[.\s]\d{3})*,(?:\d{1,2}|\d{4,})|-?0,\d+|-?\d+(?:\s\d{3})+|[\d.]+-")
_LABELS = re.compile(r"(?im)^[-*\d.) \t]{0,12}points?\**:"), re.compile(r"(?i)[,;|][ *]{0,4}item\**:")


def read(specs: Sequence[str], columns: Sequence[str], notes: Counter[str]) -> list[Example]:
    """The examples, with a split only where the table holds some out itself."""
    asked = _asked(columns)
    examples = [
        replace(example, split="holdout") if held_out else example
        for spec in specs
        for held_out in (False, True)
        for row in named_rows(files_of(spec, held_out=held_out), columns)
        for example in _example(row, asked, notes)
    ]
    # A table is of one kind, since the curriculum mixes whole data sets.
    is_open = any("open" in example.meta for example in examples)
    kept = [example for example in examples if ("open" if is_open else "key") in example.meta]
    if not kept:
        raise DataError(
            f"{specs[0]} has no `rubric`, no `answers` with `gold`, and no short `answer` in any row. "
            "If it calls them something else, give --columns rubric=COLUMN or answer=COLUMN."
        )
    notes.update([f"left out: no {'rubric' if is_open else 'key'}"] * (len(examples) - len(kept)))
    own_holdout = any(example.split == "holdout" for example in kept)
    rest = {"": "train"} if own_holdout else {"train": ""}
    return [replace(e, split=rest[e.split]) if e.split in rest else e for e in kept]


def questions(spec: str, columns: Sequence[str]) -> list[Example]:
    """Only the questions, all of them and in the table's order."""
    return [question_in(row, name_of(spec), _asked(columns)) for row in named_rows(files_of(spec), columns)]


def is_bare(spec: str, columns: Sequence[str]) -> bool:
    """Whether the table has no rubrics but a model's. There is then nothing to evaluate under."""
    rows = named_rows(files_of(spec), columns)
    return not any(column_of(row, "rubric", "rubrics") and "rubric_format" not in row.fields for row in rows)


def _asked(columns: Sequence[str]) -> Sequence[str]:
    """Where the question is."""
    named = [entry.partition("=")[0].strip() for entry in columns]
    if unknown := [name for name in named if name not in NAMES]:
        raise DataError(f"--columns names {unknown[0]}, which no recipe reads. Use {', '.join(NAMES)}.")
    return [name for name in named if name in QUESTION_COLUMNS] or QUESTION_COLUMNS


def _example(row: Row, asked: Sequence[str], notes: Counter[str]) -> list[Example]:
    plain = question_in(row, names=asked)
    question, meta = plain.question, dict(plain.meta)
    if meta and meta["messages"][-1]["role"] == "assistant":
        raise row.error("the conversation ends in an assistant message, so it asks nothing. Remove that.")
    rubric, key, split = _rubric(row), _key(row), _split(row)
    if key and (column := column_of(row, "options", "choices")):
        options = _options(row, column)
        found = choice_example("", question, options, _label(row, options, key), notes)
        return [replace(example, rubric=rubric, split=split) for example in found]
    answers, gold = _answers(row)
    meta |= {"key": key} if key else {}
    if rubric or gold:
        meta["open"] = True
    elif key:
        answers, gold = (key,), (1.0,)
    return [Example(fingerprint(question)[:16], question, answers, gold, rubric, meta, split=split)]


def _rubric(row: Row) -> Rubric | None:
    if not (column := column_of(row, "rubric", "rubrics")):
        return None
    if isinstance(row.nested(column), list):
        rubric = listed_rubric(row, column)
    else:
        text = row.need(column, str)
        try:
            rubric = parse_rubric(text)
        except ValueError as error:
            raise row.error(f"`{column}`: {error}. Write it so, or as a list of items in JSON.") from error
        # The parser passes over what a model garbles. A person's rubric must not lose an item.
        if any(len(label.findall(text)) > len(rubric.items) for label in _LABELS):
            raise row.error(f"an item of `{column}` is not of the form `Points: <number>, Item: <text>`.")
    if not rubric.valid:
        raise row.error(f"`{column}` has no positive points. Give it some, or leave it blank.")
    return rubric


def _answers(row: Row) -> tuple[tuple[str, ...], tuple[float, ...] | None]:
    if not (column := column_of(row, "answers")) or row.nested(column) == []:
        return (), None
    answers = _texts(row, column, row.need(column, list))
    if not (column := column_of(row, "gold")) or row.nested(column) == []:
        return distinct(answers), None
    try:
        gold = tuple(map(float, row.need(column, list)))
    except (TypeError, ValueError, OverflowError):
        gold = ()
    if len(gold) != len(answers) or len(gold) < 2 or not all(map(math.isfinite, gold)):
        raise row.error(
            f"`{column}` must list a number for each of the {len(answers)} `answers`, two or more."
        )
    return tuple(answers), gold


def _key(row: Row) -> str:
    """What follows GSM8K's ####, or the last box, or else all of a short answer."""
    if isinstance(row.fields.get("reward_model"), dict) and not column_of(row, "answer"):  # verl's layout.
        row = row.inner("reward_model", row.fields["reward_model"])
    if not (column := column_of(row, *_KEYS)):
        return ""
    value = row.fields[column]
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, list | dict) or (column.lower() == "gold" and column_of(row, "answers")):
        return ""
    key = str(value).rpartition("####")[2].strip()
    if row.sheet and _LOCAL_NUMBER.fullmatch(key):
        raise row.error(
            f"`{column}` is {key!r}, which may be a number in a local form. Write -1234.5, or a list as 1, 2."
        )
    key = final_box(key) or key
    if key.count("$") == 2 and key[0] == key[-1] == "$":
        key = key[1:-1].strip()
    return "" if len(key) > LONGEST_KEY or "\n" in key else key


def _options(row: Row, column: str) -> dict[str, str]:
    given = row.nested(column)
    if isinstance(given, dict):  # Parquet gives every row every label, with null where a row has fewer.
        given = {str(label).upper(): text for label, text in sorted(given.items()) if text is not None}
        labels, texts = list(given), _texts(row, column, list(given.values()))
    else:
        labels, texts = list(ascii_uppercase), _texts(row, column, row.need(column, list))
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise row.error(f"`{column}` has {len(texts)} options, and must have 2 to 26.")
    return dict(zip(labels, texts, strict=False))


def _label(row: Row, options: dict[str, str], key: str) -> str:
    """A number is never taken for a position, which may count from 0 or from 1."""
    by_text = [label for label, text in options.items() if text == key][:1]
    labels = {*by_text, *({key.strip("(). ").upper()} & options.keys())}
    if len(labels) != 1:
        raise row.error(
            f"the answer {key[:60]!r} fits {len(labels)} options. Give the letter ({', '.join(options)}) "
            "or the text of exactly one."
        )
    return labels.pop()


def _texts(row: Row, column: str, values: list[Any]) -> list[str]:
    if odd := [value for value in values if not isinstance(value, str | int | float)]:
        raise row.error(f"`{column}` holds {repr(odd[0])[:60]} where text belongs.")
    return [str(value).strip() for value in values]


def _split(row: Row) -> str:
    name = row.text(column).lower() if (column := column_of(row, "split")) else ""
    if name not in ("", "train", *HELD_OUT):
        raise row.error(
            f"`{column}` is {name[:60]!r}, but it must be train, or one of {', '.join(HELD_OUT)}."
        )
    return "holdout" if name in HELD_OUT else name
