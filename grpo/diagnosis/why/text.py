"""The headings, tables and figures that `why` prints."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len, set_cell_size

from grpo.diagnosis.terminal import MARK, paragraph, safe
from grpo.runtime import display
from grpo.runtime.output import Cell, Table, text_of

LABEL = 28


class Figure(float):
    """A number with its wording for the terminal. Files get the number."""

    shown: str


def figure(value: float | None, shown: str) -> Figure | None:
    if value is None:
        return None
    number = Figure(value)
    number.shown = shown
    return number


def right_to_left(text: str) -> bool:
    """Whether a terminal that lays out Arabic or Hebrew would reorder figures that follow this text."""
    return any(unicodedata.bidirectional(character) in ("R", "AL", "AN") for character in text)


def clip(text: str, width: int) -> str:
    text = safe(text)
    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."


def shown(cell: Cell) -> str:
    if isinstance(cell, Figure):
        return cell.shown
    return f"{cell:,}" if isinstance(cell, int) else text_of(cell)


def heading(text: str) -> None:
    display.say("")
    paragraph(text, style="bold")


def grid(rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """Columns at their natural width. The first `left` of them hold words, and the others numbers."""
    cells = [[clip(cell, LABEL) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in ([cell + MARK * right_to_left(cell) for cell in row] for row in cells):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [c + gap if i < left else gap + c for i, (c, gap) in enumerate(zip(row, gaps, strict=True))]
        display.say(("  " + "  ".join(padded)).rstrip())


def show(table: Table, left: int = 1) -> None:
    heading(table.title)
    if table.rows:
        grid([table.header, *([shown(cell) for cell in row] for row in table.rows)], left)
    for note in table.notes:
        paragraph(note, "  ")


def made_safe(table: Table) -> Table:
    """For a file, which may well be printed."""
    rows = [[safe(cell) if isinstance(cell, str) else cell for cell in row] for row in table.rows]
    return replace(table, title=safe(table.title), rows=rows, notes=list(map(safe, table.notes)))
