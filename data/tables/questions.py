"""Bare questions, with no answers or rubric: a text, or a conversation."""

from collections.abc import Sequence
from typing import Any

from data.tables.columns import column_of, prompt_in
from data.tables.files import QUESTION_COLUMNS
from data.types import Example, Row, fingerprint
from data.version import is_first


def messages_of(row: Row) -> list[dict[str, str]]:
    turns = [row.inner(f"message {n}", turn) for n, turn in enumerate(row.need("prompt", list), 1)]
    return [{"role": turn.text("role"), "content": str(turn.fields.get("content") or "")} for turn in turns]


def transcript(messages: Sequence[dict[str, str]]) -> str:
    if len(messages) == 1:
        return messages[0]["content"].strip()
    return "\n\n".join(f"{turn['role'].capitalize()}: {turn['content'].strip()}" for turn in messages)


def question_in(row: Row, dataset: str = "", names: Sequence[str] = QUESTION_COLUMNS) -> Example:
    """The row's question, from the first of these columns that is filled in."""
    if isinstance(row.fields.get(column := column_of(row, *names)), int | float):
        prompt: Any = row.text(column)
    else:
        prompt = prompt_in(row, *names)
    meta: dict[str, Any] = {}
    if not isinstance(prompt, str):
        short = [{"role": turn["role"], "content": turn["content"]} for turn in prompt]
        meta["messages"] = short if is_first() else prompt
    if not (question := transcript(prompt) if meta else prompt.strip()):
        raise row.error(f"`{column}` is blank. Fill it in, or remove the row.")
    if not is_first():
        if system := column_of(row, "system", "system_prompt"):
            meta["system"] = row.text(system)
        if (tools := column_of(row, "tools")) and isinstance(listed := row.nested(tools), list) and listed:
            meta["tools"] = listed
    given = column_of(row, "id", "prompt_id")
    return Example(
        row.text(given) if given else fingerprint(question)[:16], question, meta=meta, dataset=dataset
    )
