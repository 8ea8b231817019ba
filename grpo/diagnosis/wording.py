"""Numbers, texts and settings as the running job, `why` and the report put them into a sentence."""

from collections.abc import Mapping
from typing import Any


def figure(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(figure, value))}]"
    return f"{value:.3g}" if isinstance(value, float) else repr(value)


def percent(share: float) -> str:
    """Only none reads as 0%, and only all as 100%."""
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def counts_of(counts: Mapping[str, int]) -> str:
    """Such as "3 math, 1 code"."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def quote(text: str, most: int = 80) -> str:
    """On one line, with nothing in it that a terminal would act on."""
    return repr(text[:most]) + "..." * (len(text) > most)


def spelled(value: Any) -> str:
    """A setting's value as it would be typed after its flag."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, "", [], ()):
        return "unset"
    if isinstance(value, list | tuple):
        return " ".join(map(spelled, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
