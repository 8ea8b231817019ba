"""What evaluation during training leaves in the run's dev/, and which evaluations are due. No torch here.

An evaluation is done once its row is in dev/metrics.jsonl, which is written last.
"""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from grpo.config import Config
from grpo.run.folder import remove_after, write_rows
from grpo.run.history import read_metrics

Row = Mapping[str, Any]

ALIKE = {
    "dev/prompts": "the number of dev prompts",
    "dev/sha256": "the dev prompts or the code that scores them",
    "dev/temperature": "the dev temperature",
    "dev/max_tokens": "the dev token limit",
}
"""Evaluations are comparable only if these fields are equal. Each has its words for messages."""


def rows(run: Path) -> list[dict[str, Any]]:
    return read_metrics(run / "dev" / "metrics.jsonl")


def due(config: Config, run: Path | None, done: int) -> list[int]:
    """The steps whose weights are still to be evaluated when `done` steps are done.

    A run that has no evaluation yet begins with one, also if it is resumed between two.
    """
    if not config.eval_every:
        return []
    held = {row["step"] for row in rows(run) if row["step"] <= done} if run else set()
    wanted = {*range(0, config.steps, config.eval_every), config.steps} | (set() if held else {done})
    return sorted(step for step in wanted - held if done <= step <= config.steps)


def best(evaluations: Sequence[Row], saved: Container[int]) -> list[Row]:
    """The best saved step's row for each evaluation setup, the latest setup last. Ties go to the first."""
    ways: dict[str, list[Row]] = {}
    for row in evaluations:
        way = repr([row.get(name) for name in ALIKE])
        ways[way] = ways.pop(way, []) + ([row] if row["step"] in saved and merit(row) else [])
    return [max(alike, key=merit) for alike in ways.values() if alike]


def merit(row: Row) -> tuple[float, ...]:
    """Higher is better; empty if nothing was measured. A row with over 10% unscored ranks last."""
    if row.get("dev/loss") is not None:
        return True, -row["dev/loss"]
    return () if row.get("dev/reward") is None else (row["dev/unscored_share"] <= 0.1, row["dev/reward"])


def write(run: Path, records: Sequence[Row], row: Row) -> None:
    write_rows(run / "dev" / f"step-{row['step']:06d}.jsonl", records)
    write_rows(run / "dev" / "metrics.jsonl", [*rows(run), row])


def rewind(run: Path, step: int) -> None:
    """Remove the evaluations after `step`: those weights are about to be trained again."""
    if before := rows(run):
        write_rows(run / "dev" / "metrics.jsonl", [row for row in before if row["step"] <= step])
    remove_after(run / "dev", ".jsonl", step)
