"""MedQA (USMLE). The labels come from each row, so the four- and five-option variants both read."""

from collections import Counter
from collections.abc import Sequence

from data.choices import choice_example
from data.types import Example, Row

HUB = "GBaker/MedQA-USMLE-4-options"
HUB_FILES = {"train": ["phrases_no_exclude_train.jsonl"], "holdout": ["phrases_no_exclude_test.jsonl"]}


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    return [example for rows in files for row in rows for example in _example(row, notes)]


def _example(row: Row, notes: Counter[str]) -> list[Example]:
    given = row.inner("options", row.need("options", dict))
    # Parquet gives every row every label, with null where a row has fewer.
    options = {label: given.text(label) for label in sorted(given.fields) if given.fields[label] is not None}
    key = row.text("answer_idx").upper()
    if key not in options:
        raise row.error(f"answer_idx is {key}, but the options are {', '.join(options)}.")
    return choice_example("", row.text("question"), options, key, notes)
