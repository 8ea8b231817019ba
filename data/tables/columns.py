"""The rows of the user's own table, under the names of `--columns`, and the prompt in such a row."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data.tables import limits
from data.tables.files import QUESTION_COLUMNS, stream_rows
from data.types import DataError, Row

_CHAT = re.compile(r"""\s*\[\s*\{\s*["'\u201c](role|content|from)["'\u201d]""")
_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {
    "human": "user",
    "gpt": "assistant",
}


def named_rows(files: Sequence[Path], columns: Sequence[str]) -> Iterator[Row]:
    """Each NAME=COLUMN adds NAME to the row, and COLUMN stays. A dot leads into an object."""
    wanted: dict[str, str] = {}
    for entry in columns:
        name, _, column = (part.strip() for part in entry.partition("="))
        if not (name and column) or name in wanted:
            raise DataError(f"--columns has {entry!r}: write each NAME once, as in prompt=question.")
        wanted[name] = column
    known = {*QUESTION_COLUMNS, *(column.lower() for column in wanted.values())}
    for file in files:
        unmet = dict(wanted)
        for row in stream_rows(file, known, as_written=True):
            found = {name: _value(row, column) for name, column in wanted.items()}
            for name, value in found.items():
                if value is not None:
                    unmet.pop(name, None)
                elif name in unmet and name in QUESTION_COLUMNS:
                    raise _unmet(row, name, wanted[name])
            row.fields.update(found)
            yield row
        for name, column in unmet.items():
            del row.fields[name]
            raise _unmet(row, name, column)


def column_of(row: Row, *names: str) -> str:
    """The first of these columns that the row has filled in, in any letter case; or ""."""
    for name in names:
        for column in [name] if name in row.fields else row.fields:
            if column.lower() == name.lower():
                value = row.fields[column]
                if value.strip() if isinstance(value, str) else value not in (None, []):
                    return column
    return ""


def prompt_in(row: Row, *names: str) -> str | list[dict[str, Any]]:
    """Text, or messages that each have text as their `content`."""
    if not (column := column_of(row, *names)):
        if blank := [column for column in row.fields if column.lower() in names]:
            raise row.error(f"`{blank[0]}` is blank. Fill it in, or remove the row.")
        raise row.error(
            f"there is no `{names[0]}` column, only {', '.join(row.fields) or 'an empty object'}. "
            f"Name yours with --columns {names[0]}=COLUMN."
        )
    if any(
        isinstance(row.fields.get(name), dict | list) and row.fields[name] for name in ("image", "images")
    ):
        raise row.error("this row has images, and only text can be trained on. Remove that column.")
    value = row.fields[column]
    if isinstance(value, str) and not (row.sheet and _CHAT.match(value)):
        return value
    if not isinstance(value := row.nested(column), list):
        raise row.error(
            f"a prompt is text, or a list of messages in valid JSON; this one is {repr(value)[:80]}."
        )
    if row.sheet:
        limits.check_depth(row.place, [value])
    return [_message(row.inner(f"message {number}", turn)) for number, turn in enumerate(value, 1)]


def _message(turn: Row) -> dict[str, Any]:
    # Some chat templates pass over a message whose role they do not know.
    role = turn.need("role", str)
    turn.fields["role"] = _ROLES.get(role.strip(". ").lower(), role)
    content = turn.fields.get("content")
    if isinstance(content, str):
        return turn.fields
    if content is None and turn.fields.get("tool_calls"):
        content = []
    if isinstance(content, list) and all(
        isinstance(p, dict) and isinstance(p.get("text"), str) for p in content
    ):
        return turn.fields | {"content": "".join(part["text"] for part in content)}
    raise turn.error(f"`content` must be text, or a list of text parts, not {repr(content)[:60]}.")


def _value(row: Row, column: str) -> Any:
    if column in row.fields:
        return row.fields[column]
    if found := column_of(row, column):
        return row.fields[found]
    outer, _, inner = column.partition(".")
    held = row.nested(outer)
    return _value(Row(row.place, held), inner) if inner and isinstance(held, dict) else None


def _unmet(row: Row, name: str, column: str) -> DataError:
    return row.error(
        f"--columns {name}={column} finds nothing; the columns are {', '.join(row.fields)}. "
        "Write our name first and yours second."
    )
