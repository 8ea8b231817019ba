"""`why --tokens`: a group's completions, with a line for each token."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from grpo.diagnosis.figures import FIGURES, unrecorded, without_pass
from grpo.diagnosis.terminal import WIDTH, paragraph
from grpo.diagnosis.why.text import clip, heading
from grpo.run import token_record
from grpo.run.history import History
from grpo.run.record import Record
from grpo.runtime.display import say
from grpo.runtime.output import Table

Columns = Mapping[str, Sequence[Any]]

KEY = (
    "Sampler, policy and reference are log-probs. Clip says that the clip removed the token's gradient, "
    "weight is its importance weight, and loss is its share of the step's loss."
)


def show(history: History, record: Record, exact: bool) -> tuple[list[Table], dict[str, Any]]:
    """Print the group's tokens, and return them as tables and as JSON.

    With `exact` the tables hold all figures as numbers, and otherwise what was printed.
    """
    step, slot = record["step"], record["slot"]
    completions = token_record.read(history.run, step, slot).get((slot, record.get("attempt", 0)))
    draw = f", draw {record['attempt'] + 1}" if record.get("attempt") else ""
    title = f"Tokens of step {step} slot {slot}{draw}"
    heading(title)
    if not completions:
        paragraph(reason := unrecorded(history, step, token_record.steps(history.run)), "  ")
        return [Table(title, ["token"], [], [reason])], {"token_figures": None, "no_token_figures": reason}

    paragraph(KEY, "  ", "dim")
    tables = []
    for index, columns in enumerate(completions):
        if "episodes" in record:
            turns = enumerate(record["episodes"][index]["turns"], 1)
            columns = {"turn": [number for number, turn in turns for _ in range(turn["tokens"])]} | columns
        figures = f"advantage {record['advantages']['values'][index]:.4g}, loss {_loss(columns):.4g}"
        notes = [*filter(None, [without_pass(record, index, history.config)])]
        table = replace(_printable(columns), title=f"Completion {index + 1}: {figures}", notes=notes)
        _print(table)
        tables.append(replace(_whole(columns) if exact else table, title=f"{title}, completion {index + 1}"))
    say("")
    whole = next((row.get("loss") for row in history.metrics() if row["step"] == step), None)
    of_step = "" if whole is None else f" With the other groups', they make the step's loss of {whole:.4g}."
    paragraph(f"The group's shares add up to {sum(map(_loss, completions)) + 0:.4g}.{of_step}", "  ")
    return tables, {"token_figures": completions}


def _loss(columns: Columns) -> float:
    return float(sum(filter(None, columns["loss"])))


def _numbered(columns: Mapping[str, Sequence[Any]]) -> Table:
    rows = [[str(place), *row] for place, row in enumerate(zip(*columns.values(), strict=True), 1)]
    return Table("", ["#", *columns], rows)


def _whole(columns: Columns) -> Table:
    clipped = [None if value is None else int(value) for value in columns["clipped"]]
    return _numbered({**columns, "clipped": clipped})


def _printable(columns: Columns) -> Table:
    """Without the figures that no token has. Its text comes last, where its direction reorders nothing."""
    names = [name for name in ("turn", *FIGURES) if any(value is not None for value in columns.get(name, ()))]
    figures = {FIGURES.get(name, name): list(_worded(name, columns[name])) for name in names}
    return _numbered(figures | {"token": list(map(repr, columns["text"]))})


def _worded(name: str, values: Sequence[Any]) -> Iterator[str]:
    spec = {"turn": "d", "kl": ".3g", "loss": ".3g"}.get(name, ".3f")
    for value in values:
        if isinstance(value, bool):
            yield "yes" if value else "no"
        else:
            yield "-" if value is None else format(value + 0, spec)


def _print(table: Table) -> None:
    heading(table.title)
    for note in table.notes:
        paragraph(note, "  ")
    rows = [list(map(str, row)) for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for *figures, text in rows:
        start = "".join(f"  {cell:>{width}}" for cell, width in zip(figures, widths, strict=False))
        lines.append(f"{start}  {clip(text, max(12, WIDTH - len(start) - 2))}")
    say("\n".join(lines))
