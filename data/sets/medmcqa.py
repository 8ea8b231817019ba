"""MedMCQA. Its key, `cop`, counts from 0 on the Hub and from 1 in the authors' files."""

from collections import Counter
from collections.abc import Sequence

from data.choices import choice_example
from data.types import Example, Row

HUB = "openlifescienceai/medmcqa"
# The test split's answers are hidden, so the validation split is the holdout.
HUB_FILES = {
    "train": ["data/train-00000-of-00001.parquet"],
    "holdout": ["data/validation-00000-of-00001.parquet"],
}
_COLUMNS = {"A": "opa", "B": "opb", "C": "opc", "D": "opd"}


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    examples = []
    for rows in files:
        keys = [_cop(row) for row in rows]
        first = 0 if from_hub else _first_key(rows, keys)
        for row, key in zip(rows, keys, strict=True):
            if any(_blank(row.fields.get(name, "-")) for name in ("question", *_COLUMNS.values())):
                notes["left out: a blank question or option"] += 1
                continue
            options = {label: row.text(column) for label, column in _COLUMNS.items()}
            id = str(row.fields.get("id") or "")
            examples += choice_example(id, row.text("question"), options, "ABCD"[key - first], notes)
    return examples


def _blank(value: object) -> bool:
    return value is None or not str(value).strip()


def _cop(row: Row) -> int:
    if "opa" not in row.fields:
        row.need("opa", str)
    value = row.fields.get("cop")
    spelled = str(value).strip().removesuffix(".0")
    if value is None or spelled == "-1":
        raise row.error(
            f"cop is {'missing' if value is None else -1}, so these answers are hidden "
            "(the MedMCQA test split). Use the validation file."
        )
    if spelled not in tuple("01234"):
        raise row.error(f"cop is {value!r}, but it must be 0 to 3, or 1 to 4.")
    return int(spelled)


def _first_key(rows: Sequence[Row], keys: Sequence[int]) -> int:
    """What the file calls option A. That belongs to the whole file, never to a row."""
    if 0 in keys and 4 in keys:
        raise rows[keys.index(4)].error(
            f"cop is 4, but it is 0 at {rows[keys.index(0)].place}. The file mixes two numberings; split it."
        )
    if 0 not in keys and 4 not in keys:
        raise rows[0].error(
            "cop is never 0 or 4 in this file, so it could count from 0 or from 1. "
            "Include a row whose key is A (from 0) or D (from 1)."
        )
    return 0 if 0 in keys else 1
