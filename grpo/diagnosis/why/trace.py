"""One group through every stage, from its texts to its ratio and KL, with a column a completion."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.cells import cell_len, set_cell_size

from grpo.config import Config
from grpo.diagnosis import conversation
from grpo.diagnosis.diagnose import NEAR
from grpo.diagnosis.sums import Weights, by_name, sum_of
from grpo.diagnosis.terminal import WIDTH, paragraph, safe
from grpo.diagnosis.why.text import clip, figure, heading, right_to_left, shown
from grpo.diagnosis.wording import counted
from grpo.run.record import Record
from grpo.runtime.display import say
from grpo.runtime.output import Cell, Table
from grpo.shaping import threshold_of

CHARACTERS = 360
"""A longer text is shown by its two ends."""
CELL, LABEL, LONGEST_LABEL = 10, 22, 38
FIRST_TERMS = ("ratio", "kl", "entropy", "logp", "ref_logp")

Row = list[Cell]
"""A label, then a cell for each completion or one cell for the whole group. A label alone is a heading."""
LOGGED = "Logged, and not in the reward's sum"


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


def stages(record: Record, config: Config, recorded: Record | None, weights: Weights) -> list[Row]:
    total = sum_of(record, weights)
    rows: list[Row] = [["tokens", *record["tokens"]], ["finish", *record["finish_reasons"]]]
    rows += ([name, *values] for name, values in conversation.rows(record))
    rows += _named("part", total.paid)
    rows += ([f"paid {name}", *_numbers(values)] for name, values in total.terms.items())
    rows += _shaping(record, config)
    if recorded:  # Ratio and KL came from training on the recorded advantages.
        rows.append(["recorded advantage", *_numbers(recorded["advantages"]["values"])])
    else:
        if record["fate"] != "used":
            rows.append(["fate", f"{record['fate']} by --zero-std {config.zero_std}"])
        means = by_name(record["passes"])
        means = {name: means[name] for name in FIRST_TERMS if name in means} | means
        rows += _named("token", means) if means else [["ratio, kl", "none: the group got no pass"]]
    return [*rows, [LOGGED], *_named("part", total.logged)] if total.logged else rows


def _shaping(record: Record, config: Config) -> list[Row]:
    """From the raw reward to the advantage."""
    task, group = record["task"], record["advantages"]
    values = {stage["name"]: stage["values"] for stage in record["stages"]}
    rows: list[Row] = [["raw reward", *_numbers(values["raw"])]]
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
    if config.advantage != "grpo":  # Then the advantages do not follow from the mean and the std.
        rows.append(["estimator", config.advantage])
    return [*rows, ["advantage", *_numbers(group["values"])]]


def _normaliser(state: Mapping[str, Any] | None, config: Config) -> str:
    if not state:
        return "none"
    if not state["steps"]:
        return f"{state['kind']}, with no state yet: rewards pass unchanged"
    held = ", ".join(f"{n} {state[n]:.4g}" for n in ("mean", "variance", "low", "high") if n in state)
    line = f"(x {'+' if state['centre'] < 0 else '-'} {abs(state['centre']):.4g}) / {state['divisor']:.4g}"
    basis = f"{state['kind']} of {counted(state['steps'], 'step')}"
    return f"{line}; {basis}: {held}, floor {config.normaliser_floor:g}"


def _named(prefix: str, rows: Mapping[str, Sequence[Any]]) -> Iterator[Row]:
    for name, values in rows.items():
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
    texts = [_as_text(episode) for episode in record.get("episodes", ())] or record["texts"]
    filled: list[Row] = [["text", *texts], *(row for row in rows if len(row) > 1)]
    whole = [[row[0], *row[1:] * size] if len(row) == 2 else row for row in filled]
    logged = [str(row[0]) for row in rows[rows.index([LOGGED]) + 1 :]] if [LOGGED] in rows else []
    notes = [f"{LOGGED}: {', '.join(logged)}."] if logged else []
    return Table(title(record), ["stage", *map(str, range(1, size + 1))], whole, notes)


def _as_text(episode: conversation.Episode) -> str:
    """For a cell of a file."""
    said = (f"[{', '.join([one.speaker, *one.facts])}] {one.text}" for one in conversation.messages(episode))
    return " ".join([*said, f"[{conversation.ending(episode)}]"])


def title(record: Record) -> str:
    draw = f", draw {record['attempt'] + 1}" if record.get("attempt") else ""
    return f"Step {record['step']} slot {record['slot']}{draw}: {record['id']} ({kind(record)})"


def show_texts(record: Record) -> None:
    heading(title(record))
    if finding := record.get("cause"):
        paragraph(f"Dead, {finding['cause']}: {finding['evidence']}", "  ")
        paragraph(finding["advice"], "  -> ")
        say("")
    for role, text in conversation.prompt(record):
        _quote(text, f"  {clip(role or 'prompt', 9):<10}", "dim")
    if record.get("tools"):
        paragraph(", ".join(record["tools"]), f"  {'tools':<10}", "dim")
    completions = record.get("episodes") or record["texts"]
    for index, completion in enumerate(completions):
        number = f"  {index + 1:<10}"
        if "episodes" in record:
            say("")
        if (first := completions.index(completion)) < index:
            paragraph(f"(the same as {first + 1})", number)
        elif isinstance(completion, str):
            _quote(completion, number)
        else:
            paragraph(conversation.ending(completion), number, "bold")
            _show_episode(completion)


def _show_episode(episode: Mapping[str, Any]) -> None:
    for message in conversation.messages(episode):
        style = "" if message.sampled else "dim"
        _quote(message.text, f"    {clip(message.speaker, 11):<12}", style)
        if message.facts:
            paragraph(f"({', '.join(message.facts)})", " " * 16, "dim")


def _quote(text: str, first: str, style: str = "") -> None:
    """A user's text, or its two ends."""
    if (left_out := len(text) - CHARACTERS) >= 40:
        text = f"{text[: CHARACTERS // 2]} [... {left_out:,} characters ...] {text[-CHARACTERS // 2 :]}"
    paragraph(text if text.strip() else f"(blank: {text!r})", first, style, quoted=True)


def show(record: Record, rows: Sequence[Row]) -> None:
    """Wide cells stand under each other, and completions that do not fit go on in another block.

    Right-to-left text is the last thing on its line, so that no terminal can reorder a figure.
    """
    show_texts(record)
    size = len(record["texts"])
    numbered: Row = ["", *map(str, range(1, size + 1))]
    lines = [
        (clip(str(label), LONGEST_LABEL - 2), [safe(shown(cell)) for cell in cells])
        for label, *cells in (numbered, *rows)
    ]
    left = max(LABEL, *(cell_len(name) + 2 for name, cells in lines if cells))
    room, indent = WIDTH - left - 2, " " * (left + 2)
    most = max(CELL, room // size - 2)
    widths = [
        max(map(cell_len, cells)) if len(cells) > 1 and not right_to_left("".join(cells)) else WIDTH
        for _, cells in lines
    ]
    width = max(own for own in widths if own <= most) + 2
    for block, indices in groupby(range(size), lambda index: index // (room // width)):
        columns = list(indices)
        say("")
        for (name, cells), own in zip(lines, widths, strict=True):
            if block and len(cells) == 1:
                continue
            label = f"  {set_cell_size(name, left)}"
            if not cells:
                say(f"\n  {name}:")
                continue
            if right_to_left(name):
                say(label.rstrip())
                label = indent
            if own <= most:
                say((label + "".join(set_cell_size(cells[column], width) for column in columns)).rstrip())
            elif len(cells) > 1:
                for column in columns:
                    start = label if column == columns[0] else indent
                    _quote(cells[column], f"{start}{column + 1}: ")
            else:
                _quote(cells[0], label)
