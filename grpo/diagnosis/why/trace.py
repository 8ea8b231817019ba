"""One group through every stage, from its texts to its ratio and KL, with a column a completion."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.cells import cell_len, set_cell_size

from grpo.config import Config
from grpo.diagnosis.diagnose import NEAR
from grpo.diagnosis.why.text import WIDTH, clip, figure, heading, paragraph, safe, shown
from grpo.diagnosis.wording import counted
from grpo.run.record import Record
from grpo.runtime.display import say
from grpo.runtime.output import Cell, Table
from grpo.shaping import threshold_of

CHARACTERS = 360
"""A longer text is shown by its two ends."""
CELL, LABEL = 10, 22
FIRST_TERMS = ("ratio", "kl", "entropy", "logp", "ref_logp")

Row = list[Cell]
"""A label, then a cell for each completion or one cell for the whole group."""


def outcome(record: Record) -> str:
    return record["cause"]["cause"] if record["cause"] else "live, near" if record["near"] else "live"


def kind(record: Record) -> str:
    return "/".join(filter(None, (record["task"], record["stratum"])))


def step_table(records: Sequence[Record], recorded: Sequence[Record] = ()) -> Table:
    """A row for each group. After a replay, `recorded` holds the same groups as they were."""
    rows: list[Row] = []
    for index, record in enumerate(records):
        slot = f"{record['slot']}" + (f", draw {record['attempt'] + 1}" if record["attempt"] else "")
        was = [outcome(recorded[index])] if recorded else []
        numbers = [_numbers([record["advantages"][name]])[0] for name in ("mean", "std")]
        rows.append([slot, clip(kind(record), 24), *was, outcome(record), *numbers])
    header = ["slot", "task", *(["recorded", "replayed"] if recorded else ["cause"]), "mean", "std"]
    return Table(f"The groups of step {records[0]['step']}", header, rows)


def stages(record: Record, config: Config, recorded: Record | None = None) -> list[Row]:
    task, group = record["task"], record["advantages"]
    values = {stage["name"]: stage["values"] for stage in record["stages"]}
    rows: list[Row] = [["tokens", *record["tokens"]], ["finish", *record["finish_reasons"]]]
    rows += _named("part", record["parts"])
    rows.append(["raw reward", *_numbers(values["raw"])])
    rows.append(["scale", f"x {config.by_task('task_scale')[task]:g}" if "scaled" in values else "none"])
    if "scaled" in values:
        rows.append(["scaled", *_numbers(values["scaled"])])
    rows.append(["normaliser", _normaliser(record["normaliser"], config)])
    if "normalised" in values:
        rows.append(["normalised", *_numbers(values["normalised"])])

    threshold = threshold_of(group["mean"], config)
    std, limit = _numbers([group["std"], threshold])
    relative = f" ({config.zero_std_threshold:g} of the mean)" * config.relative_threshold
    state = "dead" if group["zero_std"] else f"live, within {NEAR} times" if record["near"] else "live"
    rows += [["mean", *_numbers([group["mean"]])], ["std", std]]
    rows.append(["threshold", f"{shown(limit)}{relative}: {state}"])
    if (weight := config.by_task("task_weight").get(task)) is not None:
        rows.append(["task weight", f"x {weight:g}"])
    rows.append(["advantage", *_numbers(group["values"])])
    if recorded:  # Ratio and KL came from training on the recorded advantages.
        return [*rows, ["recorded advantage", *_numbers(recorded["advantages"]["values"])]]
    if record["fate"] != "used":
        rows.append(["fate", f"{record['fate']} by --zero-std {config.zero_std}"])
    passes = [p and dict.fromkeys(t for t in FIRST_TERMS if t in p) | p for p in record["passes"]]
    return [*rows, *(list(_named("token", passes)) or [["ratio, kl", "none: the group got no pass"]])]


def _normaliser(state: Mapping[str, Any] | None, config: Config) -> str:
    if not state:
        return "none"
    if not state["steps"]:
        return f"{state['kind']}, with no state yet: rewards pass unchanged"
    held = ", ".join(f"{n} {state[n]:.4g}" for n in ("mean", "variance", "low", "high") if n in state)
    line = f"(x {'+' if state['centre'] < 0 else '-'} {abs(state['centre']):.4g}) / {state['divisor']:.4g}"
    basis = f"{state['kind']} of {counted(state['steps'], 'step')}"
    return f"{line}; {basis}: {held}, floor {config.normaliser_floor:g}"


def _named(prefix: str, columns: Sequence[Mapping[str, Any] | None]) -> Iterator[Row]:
    for name in dict.fromkeys(name for column in columns for name in column or {}):
        values = [(column or {}).get(name) for column in columns]
        if all(isinstance(value, float | None) for value in values):
            yield [f"{prefix} {name}", *_numbers(values, exact=prefix == "part")]
            continue
        words = list(map(_words, values))
        shared = len(set(words)) == 1 and len(words[0]) > 8
        yield [f"{prefix} {name}", *(words[:1] if shared else words)]


def _words(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(_words(int(item) if isinstance(item, bool) else item) for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def _numbers(values: Sequence[float | None], exact: bool = True) -> list[Cell]:
    """With as many digits as it takes to see different values differ, rounding error aside."""
    known = [value for value in values if value is not None]
    apart = [len({f"{value:.{digits}g}" for value in known}) for digits in range(4, 13)]
    digits = 4 + apart.index(apart[-1]) if exact else 4
    return [figure(value, f"{(value or 0.0) + 0:.{digits}g}") for value in values]


def table(record: Record, rows: Sequence[Row]) -> Table:
    size = len(record["texts"])
    whole = [
        [row[0], *row[1:] * size] if len(row) == 2 else row for row in [["text", *record["texts"]], *rows]
    ]
    return Table(title(record), ["stage", *map(str, range(1, size + 1))], whole)


def title(record: Record) -> str:
    draw = f", draw {record['attempt'] + 1}" if record.get("attempt") else ""
    return f"Step {record['step']} slot {record['slot']}{draw}: {record['id']} ({kind(record)})"


def show_texts(record: Record) -> None:
    heading(title(record))
    if finding := record.get("cause"):
        paragraph(f"Dead, {finding['cause']}: {finding['evidence']}", "  ")
        paragraph(finding["advice"], "  -> ")
        say("")
    prompt = record["prompt"]
    for message in [{"role": "prompt", "content": prompt}] if isinstance(prompt, str) else prompt:
        paragraph(_ends(message["content"]), f"  {clip(message['role'], 9):<10}", "dim")
    for index, text in enumerate(record["texts"]):
        first = record["texts"].index(text)
        paragraph(f"(the same as {first + 1})" if first < index else _ends(text), f"  {index + 1:<10}")


def _ends(text: str) -> str:
    if (left_out := len(text) - CHARACTERS) < 40:
        return text if text.strip() else f"(blank: {text!r})"
    return f"{text[: CHARACTERS // 2]} [... {left_out:,} characters ...] {text[-CHARACTERS // 2 :]}"


def show(record: Record, rows: Sequence[Row]) -> None:
    """Wide cells stand under each other, and completions that do not fit go on in another block."""
    show_texts(record)
    size, room = len(record["texts"]), WIDTH - LABEL - 2
    numbered: Row = ["", *map(str, range(1, size + 1))]
    lines = [
        (clip(str(label), LABEL - 2), [safe(shown(c)) for c in cells]) for label, *cells in (numbered, *rows)
    ]
    most = max(CELL, room // size - 2)
    widths = [max(map(cell_len, cells)) if len(cells) > 1 else room for _, cells in lines]
    width = max(own for own in widths if own <= most) + 2
    for block, indices in groupby(range(size), lambda index: index // (room // width)):
        columns = list(indices)
        say("")
        for (name, cells), own in zip(lines, widths, strict=True):
            label = f"  {set_cell_size(name, LABEL)}"
            if own <= most:
                say((label + "".join(set_cell_size(cells[column], width) for column in columns)).rstrip())
            elif len(cells) > 1:
                for column in columns:
                    start = label if column == columns[0] else " " * (LABEL + 2)
                    paragraph(_ends(cells[column]), f"{start}{column + 1}: ")
            elif not block:
                paragraph(_ends(cells[0]), label)
