"""Result tables, in the terminal and as JSON, CSV, Markdown or LaTeX. A cell's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from grpo.run.folder import writable, write_whole
from grpo.runtime.display import say, show_table
from grpo.types import RunError


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float | None
    """The ends of the 95% interval; None for a single value, which has none."""
    high: float | None


class PValue(float):
    """Printed so that a small one does not read as 0."""


Cell = str | int | float | Estimate | None


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    """Each begins with its label."""
    notes: Sequence[str] = ()


def show(tables: Sequence[Table]) -> None:
    for table in tables:
        say(f"\n{table.title}")
        if table.rows:
            show_table(table.header, [list(map(text_of, row)) for row in table.rows])
        for note in table.notes:
            say(note)


def check(path: str | Path) -> Path:
    """Refuse a file that could not be written, before anything is paid for."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".json", *_WRITERS):
        raise RunError(f"--output is {path}: name a .json, .csv, .md or .tex file.")
    return writable(path)


def save(path: str | Path, tables: Sequence[Table], results: Mapping[str, Any]) -> None:
    """JSON gets the whole results, and the other formats the tables."""
    path = check(path)
    writer = _WRITERS.get(path.suffix.lower())
    write_whole(path, writer(tables) if writer else json.dumps(results, ensure_ascii=False, indent=1))


def text_of(cell: Cell) -> str:
    if isinstance(cell, Estimate):
        mean, low, high = (None if x is None else f"{round(x, 2) + 0:.2f}" for x in astuple(cell))
        return f"{mean} [{low}, {high}]" if low else str(mean)
    if isinstance(cell, PValue) and cell < 0.001:
        return "<0.001"
    if isinstance(cell, float):
        return f"{round(cell, 3) + 0:.3f}"
    return "-" if cell is None else str(cell)


def _csv(tables: Sequence[Table]) -> str:
    """A line for each cell, at full precision, so that tables of any shape share one file."""

    def inert(value: object) -> object:  # A spreadsheet would run it as a formula.
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[-=+@]", value) else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["table", "row", "column", "value", "low", "high"])
    for table in tables:
        for label, *cells in table.rows:
            for column, cell in zip(table.header[1:], cells, strict=True):
                values = astuple(cell) if isinstance(cell, Estimate) else (cell, None, None)
                if cell is not None:
                    writer.writerow(map(inert, (table.title, label, column, *values)))
    return text.getvalue()


def _markdown(tables: Sequence[Table]) -> str:
    def plain(cell: Cell) -> str:
        text = " ".join(text_of(cell).split())
        return text if isinstance(cell, Estimate) else re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)

    blocks = []
    for table in tables:
        header, *rows = (f"| {' | '.join(map(plain, row))} |" for row in (table.header, *table.rows))
        grid = "\n".join([header, "|---" + "|--:" * (len(table.header) - 1) + "|", *rows])
        blocks += [f"### {plain(table.title)}", *([grid] if rows else []), *map(plain, table.notes)]
    return "\n\n".join(blocks) + "\n"


_LATEX = {mark: f"\\{mark}" for mark in "#$%&_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def _latex(tables: Sequence[Table]) -> str:
    def plain(cell: Cell) -> str:
        text = " ".join(text_of(cell).split())
        if isinstance(cell, Estimate):
            return f"${text}$"
        return text.translate(str.maketrans(_LATEX))

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        header, *rows = (" & ".join(map(plain, row)) + r" \\" for row in (table.header, *table.rows))
        caption = plain(" ".join([f"{table.title}.", *table.notes]))
        lines += [r"\begin{table}[ht]", r"\centering\small", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", header, r"\midrule"]
        lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


_WRITERS = {".csv": _csv, ".md": _markdown, ".tex": _latex}
