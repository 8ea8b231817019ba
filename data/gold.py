"""Gold scores: from the key, or from the judge under the data set's own rubric.

They are computed on first use. The judge's cache keeps them, under the judge that gave them.
"""

from data.types import Example
from judge.grading import Judge

FEWEST_ANSWERS = 4


def rankable(example: Example) -> bool:
    """Whether there are enough answers for a rank correlation to mean something."""
    return example.gold is not None or len(example.answers) >= FEWEST_ANSWERS


def gold_scores(example: Example, judge: Judge, repeats: int) -> list[float] | None:
    """One for each answer; None if the judge failed."""
    if example.gold is not None:
        return list(example.gold)
    assert example.rubric is not None
    return judge.scores(example.question, example.answers, example.rubric, "gold", repeats)
