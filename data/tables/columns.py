"""Applying `--columns` to the user's own table, and reading the prompt from a row."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data.tables import limits
from data.tables.files import CHAT_COLUMNS, QUESTION_COLUMNS, stream_rows
from data.types import DataError, Row
from data.version import is_first

_CHAT = re.compile(r"""\s*\[\s*\{\s*["'\u201c](role|content|from)["'\u201d]""")
_TURNS = ({"role", "content"}, {"role", "tool_calls"}, {"from", "value"})
_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {
    "human": "user",
    "gpt": "assistant",
    "observation": "tool",
}


def named_rows(files: Sequence[Path], columns: Sequence[str], *, keyless: bool = False) -> Iterator[Row]:
    """Each NAME=COLUMN adds NAME to the row, and COLUMN stays. `a.b` is a nested field; `a,b` is a list.

    keyless: only the question is required, as in a test split whose answers are hidden.
    """
    wanted: dict[str, str] = {}
    for entry in columns:
        name, _, column = (part.strip() for part in entry.partition("="))
        if not (name and column) or name in wanted:
            raise DataError(f"--columns has {entry!r}: write each NAME once, as in prompt=question.")
        wanted[name] = column
    known = {name.lower() for column in wanted.values() for name in (column, column.partition(".")[0])}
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
            _ask_conversation(row)
            yield row
        for name, column in () if keyless else unmet.items():
            del row.fields[name]
            raise _unmet(row, name, column)


def column_of(row: Row, *names: str) -> str:
    """The first of these columns that the row has filled in, in any letter case; or ""."""
    for name in names:
        for column in [name] if name in row.fields else row.fields:
            if column.lower() == name.lower():
                value = row.fields[column]
                if isinstance(value, float) and math.isnan(value) and not is_first():  # A blank, from pandas.
                    continue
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
    if isinstance(value, str):
        meant = row.sheet and _CHAT.match(value)  # A malformed chat is an error, not a plain prompt.
        if not (meant or (not is_first() and _is_chat(row.nested(column)))):
            return value
    return _messages(row, column)


def _is_chat(value: Any) -> bool:
    turns = value if isinstance(value, list) else []
    return bool(turns) and all(
        isinstance(turn, dict) and any(names <= set(turn) for names in _TURNS) for turn in turns
    )


def _messages(row: Row, column: str) -> list[dict[str, Any]]:
    if not isinstance(value := row.nested(column), list):
        raise row.error(
            f"a prompt is text, or a list of messages in valid JSON; this one is {repr(value)[:80]}."
        )
    if isinstance(row.fields[column], str):
        limits.check_depth(row.place, [value])
    # Where messages differ in their fields, `datasets` writes each as JSON text.
    turns = (Row(row.place, {"": turn}).nested("") for turn in value)
    return [_message(row.inner(f"message {number}", turn)) for number, turn in enumerate(turns, 1)]


def _ask_conversation(row: Row) -> None:
    """For a whole conversation, as in ShareGPT, the prompt is everything before the last reply."""
    if not (column := column_of(row, *CHAT_COLUMNS)):
        return
    asked = column_of(row, *QUESTION_COLUMNS) or "prompt"
    named = column.lower() == "conversations" and row.fields.get(asked) is row.fields[column]  # By --columns.
    if column_of(row, asked) and (is_first() or not named):
        return
    turns = _messages(row, column)
    if len(turns) > 1 and turns[-1]["role"] == "assistant":
        reply = turns.pop()["content"]
        if not column_of(row, "solution"):
            row.fields["solution"] = reply
    row.fields[asked] = _with_system(row, turns)


def conversation_in(row: Row) -> list[dict[str, Any]]:
    """All the messages of the row's whole conversation, if it has one."""
    column = column_of(row, *CHAT_COLUMNS)
    return _with_system(row, _messages(row, column)) if column else []


def _with_system(row: Row, turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if turns and turns[0]["role"] != "system" and (system := column_of(row, "system")):
        return [{"role": "system", "content": row.text(system)}, *turns]
    return turns


def _message(turn: Row) -> dict[str, Any]:
    if "role" not in turn.fields and "from" in turn.fields:  # ShareGPT's names.
        names = {"from": "role", "value": "content"}
        turn = Row(turn.place, {names.get(name, name): value for name, value in turn.fields.items()})
        if turn.text("role").lower() not in _ROLES:
            raise turn.error(f"`from` is {turn.text('role')[:60]!r}: write one of {', '.join(_ROLES)}.")
    turn = Row(turn.place, dict(turn.fields))
    # Some chat templates silently skip a message whose role they do not know.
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
    if "," in column and all(name in row.fields for name in column.split(",")):
        return [row.fields[name] for name in column.split(",") if row.fields[name] not in (None, "")]
    if found := column_of(row, column):
        return row.fields[found]
    outer, _, inner = column.partition(".")
    held = row.nested(column_of(row, outer))
    return _value(Row(row.place, held), inner) if inner and isinstance(held, dict) else None


def _unmet(row: Row, name: str, column: str) -> DataError:
    return row.error(
        f"--columns {name}={column} finds nothing; the columns are {', '.join(row.fields)}. "
        "Write our name first and yours second."
    )
