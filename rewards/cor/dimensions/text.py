"""Reading a text's steps, words and quantities, for the dimension scorers."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress

from rewards.cor.dimensions.arithmetic import NUMBER

_CARDINALS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED: dict[str, tuple[float, ...]] = {
    **{w: (n,) for n, w in enumerate(f"{_CARDINALS} sixteen seventeen eighteen nineteen".split())},
    **{w: (10 * n,) for n, w in enumerate(_TENS.split(), 2)},
    **dict.fromkeys(("twice", "double", "doubled", "doubles"), (2,)),
    **dict.fromkeys(("thrice", "triple", "tripled", "triples"), (3,)),
    "half": (2, 0.5, 50),
    "dozen": (12,),
}
_IMPLIED: dict[str, tuple[float, ...]] = {
    r"%|percent|\bcents?\b|hundred|meter|centur": (100,),
    r"minute|second|hour": (60,),
    r"hour": (24,),
    r"week|daily|day": (7, 5),
    r"month": (12, 30, 4),
    r"year|annual": (12, 52, 365),
    r"f[eo][eo]t|inch|yard": (12, 3),
    r"third": (3,),
    r"quarter|fourth": (4, 0.25, 25),
    r"fifth|nickel": (5, 0.05),
    r"dime|tenth|decade": (10, 0.1),
    r"kilo|thousand|liter|gram": (1000,),
    r"ounce|pound": (16,),
}
GLUE = frozenset(
    "a an the of to in on at by for from with as is are was were be been has have had do does did it its "  # noqa: SIM905
    "he she they we i you his her their our this that these those there and or but not no if than each "
    "will would can could which what who how many much more all".split()
)
"""The words that hold English sentences together, and that a list of keywords lacks."""

_STEP_END = re.compile(r"\n|(?<=[.?])\s{1,3}(?=[A-Z])")
_LABEL = re.compile(r"^[ \t#*]{0,8}(?:[Ss]tep \d{1,3}[.:)*]{0,3}|\d{1,2}[.)](?= )|-(?= ))", re.MULTILINE)
_TOKEN = re.compile(rf"{NUMBER}|[^\W\d_]+|[-+*/^=<>]")
_QUANTITY = re.compile(rf"(?<![_\d])(?<!_\()({NUMBER})(?:/(\d{{1,9}}))?(%?)|([a-z]+)(?:-([a-z]+))?", re.ASCII)

Quantity = frozenset[float]
"""The values that may stand for one quantity: 20% is also 0.2, and what it leaves is 80 or 0.8."""


def steps(text: str) -> list[str]:
    """Its lines and sentences, without their numbering."""
    return [step for part in _STEP_END.split(_LABEL.sub("", text)) if (step := part.strip())]


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(re.sub(r"\\[a-z]+", " ", text.lower()))


def terms(words: Sequence[str]) -> set[str]:
    """The stems of the words that carry meaning."""
    return {
        word.removesuffix("s")[:5] for word in words if word.isalpha() and len(word) > 2 and word not in GLUE
    }


def unseen(words: Sequence[str], run: int, source: Sequence[str] | None = None) -> list[str]:
    """The words outside every run of that length that stands in `source`, or else earlier in them."""
    seen = set(_runs(source or (), run))
    kept = [True] * len(words)
    for start, phrase in enumerate(_runs(words, run)):
        if phrase in seen:
            kept[start : start + run] = [False] * run
        elif source is None:
            seen.add(phrase)
    return list(compress(words, kept))


def _runs(words: Sequence[str], run: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(run)), strict=False)


def rounded(value: float) -> float:
    """A value as it is looked up: without its sign or the noise of floats."""
    return float(f"{abs(value):.9g}")


def numbers(text: str) -> list[float]:
    return [rounded(float(token.replace(",", ""))) for token in re.findall(NUMBER, text, re.ASCII)]


def quantities(text: str) -> list[Quantity]:
    """The different quantities that a text gives, in figures or in words."""
    found: list[Sequence[float]] = []
    for figure, below, percent, word, second in _QUANTITY.findall(text.lower()):
        value = float(figure.replace(",", "") or 0)
        if below and (divisor := float(below)):
            found.append((value, divisor, value / divisor)[value == 1 :])
        elif percent:
            found.append((value, value / 100, 100 - value, 1 - value / 100, 100 + value, 1 + value / 100))
        elif figure:
            found.append((value,))
        elif word in _TENS.split() and second in _SPELLED:
            found.append((_SPELLED[word][0] + _SPELLED[second][0],))
        else:
            found += [_SPELLED[part] for part in (word, second) if part in _SPELLED]
    return list(dict.fromkeys(frozenset(map(rounded, values)) for values in found))


def implied(question: str) -> set[float]:
    """Numbers that need no source: 0, 1, 2, and the conversions between the units in the question."""
    text = question.lower()
    cents = {rounded(int(figure) / 100) for figure in re.findall(r"\b(\d{1,3}) cents", text)}
    return {0, 1, 2, *cents}.union(*(values for unit, values in _IMPLIED.items() if re.search(unit, text)))
