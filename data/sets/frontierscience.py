"""FrontierScience's research track: problems with scientists' rubrics. It comes with no answers."""

from collections import Counter
from collections.abc import Sequence

from data.types import Example, Row, fingerprint
from judge.rubric import parse_rubric

HUB = "openai/frontierscience"
HUB_FILES = {"": ["research/test.jsonl"]}
HOLDOUT_SHARE = 0.2


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    return [_example(row) for rows in files for row in rows]


def _example(row: Row) -> Example:
    question, text = row.text("problem"), row.text("answer")
    try:
        rubric = parse_rubric(text)
    except ValueError as error:
        raise row.error(f"`answer` must be a rubric, but {error}. Use the research track's file.") from error
    if not rubric.valid:
        raise row.error("the rubric in `answer` has no positive points.")
    meta = {"subject": str(row.fields.get("subject") or "").strip()}
    return Example(fingerprint(question)[:16], question, rubric=rubric, meta=meta)
