"""The user's own table of prompts, for reward functions of their own."""

from collections.abc import Sequence
from typing import Any

from data.sources import parse_spec
from data.tables.columns import named_rows, prompt_in
from data.tables.locate import files_of
from data.types import DataError


def load_table(
    specs: Sequence[str], flag: str = "--data", columns: Sequence[str] = ()
) -> list[tuple[str, dict[str, Any]]]:
    """The rows of every table, each with its place. `prompt` is text or a list of messages.

    Of a folder or a Hub id with splits, --data takes the train split and --eval-data a held-out one.
    """
    if not specs:
        raise DataError("your own reward needs your own prompts. Give --data a file with a `prompt` column.")
    rows = []
    for spec in specs:
        if parse_spec(spec)[0]:
            raise DataError(f"{flag} {spec} is for the built-in recipes. Give a file with a `prompt` column.")
        files = (flag != "--data" and files_of(spec, held_out=True)) or files_of(spec)
        for row in named_rows(files, columns):
            row.fields["prompt"] = prompt_in(row, "prompt")
            rows.append((row.place, row.fields))
    return rows
