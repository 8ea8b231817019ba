"""A rubric: lines of `Points: <number>, Item: <text>`, and the score that verdicts earn under it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

_MARKS = r"[*_` \t]{0,8}"
_NUMBER = r"[-+\u2212\u2013]? ?(?:\d{1,9}(?:\.\d{0,20}|,\d{1,2})?|\.\d{1,20})(?:/[1-9]\d{0,8})?"
_REMARK = r"(?: ?(?:points?|pts?|\([^()\n]{1,30}\)))?"
_HEAD = re.compile(
    rf"(?<![a-z])points?{_MARKS}:{_MARKS}[\[(<]?({_NUMBER})[\])>]?{_REMARK}{_MARKS}[,;|-]?\s{{0,8}}"
    rf"{_MARKS}item{_MARKS}:",
    re.IGNORECASE,
)
_MARKER = r"[ \t>#*_`+\u2022-]{0,40}(?:\(?(?:\d{1,9}|[a-z]|[ivx]{2,4})[.):][ \t*_`]{0,8})?"
_LIST_MARKER = re.compile(_MARKER, re.IGNORECASE)
_NO_ITEM = re.compile(rf"\n{_MARKER}(?:points?|total(?: points| score)?){_MARKS}:", re.IGNORECASE)
"""A total, or the start of an item that is malformed. Neither is part of the item above."""
_DIVIDER = re.compile(r"\s*(?:#{1,6} .*|[-=*_]{3,}|\*\*[^*]+\*\*:?|)\s*")
"""A heading, a rule or a blank line."""
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)|```[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class Item:
    points: float
    text: str


@dataclass(frozen=True)
class Rubric:
    items: tuple[Item, ...]

    @property
    def total(self) -> float:
        """The sum of the positive points."""
        return math.fsum(item.points for item in self.items if item.points > 0)

    @property
    def texts(self) -> list[str]:
        return [item.text for item in self.items]

    @property
    def valid(self) -> bool:
        return self.total > 0

    def score(self, verdicts: Sequence[bool]) -> float:
        """Points of the met items, negative ones included, over the positive points. Not clipped."""
        if len(verdicts) != len(self.items):
            raise ValueError(f"{len(verdicts)} verdicts were given for {len(self.items)} items")
        if any(verdict not in (True, False) for verdict in verdicts):
            raise ValueError(f"every verdict must be True or False, not {list(verdicts)}")
        if not self.valid:
            raise ValueError("a rubric without positive points gives no score")
        met = (item.points for item, verdict in zip(self.items, verdicts, strict=True) if verdict)
        return math.fsum(met) / self.total

    def __str__(self) -> str:
        return "\n".join(f"Points: {item.points:g}, Item: {item.text}" for item in self.items)


def parse_rubric(text: str) -> Rubric:
    """Read a rubric, or raise ValueError if the text has no item.

    An item runs to the next one, or to the end of the code fence that holds it. List markers, bold,
    letter case, headings between items, a total, a preamble and a reasoning block make no
    difference. An item whose points cannot be read is left out.
    """
    preamble, *pieces = _HEAD.split(after_reasoning(text.replace("\r\n", "\n")))
    fenced = len(_FENCE.findall(preamble)) % 2 == 1
    items = []
    for index, (points, body) in enumerate(zip(pieces[::2], pieces[1::2], strict=True), 1):
        fences = list(_FENCE.finditer(body))
        if fenced and fences:
            body = body[: fences[0].start()]
        elif len(fences) % 2:
            body = body[: fences[-1].start()]
        elif index < len(pieces) // 2:
            above, newline, last = body.rpartition("\n")
            if newline and _LIST_MARKER.fullmatch(last):  # It belongs to the next item.
                body = above
        fenced ^= len(fences) % 2 == 1
        if wording := _undecorated(_own_lines(body)):
            items.append(Item(_value(points), wording))
    if not items:
        raise ValueError("the text has no line of the form `Points: <number>, Item: <text>`")
    return Rubric(tuple(items))


def after_reasoning(text: str) -> str:
    """What follows the reasoning block. Reasoning that never ends leaves nothing."""
    return text.rpartition("</think>")[2].partition("<think>")[0]


def _own_lines(body: str) -> str:
    lines = _NO_ITEM.split(body)[0].strip("\n").split("\n")
    first = next((number for number, line in enumerate(lines) if line.strip("*_` \t")), 0)
    while len(lines) > first + 1 and _DIVIDER.fullmatch(lines[-1]):
        lines.pop()
    return "\n".join(lines)


def _value(number: str) -> float:
    top, _, bottom = re.sub("[\u2212\u2013]", "-", number).replace(" ", "").replace(",", ".").partition("/")
    return float(top) / float(bottom or 1)


def _undecorated(body: str) -> str:
    """The text without the emphasis that closes `**Item:**` or a whole bold line."""
    body = re.sub(r"^[*_`]+(?=\s|$)", "", body).strip()
    for mark in ("**", "__", "`"):
        if body.count(mark) % 2:
            body = body.removesuffix(mark) if body.endswith(mark) else body.removeprefix(mark)
        elif body.count(mark) == 2 and body.startswith(mark) and body.endswith(mark):
            body = body[len(mark) : -len(mark)]
    return body.strip()
