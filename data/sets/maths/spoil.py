"""A worked solution and three spoiled copies of it, as the fixed answers of a maths question.

Two copies reach another result and one is cut short. A result is changed in its last significant
digit, wherever the solution states it. So the right one is as long and as round as those two, and
is not their middle value: only the maths tells them apart.
"""

import math
import random
import re
from collections import Counter
from decimal import Decimal

from data.boxed import boxes
from data.types import Example, fingerprint

NUMBER = r"(?:\d{1,3}(?:(?:,\\! ?|\{,\}|,)\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_QUANTITY = re.compile(
    rf"(?:\\\$)?(-?)({NUMBER})(?:\^\{{?\\circ\}}?|\\%|\s*\\(?:text|mbox)\{{[^{{}}]*\}}\S*)?"
)
_FRACTION = re.compile(r"-?\\[dt]?frac\s*(\{-?\d+\}|\d)\s*(\{\d+\}|\d)")
_WORD = re.compile(r"\\(?:text|textbf|mbox|mathrm)\{\s*\(?([a-zA-Z ]+?)\)?\s*\}|\(?([A-Z]|[a-zA-Z]{3,})\)?")
_OPERATOR = r"[-+*/^_\u00d7\u00f7\u2013]|\\(?:cdot|times|div)"
_OPERAND_BEFORE = re.compile(rf"(?:(?:{_OPERATOR}|\bx)[ $]*|[\w.{{}}\\]|\d[,:])\Z")
_OPERAND_AFTER = re.compile(
    rf" *(?:(?:{_OPERATOR}|x )[ $]*[\d.(\\{{]|[+^_])|(?!th\b)[\w({{}}]|[,.:]\d|\\(?:sqrt|pi|frac)"
)
_CONCLUSION = re.compile(r"(?i:answer)|\\(?:boxed|fbox|framebox)|####|\bA:")
_PLAIN_WORD = re.compile(r"(?<!\S)[a-zA-Z]{2,}\b(?<!pi)(?![({])")
_FAMILIES = (
    "A B C D E",
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "January February March April May June July August September October November December",
    "north east south west",
    "even odd neither",
    "line circle parabola ellipse hyperbola",
    "plane sphere cylinder cone",
    "yes no undetermined",
    "true false undetermined",
)

Span = tuple[int, int]


def maths_example(question: str, solution: str, key: str, notes: Counter[str]) -> list[Example]:
    """The example, or nothing where three distinct spoiled solutions cannot be made."""
    wrong = spoiled(question, solution, key)
    if len(wrong) < 3:
        notes["left out: the solution cannot be spoiled"] += 1
        return []
    answers, gold = (solution, *wrong), (1.0, 0.0, 0.0, 0.0)
    return [Example(fingerprint(question)[:16], question, answers, gold, meta={"key": key})]


def spoiled(question: str, solution: str, key: str) -> list[str]:
    """Up to three, which follow from the arguments alone. The solution must end by stating the key."""
    # Only `random()` is promised to give the same values in every version of Python.
    chance = random.Random(fingerprint(question)).random
    spans = _results(question, solution, key)
    changed = []
    others = _others(key, question)
    for other in sorted(others, key=lambda other: (_stands_out(key, other), chance()))[:3]:
        text = solution
        for start, end in reversed(spans):
            text = text[:start] + _change(solution[start:end], other) + text[end:]
        changed.append(text)

    # Cut before anything is concluded, and after a word: a formula by itself would be an answer.
    working = _CONCLUSION.split(solution[: spans[0][0]])[0]
    ends = [word.end() for word in re.finditer(r"\S+(?=\s)", working)]
    ends = [end for end in ends[2:] if _PLAIN_WORD.search(working, 0, end)]
    cuts = [solution[: ends[int(len(ends) * share)]] for share in (0.6 + 0.3 * chance(), 0.4, 0.2) if ends]
    ordered = dict.fromkeys([*changed[:2], *cuts[:1], *changed[2:], *cuts[1:]])
    return [text for text in ordered if text != solution][:3]


def _results(question: str, solution: str, key: str) -> list[Span]:
    """The boxes' contents, and every other place where the solution gives the key as its result."""
    boxed = [(box.start, box.end) for box in boxes(solution) if box.start < box.end]
    stated = statements(solution, key)
    if statements(question, key):  # It is also a given, so a result only after = or in the last step.
        conclusion = boxed[-1][0] if boxed else solution.rfind("\n")
        step = solution.rfind("\n", 0, conclusion)
        step = max(step, solution.rfind(". ", 0, conclusion)) if boxed else step
        stated = [(a, b) for a, b in stated if a > step or solution[:a].rstrip(" $\\").endswith("=")]
    return sorted(boxed + [(a, b) for a, b in stated if not any(a < d and c < b for c, d in boxed)])


def statements(text: str, key: str) -> list[Span]:
    """Where the text gives the key by itself, and not as a part of a formula."""
    if quantity := _QUANTITY.fullmatch(key):
        numbers = re.finditer(rf"(?:{'-[$]?' if quantity[1] else ''})({NUMBER})", text)
        found = [number for number in numbers if _value(number[1]) == _value(quantity[2])]
    elif word := _WORD.fullmatch(key):
        name = word[1] or word[2]
        found = list(re.finditer(name if len(name) > 1 else rf"(?<=\(){name}(?=\))", text))
    else:
        spellings = [r"\s*".join(map(re.escape, "".join(key.split())))]
        if fraction := _FRACTION.fullmatch(key):
            spellings.append("-" * key.startswith("-") + "/".join(n.strip("{}") for n in fraction.groups()))
        found = list(re.finditer("|".join(spellings), text))
    return [
        match.span()
        for match in found
        if not _OPERAND_BEFORE.search(text, max(0, match.start() - 12), match.start())
        and not _OPERAND_AFTER.match(text, match.end())
    ]


def _others(key: str, question: str) -> list[str]:
    """What may take the place of the key's word, or of the digit that `_place` picks."""
    if word := _WORD.fullmatch(key):
        name = (word[1] or word[2]).lower()
        family = next((f.split() for f in _FAMILIES if name in f.lower().split()), None)
        names = re.findall(r'(?:[a-z,] |")([A-Z][a-z]+)', question)
        return [other for other in dict.fromkeys(family or names) if other.lower() != name]
    digits = "123456789" if _QUANTITY.fullmatch(key) else "23456789"
    return [digit for digit in digits if _change(key, digit) != key]


def _stands_out(key: str, other: str) -> bool:
    """A fraction that is not in lowest terms, or a digit that its base does not have."""
    if fraction := _FRACTION.fullmatch(_change(key, other)):
        return math.gcd(*(int(Decimal(part.strip("{}"))) for part in fraction.groups())) > 1
    base = re.fullmatch(r"\d+_\{?(\d)\}?", key)
    return bool(base and other >= base[1])


def _change(result: str, other: str) -> str:
    if not other.isdigit():
        word = _WORD.fullmatch(result.strip())
        return other.join(result.rsplit(word[1] or word[2], 1)) if word else other
    if (place := _place(result)) is not None:
        return result[:place] + other + result[place + 1 :]
    if r"\infty" in result:
        return result.replace(r"\infty", other, 1)
    start = re.match(r"(?:\\left|\\begin\{\w+\}|\\\{|[-\s(\[])*", result)
    place = start.end() if start else 0
    return result[:place] + other + result[place:]


def _place(result: str) -> int | None:
    """The last significant digit of a plain fraction's denominator, or else of the first number."""
    if fraction := re.fullmatch(rf"\s*(?:{_FRACTION.pattern}|-?\d+/(\d+))\s*", result):
        start, end = fraction.span(fraction.lastindex or 0)
    elif number := re.search(rf"(?<![_\d])(?<!_\{{)(?:(?<=frac)\d|{NUMBER})", result):
        start, end = number.span()
    else:
        return None
    digits = [i for i in range(start, end) if result[i].isdigit()]
    return next((i for i in reversed(digits) if result[i] != "0"), digits[0])


def _value(number: str) -> Decimal:
    return Decimal(re.sub(r"[^\d.]", "", number))
