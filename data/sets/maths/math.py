"""MATH: competition problems. The key is the row's `answer` (MATH-500, AIME), or else the solution's box."""

from collections import Counter
from collections.abc import Sequence

from data.boxed import final_box
from data.sets.maths.spoil import maths_example
from data.types import Example, Row

HUB = "EleutherAI/hendrycks_math"
_SUBJECTS = (
    *("algebra", "counting_and_probability", "geometry", "intermediate_algebra"),
    *("number_theory", "prealgebra", "precalculus"),
)
HUB_FILES = {
    split: [f"{subject}/{official}-00000-of-00001.parquet" for subject in _SUBJECTS]
    for split, official in (("train", "train"), ("holdout", "test"))
}


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    examples = []
    for rows in files:
        found = [example for row in rows for example in _example(row, notes)]
        if not found:
            raise rows[0].error(
                "no row of this file has a usable `answer`, or a `solution` with a \\boxed{} result. "
                "Is this the right file?"
            )
        examples += found
    return examples


def _example(row: Row, notes: Counter[str]) -> list[Example]:
    question, solution, answer = row.text("problem"), row.optional("solution"), row.optional("answer")
    key = final_box(answer) or answer or final_box(solution)
    if key and key[0] == key[-1] == "$" and key.count("$") == 2:
        key = key[1:-1].strip()
    if key and final_box(solution) != key:
        solution = f"{solution}\n\nThe answer is $\\boxed{{{key}}}$.".lstrip()
    if not key or final_box(solution) != key:
        notes["left out: no key"] += 1
        return []
    return maths_example(question, solution, key, notes)
