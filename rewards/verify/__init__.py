"""Whether a completion's final answer is the key. Safe from any thread, and no answer can stall it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase
from typing import Literal

from data.boxed import boxes, final_box
from rewards.verify import worker
from rewards.verify.extract import after_reasoning, choice_answer, math_answer
from rewards.verify.text import LONGEST, plainly_equal, readings, tidy

__all__ = ["choice_correct", "math_correct"]

Outcome = Literal["right", "wrong", "no answer", "timed out"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    """An answer that is too large to work on counts as timed out."""
    answer: str | None = None
    """As the completion wrote it; for a choice, its label."""


def math_correct(*, completion: str, gold: str) -> bool:
    r"""gold: a number or LaTeX, or a solution with \boxed{} or `####`. ValueError if it holds no answer."""
    return check_math(completion=completion, gold=gold).outcome == "right"


def choice_correct(*, completion: str, gold: str, choices: Sequence[str]) -> bool:
    """gold: a letter. choices: the options' texts, from A. ValueError if the letter is not among them."""
    return check_choice(completion=completion, gold=gold, choices=choices).outcome == "right"


def check_math(*, completion: str, gold: str, prefilled: bool = False) -> Verdict:
    """prefilled: the prompt ended inside a think block, so the completion begins as reasoning."""
    key = _key(gold)
    answer = math_answer(after_reasoning(completion, prefilled=prefilled))
    return Verdict("no answer") if answer is None else Verdict(_compare(answer, key), answer)


def check_choice(*, completion: str, gold: str, choices: Sequence[str], prefilled: bool = False) -> Verdict:
    if not isinstance(choices, Sequence) or isinstance(choices, str) or not 2 <= len(choices) <= 26:
        raise ValueError(f"choices must be a list of 2 to 26 option texts, not {repr(choices)[:60]}.")
    labels = list(ascii_uppercase[: len(choices)])
    if (key := str(gold).strip().upper()) not in labels:
        raise ValueError(f"gold is {repr(gold)[:60]}, but it must be a letter from A to {labels[-1]}.")
    answer = choice_answer(after_reasoning(completion, prefilled=prefilled), [str(c) for c in choices])
    if answer is None:
        return Verdict("no answer")
    return Verdict("right" if answer == key else "wrong", answer)


def _key(gold: object) -> str:
    text = str(gold) if isinstance(gold, str | int | float) and not isinstance(gold, bool) else ""
    key = (final_box(text) or "") if boxes(text) else text.rpartition("####")[2].strip()
    balanced = final_box(rf"\boxed{{{key} }}") == key
    if not balanced or key == "nan" or not any(map(str.isalnum, tidy(key[:LONGEST]))):
        raise ValueError(f"gold is {repr(gold)[:60]}, which holds no answer. Leave this row out.")
    return key


def _compare(answer: str, key: str) -> Outcome:
    if max(len(answer), len(key)) > LONGEST:
        return "right" if answer == key else "timed out"
    return _compare_tidied(tidy(answer), tidy(key))


@lru_cache(maxsize=4096)
def _compare_tidied(answer: str, key: str) -> Outcome:
    if not answer:
        return "no answer"
    outcome: Outcome = "wrong"
    for pair in readings(answer, key):
        equal = plainly_equal(*pair)
        if equal is None:
            equal = worker.equal(*pair)
        if equal:
            return "right"
        if equal is None:
            outcome = "timed out"
    return outcome
