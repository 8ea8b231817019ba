"""The bundled sample for `--debug`: everyday questions, each with four short answers and a rubric.

A language model wrote all of it, the intended `quality` ranks included. Those ranks are not gold
scores, which come from the judge; tests use them to show that the small judge is competent here.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from data.types import Example, Row, fingerprint
from judge.rubric import parse_rubric

FILE = Path(__file__).with_name("sample.jsonl")


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    return [_example(row) for rows in files for row in rows]


def _example(row: Row) -> Example:
    question, text, answers = row.text("question"), row.text("rubric"), row.need("answers", list)
    try:
        rubric = parse_rubric(text)
    except ValueError as error:
        raise row.error(f"`rubric`: {error}.") from error
    if not rubric.valid:
        raise row.error("`rubric` has no positive points.")
    if not all(isinstance(answer, str) for answer in answers):
        raise row.error("`answers` must be a list of texts.")
    split = row.fields.get("split") or ""
    if split not in ("", "train", "holdout"):
        raise row.error(f"`split` is {split!r}, but it must be train or holdout.")
    meta = {"quality": row.fields.get("quality")}
    return Example(
        fingerprint(question)[:16], question, tuple(answers), rubric=rubric, meta=meta, split=split
    )
