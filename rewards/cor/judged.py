"""The four dimensions by the judge. It gives verdicts, and r_d is the share of d's items that are met.

It sees neither the key nor the self-ratings.
"""

from collections.abc import Sequence
from statistics import fmean

from data.types import Example
from judge.grading import Judge
from judge.rubric import Item, Rubric
from judge.spend.projection import Work
from rewards.cor.dimensions import score_dimensions
from rewards.cor.rating import DIMENSIONS, without_tags

# Each asks for something to be there, so that a text cannot meet it by saying nothing.
ITEMS = {
    "consistency": (
        "The answer reasons in steps, each of which follows from the question or from earlier steps.",
        "The answer works on the question without contradicting itself, or corrects itself where it does.",
        "The answer reaches a conclusion that agrees with its own working.",
    ),
    "completeness": (
        "The answer uses all of the given facts and conditions that the question needs.",
        "The answer shows every step that its conclusion depends on.",
        "The answer arrives at a result for everything that the question asks.",
    ),
    "accuracy": (
        "The answer makes calculations or deductions, and those that its conclusion rests on are right.",
        "The answer applies facts, definitions or formulas, and states them correctly.",
        "The answer follows a method that is valid for this question.",
    ),
    "clarity": (
        "The answer sets out its reasoning in an order that a reader can follow.",
        "The answer says what its quantities, symbols or terms stand for.",
        "The answer makes progress, without repeating itself, padding or lists of keywords.",
    ),
}
RUBRIC = Rubric(tuple(Item(1, text) for name in DIMENSIONS for text in ITEMS[name]))

Qualities = dict[str, float]


def by_rule(example: Example, reasoning: str) -> Qualities:
    """An option's letter is no result that reasoning could lead to."""
    key = "" if "labels" in example.meta else str(example.meta.get("key", ""))
    return score_dimensions(example.question, reasoning, key)


def qualities_of(
    example: Example, reasonings: Sequence[str], judge: Judge | None, purpose: str = "reward"
) -> list[Qualities | None]:
    """Each reasoning's r_d, by rule without a judge. None where the grading failed."""
    if judge is None:
        return [by_rule(example, reasoning) for reasoning in reasonings]
    texts = [without_tags(reasoning).strip() for reasoning in reasonings]
    # Each distinct text once: equal ones must not differ by a judge's noise.
    distinct = list(dict.fromkeys(filter(None, texts)))
    verdicts = judge.verdicts(_question(example), distinct, RUBRIC, purpose) if distinct else []
    if verdicts is None:  # Also for the blank ones, which would otherwise be the group's only scores.
        return [None] * len(texts)
    graded = dict(zip(distinct, map(_shares, verdicts), strict=True))
    return [graded[text] if text else dict.fromkeys(DIMENSIONS, 0.0) for text in texts]


def work_of(example: Example, texts: Sequence[str], purpose: str = "reward", *, known: bool = False) -> Work:
    return Work.grading(_question(example), texts, RUBRIC.texts, purpose=purpose, known=known)


def _question(example: Example) -> str:
    """With its options, without which a judge cannot follow the reasoning."""
    options = example.answers if "labels" in example.meta else ()
    return "\n".join([example.question, *(f"{chr(ord('A') + i)}. {text}" for i, text in enumerate(options))])


def _shares(verdicts: Sequence[bool]) -> Qualities:
    met = dict(zip(RUBRIC.texts, verdicts, strict=True))
    return {name: fmean(met[text] for text in ITEMS[name]) for name in DIMENSIONS}
