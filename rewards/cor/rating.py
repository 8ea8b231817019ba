"""The tags in which a policy rates its own reasoning: `[Self-Rating: Consistency=8/10, ...]`."""

import re
from collections.abc import Mapping
from statistics import fmean

DIMENSIONS = ("consistency", "completeness", "accuracy", "clarity")
TOP_RATING = 10

_TAG = re.compile(r"\[[ *]{0,3}self[-_ ]?rating[ *]{0,3}:([^\[\]]{0,300})\]", re.IGNORECASE)
# What follows the value must end it, so that 8/100, 8,5 and 1e3 are not read as 8, 8 and 1.
_RATING = re.compile(
    rf"\b({'|'.join(DIMENSIONS)})[ *]{{0,3}}[=:][ *]{{0,3}}(\d{{1,2}}(?:\.\d{{1,6}})?)(?: ?/ ?10)?"
    r"(?![\w%]| ?/|[.,-]\d)",
    re.IGNORECASE | re.ASCII,
)


def parse_ratings(text: str) -> dict[str, float]:
    """Each rated dimension's mean over all tags, 0..10. A value outside that range is no rating."""
    given: dict[str, list[float]] = {name: [] for name in DIMENSIONS}
    for body in _TAG.findall(text):
        for name, value in _RATING.findall(body):
            if float(value) <= TOP_RATING:
                given[name.lower()].append(float(value))
    return {name: fmean(values) for name, values in given.items() if values}


def without_tags(text: str) -> str:
    return _TAG.sub("", text)


def tag(ratings: Mapping[str, int]) -> str:
    rated = (f"{name.capitalize()}={ratings[name]}/{TOP_RATING}" for name in DIMENSIONS if name in ratings)
    return f"[Self-Rating: {', '.join(rated)}]"
