"""A sample of a run's groups that does not grow with the run, and its numbers as arrays."""

import hashlib
import heapq
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grpo.diagnosis.gaming.finding import Example
from grpo.functions.parts import from_functions, paid

Record = Mapping[str, Any]
Values = NDArray[Any]
"""[groups, completions], with NaN where there is no value."""
Column = str | tuple[str, str]
"""reward, length, valid, key or audit; or ("part", its name); or ("item", its text or number)."""

ACCURACY = re.compile(r"(.*/)?(acc|accuracy|correct|correctness)(_reward)?(_func)?")
"""What TRL's and verl's users call a function, or a value that it logs, that checks an answer key."""
EXCERPT = 160


class Kept:
    """What a sample keeps of a group."""

    def __init__(self, rank: int, record: Record, characters: int, unpaid: Collection[str]) -> None:
        parts, prompt = record["parts"], record["prompt"]
        self.rank, self.step, self.slot, self.task = rank, record["step"], record["slot"], record["task"]
        self.functions = all(map(from_functions, parts))
        """Whether the user's own functions paid it."""
        self.judged = not self.functions and any(part.get("provider", "rule") != "rule" for part in parts)
        self.values = _values(record, self.functions, unpaid)
        if not isinstance(prompt, str):
            prompt = "\n".join(str(message.get("content")) for message in prompt)
        self.prompt, *self.texts = (_ends(text, characters) for text in (prompt, *record["texts"]))

    def __lt__(self, other: "Kept") -> bool:
        return self.rank < other.rank


class Sample:
    """The `size` groups whose places have the lowest hashes, keeping `characters` of each text."""

    def __init__(self, size: int, *, characters: int, unpaid: Collection[str] = ()) -> None:
        self.size, self.characters, self.unpaid = size, characters, unpaid
        self.heap: list[Kept] = []

    def add(self, record: Record) -> None:
        place = f"{record['step']}/{record['slot']}".encode()
        rank = -int.from_bytes(hashlib.blake2b(place, digest_size=8).digest(), "big")
        if len(self.heap) < self.size or rank > self.heap[0].rank:
            heapq.heappush(self.heap, Kept(rank, record, self.characters, self.unpaid))
        if len(self.heap) > self.size:
            heapq.heappop(self.heap)


class Table:
    """One task's groups, in the order of their steps."""

    def __init__(self, sample: Sample, task: str) -> None:
        groups = sorted(
            (own for own in sample.heap if own.task == task), key=lambda own: (own.step, own.slot)
        )
        self.task, self.groups = task, groups
        self.steps = np.array([group.step for group in groups])
        self.functions = all(group.functions for group in groups)
        self.judged = any(group.judged for group in groups)
        self.width = max((len(group.texts) for group in groups), default=0)

    def __getitem__(self, column: Column) -> Values:
        return self.padded(group.values.get(column, ()) for group in self.groups)

    def padded(self, rows: Iterable[Any]) -> Values:
        """The groups' rows as one array."""
        values = np.full((len(self.groups), self.width), np.nan)
        for row, own in zip(values, rows, strict=True):
            row[: len(own)] = own
        return values

    def common(self, kind: str) -> list[str]:
        """The parts, or the items, that a fifth of the groups have."""
        seen = Counter(c[1] for g in self.groups for c in g.values if isinstance(c, tuple) and c[0] == kind)
        return sorted(name for name, count in seen.items() if count >= len(self.groups) / 5)

    def examples(self, merit: Values, around: str = "") -> tuple[Example, ...]:
        """The best completion by `merit` from each of the top two groups. Ties go to the latest group."""
        merit, found = np.nan_to_num(merit + 0 * self["reward"], nan=-np.inf), []
        for row in np.argsort(merit.max(axis=1, initial=-np.inf), kind="stable")[:-3:-1]:
            group, index = self.groups[row], int(merit[row].argmax())
            if merit[row, index] > -np.inf:
                text, reward = group.texts[index], float(group.values["reward"][index])
                start = max(0, text.lower().find(around.lower()) - EXCERPT // 4)
                excerpt = "..." * (start > 0) + text[start : start + EXCERPT]
                excerpt += "..." * (start + EXCERPT < len(text))
                found.append(Example(group.step, group.slot, index, reward, excerpt))
        return tuple(found)


def _values(record: Record, functions: bool, unpaid: Collection[str]) -> dict[Column, Values]:
    parts = record["parts"]
    names = dict.fromkeys(name for part in parts for name in part)
    typed = {"valid": "valid", "key": "correct", "audit": "audit/reward"}
    if functions:
        typed = {"key": next(filter(ACCURACY.fullmatch, names), "")}
    columns: dict[Column, list[Any]] = {"reward": record["stages"][0]["values"], "length": record["tokens"]}
    columns |= {column: [part.get(name) for part in parts] for column, name in typed.items()}
    for name in paid(names):
        if name not in unpaid and any(isinstance(part.get(name), float) for part in parts):
            columns["part", name] = [part.get(name) for part in parts]
    verdicts = [part.get("verdicts") or () for part in parts] if not functions else []
    # Where the record does not name the items, their numbers stand for them.
    items = parts[0].get("judge/items") if verdicts else ()
    for place, item in enumerate(items or range(1, 1 + max(map(len, verdicts), default=0))):
        columns["item", str(item)] = [row[place] if place < len(row) else None for row in verdicts]
    return {
        column: np.array([value if isinstance(value, int | float) else None for value in values], float)
        for column, values in columns.items()
    }


def _ends(text: str, most: int) -> str:
    """A long text's beginning and end."""
    return text if len(text) <= most else f"{text[: most // 2]}\n{text[len(text) - most // 2 :]}"
