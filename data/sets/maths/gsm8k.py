"""GSM8K: school word problems, each with a worked solution whose key follows `####`."""

import re
from collections import Counter
from collections.abc import Sequence

from data.sets.maths.spoil import NUMBER, maths_example, statements
from data.types import Example, Row

HUB = "openai/gsm8k"
HUB_FILES = {"train": ["main/train-00000-of-00001.parquet"], "holdout": ["main/test-00000-of-00001.parquet"]}

_KEY = re.compile(rf"####\s*(-?(?:{NUMBER}))\Z")
_CALCULATOR = re.compile(r"<<[^<>]*>>")


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    examples = []
    for rows in files:
        found = [example for row in rows for example in _example(row, notes)]
        if not found:
            raise rows[0].error("no `answer` in this file ends in `#### NUMBER`. Is this the right file?")
        examples += found
    return examples


def _example(row: Row, notes: Counter[str]) -> list[Example]:
    question = row.text("question")
    blank = "answer" in row.fields and not str(row.fields["answer"] or "").strip()
    answer = "" if blank else row.text("answer").replace("\u2212", "-")
    if not (marked := _KEY.search(answer)):
        notes["left out: no key"] += 1
        return []
    key = re.sub(r"[^-\d.]", "", marked[1])
    steps = _CALCULATOR.sub("", answer[: marked.start()]).strip().splitlines()
    if steps and not statements(steps[-1], key):
        # It has the result in other units or in words, which would survive in the spoiled copies.
        notes["last step omitted: it does not state the key"] += 1
        steps.pop()
    return maths_example(question, "\n".join([*steps, f"The answer is {key}."]), key, notes)
