"""From what people have at hand (lists, a DataFrame, a Dataset) to prompts with their columns."""

import hashlib
import json
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from numbers import Number
from typing import Any
from uuid import UUID

from grpo.config import Config
from grpo.types import Prompt, RunError, dev_order

Placed = list[tuple[str, Any]]
"""Rows, each with the place that it came from."""

_HELD_OUT = ("validation", "valid", "val", "dev", "eval", "test", "holdout")
_MAY_BE_NULL = ("arguments", "default", "const")
"""In a tool call or a schema, what a person may have set to null on purpose."""


def placed(name: str, table: Any, config: Config) -> tuple[Placed, Placed]:
    """(training rows, held-out rows). Only a mapping of splits has held-out rows."""
    if isinstance(table, Mapping) and "train" in table and "prompt" not in table:
        held = [split for split in table if any(word in str(split).lower().split("_") for word in _HELD_OUT)]
        parts = [placed(f"{name}[{split!r}]", table[split], config)[0] for split in ("train", *held)]
        return parts[0], [row for part in parts[1:] for row in part]
    return [(f"{name}[{index}]", row) for index, row in enumerate(_rows(name, table, config))], []


def plain(value: Any) -> Any:
    """Convert NumPy's arrays and numbers to plain Python values."""
    if str(getattr(value, "dtype", "")) in ("float16", "float32"):
        return list(map(plain, value)) if value.shape else float(str(value))  # 0.1, not 0.10000000149.
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: plain(member) for name, member in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def prompt(place: str, row: Any, config: Config) -> Prompt:
    columns = dict(row) if isinstance(row, Mapping) else {"prompt": row}
    if "prompt" not in columns:
        raise RunError(f"{place}: there is no `prompt` column, only {', '.join(map(str, columns))}.")
    content = plain(columns.pop("prompt"))
    if isinstance(content, str) and content.strip():
        return Prompt(place, content, info=columns)
    if not (isinstance(content, list | tuple) and content and all(isinstance(m, Mapping) for m in content)):
        raise _no_prompt(place, content)
    messages = [_message(place, message) for message in content]
    if config.data_version > 1:
        messages = _without_nulls(messages, _MAY_BE_NULL)
    return Prompt(place, messages, info=columns, tools=_tools(columns.get("tools")))


def dev_sample(offered: Sequence[Prompt], config: Config) -> list[Prompt]:
    """The prompts to evaluate on, which are the same in every run."""
    return [offered[index] for index in sorted(range(len(offered)), key=dev_order)[: config.eval_prompts]]


def wording(prompt: Prompt) -> str:
    """Equal for two prompts that differ only in case, spacing, or a lone user message for its text."""
    turns = [prompt.content] if isinstance(prompt.content, str) else [m["content"] for m in prompt.content]
    return " ".join(unicodedata.normalize("NFKC", " ".join(turns)).casefold().split())


def hashes(prompts: Sequence[Prompt]) -> tuple[str, str]:
    """Two hashes: of the rows, with each non-JSON value replaced by its type; and of those values."""
    rows, others = hashlib.sha256(), hashlib.sha256()

    def other(value: Any) -> str:
        if isinstance(value, Number | date | time | timedelta | bytes | UUID):
            others.update(repr(value).encode())
        elif hasattr(value, "tolist"):  # Of anything else, a repr may hold an address, new in every process.
            others.update(repr(value.tolist()).encode())
        return type(value).__name__

    for prompt in prompts:
        rows.update(json.dumps([prompt.content, prompt.info], default=other).encode())
    return rows.hexdigest(), others.hexdigest()[:16]


def _rows(name: str, table: Any, config: Config) -> Iterable[Any]:
    if isinstance(table, Mapping):  # Columns, as a slice of a Dataset is.
        sizes = {
            len(c) if isinstance(c, Collection) and not isinstance(c, str) else 0 for c in table.values()
        }
        if len(sizes) != 1 or 0 in sizes or isinstance(next(iter(table.get("prompt", [{}]))), Mapping):
            raise RunError(f"`{name}` must be a list of prompts or rows, or columns of one length.")
        return [plain(dict(zip(table, cells, strict=True))) for cells in zip(*table.values(), strict=True)]
    if isinstance(table, str) or not (isinstance(table, Iterable) or hasattr(table, "__getitem__")):
        raise RunError(f"`{name}` must be a list of prompts or rows, a DataFrame or a Dataset.")
    if hasattr(table, "iterrows"):  # pandas, which iterates over its columns' names.
        cells = {column: _cells(table[column]) for column in table}
        rows = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    elif hasattr(table, "to_dicts") or hasattr(table, "to_batches"):
        rows = table.to_dicts() if hasattr(table, "to_dicts") else table.to_pylist()  # Polars, or Arrow.
    elif hasattr(table, "features") and config.data_version > 1:  # A Dataset.
        rows = list(table)
    else:
        return table
    # Typed columns give every object every field, with null where it had none.
    return [row | {c: _without_nulls(plain(row[c])) for c in ("prompt", "tools") if c in row} for row in rows]


def _cells(column: Any) -> list[Any]:
    """A pandas column, with None for a blank."""
    values = column.to_numpy() if str(column.dtype) in ("float16", "float32") else column
    return [None if blank else plain(value) for value, blank in zip(values, column.isna(), strict=True)]


def _message(place: str, message: Mapping[str, Any]) -> dict[str, Any]:
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    if isinstance(content, list | tuple):
        if not all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content):
            raise RunError(
                f"{place}: a message has parts that are not text, and only text can be trained on."
            )
        content = "".join(part["text"] for part in content)
    if not (isinstance(message.get("role"), str) and isinstance(content, str)):
        raise _no_prompt(place, message)
    return {**message, "content": content}


def _tools(value: Any) -> list[Any]:
    """The column's schemas, which may be JSON text. A column of anything else is the reward's alone."""

    def parsed(text: Any) -> Any:
        with suppress(ValueError, TypeError, RecursionError):
            return json.loads(text)
        return plain(text)

    tools = list(map(parsed, listed)) if isinstance(listed := parsed(value), list) else []
    return _without_nulls(tools, _MAY_BE_NULL) if all(isinstance(tool, Mapping) for tool in tools) else []


def _without_nulls(value: Any, spared: Collection[str] = ()) -> Any:
    """A chat template would take `tool_calls: null` for a call, and show a schema's nulls."""
    if isinstance(value, Mapping):
        return {
            name: member if name in spared else _without_nulls(member, spared)
            for name, member in value.items()
            if member is not None or name in spared
        }
    return [_without_nulls(member, spared) for member in value] if isinstance(value, list) else value


def _no_prompt(place: str, content: Any) -> RunError:
    return RunError(
        f"{place}: a prompt is text, or a list of messages with a `role` and text as `content`; "
        f"this one is {repr(content)[:80]}."
    )
