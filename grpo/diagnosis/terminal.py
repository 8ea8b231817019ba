"""Paragraphs for the terminal: within 100 columns, and with nothing in them that it would act on."""

import re
from collections.abc import Iterable

from rich.cells import cell_len
from rich.text import Text

from grpo.diagnosis.verdict import level
from grpo.runtime import display

WIDTH = 100
MARK = "\N{LEFT-TO-RIGHT MARK}"
"""It has no width, and keeps the figures after an Arabic or Hebrew name in their order."""
_BEFORE_FIGURES = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc](?=[:,)'] | \(?\d)")


def safe(text: str) -> str:
    """Control characters, line ends and lone surrogates are spelled out, as in Python."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def paragraph(text: str, first: str = "", style: str = "", *, quoted: bool = False) -> None:
    """Wrapped, with later lines under the end of `first`. A flag is never broken.

    A `quoted` text is all a user's, and gets no direction marks.
    """
    marked = safe(text) if quoted else _BEFORE_FIGURES.sub(rf"\g<0>{MARK}", safe(text))
    for index, line in enumerate(Text(marked).wrap(display.console, WIDTH - cell_len(first))):
        start = " " * cell_len(first) if index else first
        display.console.print((start + line.plain).rstrip(), style=style, soft_wrap=True)


def show_verdict(rows: Iterable[tuple[str, str]]) -> None:
    """Each row is a word, or none, and a text."""
    for word, text in rows:
        style = {"good": "bold green", "bad": "bold red"}.get(level(word.lower()), "bold" if word else "")
        paragraph(text, f"{word.upper():<11}", style)
