"""Rubrics that no trained model wrote: what a run must beat for its alignment to mean anything."""

import random
from collections.abc import Sequence

from data.types import Example
from judge.rubric import Item, Rubric

GENERIC_ITEMS = (
    "The answer is clear and easy to follow.",
    "The answer is factually correct.",
    "The answer addresses the question directly.",
    "The answer gives a concrete example.",
    "The answer explains its reasoning.",
    "The answer is polite.",
    "The answer mentions a risk or a limit.",
    "The answer suggests a next step.",
    "The answer avoids jargon.",
    "The answer is concise.",
    "The answer is well organised.",
    "The answer says when to ask an expert.",
)


def random_rubric(example: Example, seed: int) -> Rubric:
    """B3: four generic items that total 10, drawn anew for each question."""
    texts = random.Random(f"B3/{seed}/{example.id}").sample(GENERIC_ITEMS, 4)
    return Rubric(tuple(Item(points, text) for points, text in zip((4, 3, 2, 1), texts, strict=True)))


def other_rubric(example: Example, peers: Sequence[Example], seed: int) -> Rubric | None:
    """Control: the rubric of another question of the same data set and split."""
    others = [peer.rubric for peer in peers if peer.rubric and peer.question != example.question]
    return random.Random(f"other/{seed}/{example.id}").choice(others) if others else None


def length_scores(example: Example) -> list[float]:
    """Control: the longer answer is the better one. Scaled so that the longest scores 1."""
    longest = max(1, *map(len, example.answers))
    return [len(answer) / longest for answer in example.answers]
