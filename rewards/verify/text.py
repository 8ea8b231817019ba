"""One spelling for a maths answer, and the comparisons that need no algebra."""

import re
from fractions import Fraction

LONGEST = 1000
"""Characters in an answer that is still worked on."""
SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
FUNCTIONS = "pi|sqrt|sin|cos|tan|cot|sec|csc|log|ln"

_SYMBOLS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00d7": r"\times ", "\u00b7": r"\cdot ", "\u00f7": "/", "π": r"\pi "}
    | {"√": r"\sqrt", "∞": r"\infty ", "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "\u222a": r"\cup "}
    | {"²": "^2", "³": "^3", "½": r"\frac12", "¼": r"\frac14", "¾": r"\frac34", "°": "", "£": "", "€": ""}
)
_WRAPPER = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|boxed|fbox)\s*\{([^{}]*)\}")
_DECORATION = re.compile(r"(\\\\)|\\?\$|\\[][()!]|`|\*\*|__|\\(?:left|right|displaystyle)(?![a-zA-Z])")
_SPACE = re.compile(r"(\\\\)|\\[,;: ]|\\q?quad|~")
_UNIT = re.compile(
    r"(?:(?<=[\d})])|(?<=\\pi))\s*"
    r"(?:(?:(?:\\[,;: ]|~)\s*)?\\(?:text|textrm|mathrm|mbox)\s*\{(?P<wrapped>[a-zA-Z ./]+)\}"
    r"| (?P<bare>(?:[a-zA-Z]{4,}|[ckm]m|[km]g|ml|ft|oz|in|mph|lbs?|hrs?|min|day|per)\b[a-zA-Z ./]*))"
    r"(?:\^\{?[23]\}?)?\s*(?=$|[,)])"
)
_NO_UNIT = re.compile(
    rf"\b(?:or|and|not|than|plus|minus|[ap]\.?m|[ei]|percent|factorial|half|(?:third|fourth|fifth)s?"
    rf"|{FUNCTIONS}|{'|'.join(SCALES)})\b|^\s*(?:squared|cubed)\s*$",
    re.IGNORECASE,
)
_GROUPED = r"[1-9]\d{0,2}(?:[, ]\d{3})+(?:\.\d+)?"
_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\[dtc]frac", r"\\frac"),
        (rf"(?<![\\a-zA-Z])({FUNCTIONS})(?![a-zA-Z])", r"\\\1"),
        (r"\\sqrt ?(?:(\d+|[a-zA-Z])|\(([^()]*)\))", r"\\sqrt{\1\2}"),
        (r"\\frac ?(\w|\\pi)", r"\\frac{\1}"),
        (r"(\\frac ?\{(?:[^{}]|\{[^{}]*\})*\}) ?(\w|\\pi)", r"\1{\2}"),
        (r"([_^])(\d) (?=\d)", r"\1{\2}"),
        (r"\\(le|ge)q(?:slant)?", r"\\\1"),
        ("<=", r"\\le "),
        (">=", r"\\ge "),
        (r",? ?\b(?:or|and)\b ?|;", ", "),
        (r" ?(?:\\%|\bpercent\b)", "%"),
        (
            rf"(?:^|(?<=[{{=])|(?<=^-)|(?<== ))({_GROUPED})(?=$|[}}%]| [a-z])",
            lambda m: re.sub("[, ]", "", m[1]),
        ),
        (r"(?<![\w.^_])(\d+)(?: ?\\frac ?\{(\d+)\} ?\{(\d+)\}| (\d+)/(\d+))", r"(\1+\\frac{\2\4}{\3\5})"),
        (rf"(?<![\d.])({_DECIMAL}) ({'|'.join(SCALES)})\b[a-z ]*$", lambda m: rf"{m[1]}\cdot{SCALES[m[2]]}"),
        (r"^\(([A-Z])\)$", r"\1"),
        (r"(\\[a-zA-Z]+ (?=[a-zA-Z])|(?<=\d) (?=\d))| ", r"\1"),
    )
]
_NUMBER = re.compile(
    rf"([-+]?)(?:({_DECIMAL}(?:e[-+]?\d{{1,3}})?)|(\d+)/(\d+)|\\frac\{{(-?\d+)\}}\{{(\d+)\}})"
)
_QUALIFIED = re.compile(r"(.+?)(%)|(\d[\dA-F]*)_\{?(\d+)\}?|(\d\d?(?::\d\d)?)([apAP])\.?[mM]")


def undecorated(text: str) -> str:
    """Without bold, dollars, text wrappers and extra space."""
    for _ in range(3):
        text = _WRAPPER.sub(r" \1 ", text)
    return " ".join(_SPACE.sub(r"\1 ", _DECORATION.sub(r"\1", text)).split()).strip("*_ ")


def tidy(answer: str) -> str:
    """Also without units, degree signs and thousands separators, and with LaTeX's shorthands spelled out."""
    text = " ".join(answer.translate(_SYMBOLS).split())
    text = re.sub(r"(?<=[\w)])\*\*(?=[\d(])", "^", text)
    text = re.sub(r"(?<=\d)(?:,\\! ?|\{,\}|\\,)(?=\d{3}(?!\d))", "", text)
    text = re.sub(r"\^ ?(?:\\circ|\{\\circ\})|\\degree", "", text)
    text = _DECORATION.sub(r"\1", text).rstrip(". ")
    text = _UNIT.sub(lambda unit: unit[0] if _NO_UNIT.search(unit["wrapped"] or unit["bare"]) else "", text)
    text = undecorated(text).rstrip(".,; ")
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def readings(answer: str, gold: str) -> list[tuple[str, str]]:
    """The pairs of which one must be equal. One side may omit a percent sign, a base, or a.m. and p.m."""
    (answer, its_mark), (gold, gold_mark) = _qualified(answer), _qualified(gold)
    if its_mark and gold_mark:
        return [(answer, gold)] if its_mark == gold_mark else []
    if "%" not in (its_mark, gold_mark):
        return [(answer, gold)]
    return [(answer, gold), (_hundredth(answer), gold) if its_mark else (answer, _hundredth(gold))]


def plainly_equal(answer: str, gold: str) -> bool | None:
    """The verdict on two tidied answers, or None where it takes algebra."""
    if answer == gold or (len(gold) > 1 and gold.isalpha() and answer.casefold() == gold.casefold()):
        return True
    one, other = _number(answer), _number(gold)
    return None if one is None or other is None else one == other


def _qualified(text: str) -> tuple[str, str]:
    if match := _QUALIFIED.fullmatch(text):
        body, mark = filter(None, match.groups())
        return body, mark.lower()
    return text, ""


def _hundredth(text: str) -> str:
    number = _number(text)
    return rf"\frac{{{text}}}{{100}}" if number is None else str(number / 100)


def _number(text: str) -> Fraction | None:
    if not (match := _NUMBER.fullmatch(text)):
        return None
    top, *bottom = (Fraction(part) for part in match.groups()[1:] if part)
    if bottom == [0]:
        return None
    return (-top if match[1] == "-" else top) / (bottom[0] if bottom else 1)
