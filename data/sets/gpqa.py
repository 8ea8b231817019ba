"""GPQA Diamond: graduate science questions. The source has the right option first, so they are shuffled."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from data.choices import choice_example
from data.types import Example, Row, fingerprint

HUB = "Idavidrein/gpqa"
MAIN_FILE = "gpqa_diamond.csv"
HUB_FILES = {"holdout": [MAIN_FILE]}

_COLUMNS = ("correct answer", "incorrect answer 1", "incorrect answer 2", "incorrect answer 3")


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    return [shuffled(example, 0) for rows in files for row in rows for example in _example(row, notes)]


def shuffled(example: Example, seed: int) -> Example:
    """The order follows from the seed and the texts alone, whatever order they came in."""
    labels = example.meta["labels"]
    right = example.answers[labels.index(example.meta["key"])]
    options = sorted(example.answers, key=lambda text: (fingerprint(f"{seed}|{example.id}|{text}"), text))
    return replace(
        example,
        answers=tuple(options),
        gold=tuple(float(text == right) for text in options),
        meta={**example.meta, "key": labels[options.index(right)]},
    )


def _example(given: Row, notes: Counter[str]) -> list[Example]:
    row = Row(given.place, {name.strip().lower(): value for name, value in given.fields.items()})
    question = row.text("question")
    options = {label: row.text(column) for label, column in zip("ABCD", _COLUMNS, strict=True)}
    return [
        replace(example, split="holdout") for example in choice_example("", question, options, "A", notes)
    ]
