"""A line of the paper check, and how its tables are drawn."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from grpo.diagnosis.terminal import safe
from grpo.runtime.display import say
from grpo.runtime.output import Table

MATCH, CHOICE, MISMATCH, UNCHECKED = "match", "our choice", "MISMATCH", "unchecked"
HEADER = ("what", "paper", "ours", "function", "verdict")
WIDTHS = (22, 25, 14, 31, 10)
WIDTH = 110


@dataclass(frozen=True)
class Row:
    kind: str
    """equation, setting, assumption or record."""
    name: str
    paper: str
    ours: str
    function: str
    verdict: str
    detail: str = ""
    """Where a mismatch was first seen."""


def table(title: str, rows: Sequence[Row]) -> Table:
    cells = [[row.name, row.paper, row.ours, row.function, row.verdict] for row in rows]
    return Table(title, HEADER, cells, [f"{row.name}: {row.detail}" for row in rows if row.detail])


def show(title: str, rows: Sequence[Row]) -> None:
    say("")
    wrapped(title)
    _line(HEADER)
    _line(["-" * width for width in WIDTHS])
    for cells in table(title, rows).rows:
        _line(list(map(str, cells)))


def wrapped(text: str) -> None:
    say(textwrap.fill(safe(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False))


def _line(cells: Sequence[str]) -> None:
    columns = [textwrap.wrap(safe(cell), width) for cell, width in zip(cells, WIDTHS, strict=True)]
    for line in zip_longest(*columns, fillvalue=""):
        say("  ".join(cell.ljust(width) for cell, width in zip(line, WIDTHS, strict=True)).rstrip())
