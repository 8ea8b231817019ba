"""How a group's parts add up to its raw rewards.

A record holds parts and rewards, but no weights. So a sum is shown only where it gives the recorded rewards.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grpo.diagnosis.hints import Hints
from grpo.functions.parts import from_functions, paid
from grpo.run.record import Record

Formula = Mapping[tuple[str, ...], float]
"""The weight of each term. A term is a part, or the product of several."""
Parts = Sequence[Mapping[str, Any]]
Column = list[float | None]


@dataclass(frozen=True)
class Weights:
    """What a run's settings and its recipe say about the sum."""

    functions: Sequence[float] = ()
    """--reward-weights."""
    formulas: Sequence[Mapping[str, float]] = ()
    """A recipe's, such as {"correct": 0.6, "form * evidence": 0.3}. The one that fits a group is used."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], hints: Hints) -> "Weights":
        return cls(settings.get("reward_weights") or (), hints.formulas)

    def candidates(self, parts: Parts) -> Iterator[Formula]:
        for formula in self.formulas:
            terms = {tuple(term.split(" * ")): weight for term, weight in formula.items()}
            if any(_product(term, own) is not None for term in terms for own in parts):
                yield terms
        if own := next(filter(from_functions, parts), None):
            terms = dict.fromkeys(((name,) for name in paid(own)), 1.0)
            yield terms | dict(zip(terms, self.functions, strict=False))


@dataclass(frozen=True)
class Sum:
    paid: dict[str, list[Any]]
    """The parts in the sum, each with a value for every completion."""
    logged: dict[str, list[Any]]
    """The other parts."""
    terms: dict[str, Column]
    """By label, such as "0.25 x length", what each completion earned. They add up to the raw reward.

    There are none where one part is the reward.
    """


def sum_of(record: Record, weights: Weights) -> Sum:
    """Where no formula fits, every part counts as paid, and there are no terms."""
    parts = record.get("parts", [])
    rows = _with_items(by_name(parts))
    for formula in weights.candidates(parts):
        if terms := _terms(formula, parts, record["stages"][0]["values"], floor=bool(weights.formulas)):
            factors = {name for term in formula for name in term}
            inside = {name: row for name, row in rows.items() if name in factors}
            outside = {name: row for name, row in rows.items() if name not in factors}
            return Sum(inside, outside, terms if len(terms) > 1 or [*formula.values()] != [1] else {})
    return Sum(rows, {}, {})


def by_name(completions: Sequence[Mapping[str, Any] | None]) -> dict[str, list[Any]]:
    """A row for each name that any completion has."""
    names = dict.fromkeys(name for own in completions for name in own or {})
    return {name: [(own or {}).get(name) for own in completions] for name in names}


def _with_items(rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """A rubric's items are recorded once in a group. Each becomes a row of its `verdicts`."""
    items = rows.get("judge/items", [None])[0]
    if not isinstance(items, list) or "verdicts" not in rows:
        return rows
    met = {f"{n + 1}. {item}": [own and own[n] for own in rows["verdicts"]] for n, item in enumerate(items)}
    return {name: row for name, row in rows.items() if name != "judge/items"} | met


def _terms(formula: Formula, parts: Parts, raw: Column, floor: bool) -> dict[str, Column]:
    """Empty unless they add up to the rewards. With `floor`, an invalid completion may get the lowest."""
    terms: dict[str, Column] = {}
    for term, weight in formula.items():
        products = (_product(term, own) for own in parts)
        terms[" x ".join([f"{weight + 0:g}", *term])] = [None if p is None else weight * p for p in products]
    totals = [sum(filter(None, column)) for column in zip(*terms.values(), strict=True)]
    scored = {index: value for index, value in enumerate(raw) if value is not None}
    missed = {i: v for i, v in scored.items() if not math.isclose(totals[i], v, rel_tol=1e-9, abs_tol=1e-9)}
    if not missed:
        return terms
    if not floor or len(missed) == len(scored) or set(missed.values()) != {min(scored.values())}:
        return {}
    terms = {name: [None if i in missed else v for i, v in enumerate(own)] for name, own in terms.items()}
    return terms | {"flat, for a fault": [missed.get(index) for index in range(len(raw))]}


def _product(term: Sequence[str], parts: Mapping[str, Any]) -> float | None:
    factors: list[Any] = [parts.get(name) for name in term]
    return float(math.prod(factors)) if all(isinstance(f, int | float) for f in factors) else None
