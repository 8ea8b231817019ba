"""AIME 2024: 30 competition problems. Each key is a whole number, which the source pads to three digits."""

import re
from collections import Counter
from collections.abc import Sequence

from data.types import Example, Row, fingerprint

HUB = "HuggingFaceH4/aime_2024"
HUB_FILES = {"holdout": ["data/train-00000-of-00001.parquet"]}  # The Hub calls its only split train.


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    return [_example(row) for rows in files for row in rows]


def _example(row: Row) -> Example:
    question, answer = row.text("problem"), row.text("answer")
    if not (number := re.fullmatch(r"([0-9]{1,3})(\.0)?", answer)):
        raise row.error(f"`answer` is {answer[:60]!r}, but an AIME answer is a whole number from 0 to 999.")
    return Example(fingerprint(question)[:16], question, meta={"key": str(int(number[1]))}, split="holdout")
