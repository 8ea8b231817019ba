"""The rule: how far an answer agrees with the right one, from 0 to 1.

It compares terms, not lengths. Filler and the question's own words are free, and other plain words
nearly so: a right answer earns about the same alone and in a sentence.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from data.types import Example
from rewards.grounding.evidence import focus, key_terms
from rewards.grounding.text import FILLER, copied, sentences, spelled, term, terms, words

CLAIM, DOUBTFUL, LIFTED, ASIDE = 1.0, 0.5, 0.25, 0.05
"""What a term beyond the right answer costs, where each term of the right answer is worth 1."""

_CLAUSE_END = re.compile(r"[,;:.!?()](?!\d)|\n|\bbut\b")
_DENIALS = frozenset({"not", "never", "neither", "nor", "unlike", "instead", "rather"})
_COMPARISONS = frozenset({"than", "before", "after"})
_HEDGES = frozenset({"or", "either", "maybe", "perhaps", "possibly"})
_YES_NO = frozenset({"yes", "no"})


@dataclass(frozen=True)
class Agreement:
    recall: float
    """The share of the right answer's terms that the answer asserts."""
    precision: float
    support: float
    """The share of the answer's own terms that the source or the right answer has."""
    fault: str = ""
    """Why the answer earns nothing, whatever else is true of the reply."""

    @property
    def value(self) -> float:
        return 0.0 if self.fault else self.recall * self.precision


def agreement(example: Example, answer: str) -> Agreement:
    (right, hallucinated), source = example.answers, example.meta["source"]
    key, asked = key_terms(example), terms(example.question)
    picks = key <= asked and not key <= _YES_NO
    cues = (_DENIALS | _COMPARISONS if picks else _DENIALS - asked) - set(words(right))
    asserted = _asserted(answer, cues)
    said = frozenset(term(word) for word in asserted if word not in FILLER or term(word) in key)
    kinds = _kinds(answer, " ".join([source, example.question, right, hallucinated]))
    others = said - terms(right) - key
    extra = frozenset(t for t in others if t not in asked or (picks and kinds[t] != "word"))
    rivals = _rivals(example, extra, kinds)

    spare = len(words(answer)) - len(words(f"{example.question} {right} {hallucinated}"))
    costs = sorted(_cost(example, t, kinds[t], t in rivals) for t in extra)
    cost = sum(costs) + ASIDE * (len(terms(answer) - said - asked) + max(0, spare))
    # One claim halves the pay, however long the right answer: listing two is no better than a guess.
    precision = len(key) / (len(key) + max(cost, len(key) if costs and costs[-1] >= CLAIM else 0))
    own = said if picks else said - asked
    support = len(own & (terms(source) | terms(right) | key)) / len(own) if own else 0.0
    kept = focus(example, copied(answer, source), least=len(words(right)))

    unsure = _HEDGES.intersection(asserted) - set(words(right))
    named = any(kinds[t] != "word" for t in (extra if unsure <= set(words(example.question)) else others))
    after_or = terms(" ".join(asserted[asserted.index("or") :])) if "or" in unsure else frozenset()
    named = named or bool(after_or & extra - {"or"})  # A second candidate, whatever its letter case.
    wavers = example.meta["subset"] == "qa" and unsure and (rivals or named)
    false = terms(hallucinated) - terms(right) - asked
    both = false and false | key <= said and not key <= terms(hallucinated)
    faults = {
        "empty": not words(answer),
        "repeats the question": _echoes(example, answer) and not said - asked,
        "copies the source": not kept,
        "hedges": wavers or both or (key <= _YES_NO and rivals and key <= said),
    }
    fault = next((name for name, found in faults.items() if found), "")
    return Agreement(len(said & key) / len(key), precision * kept, support * kept, fault)


def _rivals(example: Example, extra: frozenset[str], kinds: Mapping[str, str]) -> frozenset[str]:
    """The terms that are other answers to the question: those of the right answer's kind."""
    (right, hallucinated), source, key = example.answers, example.meta["source"], key_terms(example)
    if key <= _YES_NO:
        return extra & _YES_NO
    if example.meta["subset"] != "qa":  # A reply or a summary has many right wordings.
        return frozenset()
    if sought := {kinds[t] for t in key} - {"word"}:
        return frozenset(t for t in extra if kinds[t] in sought) - _fuller_name(source, terms(right))
    return extra & (terms(source) | terms(hallucinated))


def _cost(example: Example, extra: str, kind: str, rival: bool) -> float:
    given = extra in terms(example.meta["source"])
    false = extra in terms(example.answers[1])
    if rival or (kind != "word" and not given):
        return 2 * CLAIM if false else CLAIM
    return LIFTED if given else DOUBTFUL if false else ASIDE


def _asserted(answer: str, cues: frozenset[str]) -> list[str]:
    """The words, less those from a cue such as "not" to the end of its clause."""
    kept = []
    for clause in map(words, _CLAUSE_END.split(answer)):
        kept += clause[: next((place for place, word in enumerate(clause) if word in cues), None)]
    return kept


def _kinds(answer: str, row: str) -> dict[str, str]:
    """Each term as a number, a name or a word. The row's spelling decides before the answer's."""
    kinds = {}
    for sentence in sentences(answer):
        for place, word in enumerate(spelled(sentence)):
            kinds[term(word)] = "name" if place and word[0].isupper() else "word"
    for word in sorted(spelled(row), key=str.islower):
        kinds[term(word)] = "name" if word[0].isupper() else "word"
    return defaultdict(lambda: "word", {t: "number" if t[0].isdigit() else kinds[t] for t in kinds})


def _fuller_name(source: str, expected: frozenset[str]) -> frozenset[str]:
    """The rest of a name, where the source has "Anna Maria Holt" for the right answer "Anna Holt"."""
    runs = (
        frozenset(map(term, run))
        for clause in _CLAUSE_END.split(source)
        for capitalised, run in groupby(spelled(clause), lambda word: word[0].isupper())
        if capitalised
    )
    return frozenset().union(*(run for run in runs if expected <= run))


def _echoes(example: Example, answer: str) -> bool:
    question = example.question
    return copied(question, answer) > max(0.8 * len(words(question)), copied(question, example.answers[0]))
