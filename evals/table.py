"""From graded questions to the table: each row's means, and its paired difference from the run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import pstdev
from typing import Any

from evals.config import BASELINES
from evals.rubrics import Graded, Question
from evals.stats import estimate
from grpo.display import say, show_table
from rewards.alignment import info_value, spearman

RUN = "run"
MEASURES = ("alignment", "difference", "discrimination", "validity", "info_value")


def measure(graded: Graded, gold: Sequence[float]) -> dict[str, float]:
    """An invalid rubric separates nothing, so it counts as 0 in every measure."""
    scores = graded.scores or [0.0] * len(gold)
    alignment = {"alignment": spearman(scores, gold)}
    if graded.rubric is None:
        return alignment
    return alignment | {
        "discrimination": pstdev(scores),
        "validity": graded.valid,
        "info_value": info_value(scores),
    }


def summarise(questions: Sequence[Question]) -> dict[str, Any]:
    """One data set's table. A question that any row left unscored is left out of every row."""
    complete = [q for q in questions if not any(graded.unscored for graded in q.rows.values())]
    own = [measure(q.rows[RUN], q.gold) for q in complete]
    rows = {}
    for row in (name for name in (RUN, *BASELINES) if questions and name in questions[0].rows):
        values = own
        if row != RUN:
            values = [measure(q.rows[row], q.gold) for q in complete]
            for value, ours in zip(values, own, strict=True):
                value["difference"] = ours["alignment"] - value["alignment"]
        estimates = {name: estimate([v[name] for v in values if name in v]) for name in MEASURES}
        rows[row] = {name: found and asdict(found) for name, found in estimates.items()} | {
            "unscored": sum(q.rows[row].unscored for q in questions),
            "cut_off": sum(q.rows[row].cut_off for q in questions),
        }
    return {"questions": len(complete), "rows": rows}


def show(name: str, summary: Mapping[str, Any]) -> None:
    left_out = ", ".join(f"{count} {why}" for why, count in summary["left_out"].items())
    say(f"\n{name}: {summary['questions']} questions" + (f" (left out: {left_out})" if left_out else ""))
    if not summary["rows"]:
        return
    labels = {RUN: "this run", **BASELINES}
    # Two tables, so that each fits a terminal of 80 columns.
    for header, keys in (
        (("alignment", "run minus row", "unscored", "cut off"), (*MEASURES[:2], "unscored", "cut_off")),
        (MEASURES[2:], MEASURES[2:]),
    ):
        rows = [
            [labels[row], *(_cell(values[key]) for key in keys)] for row, values in summary["rows"].items()
        ]
        show_table(["", *header], [row for row in rows if set(row[1:]) != {"-"}])


def _cell(value: Mapping[str, float | None] | int | None) -> str:
    if value is None or isinstance(value, int):
        return "-" if value is None else str(value)
    mean, low, high = (None if x is None else f"{round(x, 2) + 0:.2f}" for x in value.values())
    return f"{mean} [{low}, {high}]" if low else str(mean)
