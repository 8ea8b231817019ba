"""MATH-500: a fixed part of MATH's test split. Every row is kept, so that figures compare with others'."""

from collections import Counter
from collections.abc import Sequence

from data.types import Example, Row, fingerprint

HUB = "HuggingFaceH4/MATH-500"
HUB_FILES = {"holdout": ["test.jsonl"]}


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    pairs = [(row.text("problem"), row.text("answer")) for rows in files for row in rows]
    return [Example(fingerprint(text)[:16], text, meta={"key": key}, split="holdout") for text, key in pairs]
