"""The figures and tables of an evaluation by key."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evals import compare
from evals.compare import Answered, Summary, cells, stored
from evals.config import RUN
from evals.kinds.keyed import calibration
from evals.stats import TIE
from evals.stats.shares import difference, share
from grpo.runtime.output import Table

FACTS = {
    "trained_on": "of these questions were in its training, and are counted in its figures",
    "timed_out": "answers were too large to check, and count as wrong",
}
CALIBRATION = {
    "share rated": "share_rated",
    "|rating - r_d|": "rating_error",
    "ECE": "ece",
    "Brier": "brier",
    "Brier of a constant": "brier_constant",
}


def summarise(
    datasets: Mapping[str, Sequence[Answered]], ks: Sequence[int], rating: bool
) -> dict[str, Summary]:
    """All comparisons, over data sets, rows and k, are one family of tests."""
    found: dict[str, Summary] = {}
    pairs: dict[tuple[str, str, int], tuple[list[float], list[float]]] = {}
    for name, questions in datasets.items():
        if rows := {row: _counts(questions, row, rating) for row in compare.rows_of(questions)}:
            found[name] = {"questions": len(questions), "rows": rows}
        for k in ks:
            values = {row: [compare.passes(q.rows[row], k, "correct") for q in questions] for row in rows}
            pairs |= {(name, row, k): (values[RUN], values[row]) for row in rows if row != RUN}
            for row in rows:
                rows[row]["pass_at"][str(k)] = {"value": stored(share(values[row]))}
    for (name, row, k), test in compare.paired(pairs, difference).items():
        gaps = [a - b for a, b in zip(*pairs[name, row, k], strict=True)]
        test |= {"wins": sum(gap > TIE for gap in gaps), "losses": sum(gap < -TIE for gap in gaps)}
        found[name]["rows"][row]["pass_at"][str(k)] |= test
    return found


def _counts(questions: Sequence[Answered], row: str, rating: bool) -> Summary:
    results = compare.results_of(questions, row)
    replies = [result.details for result in results]
    rated = [calibration.Rated(r["correct"], r["ratings"], r["qualities"]) for r in replies]
    return {
        "pass_at": {},
        "replies": len(replies),
        "right": sum(reply["correct"] for reply in replies),
        "cut_off": sum(result.cut_off for result in results),
        "no_answer": sum(reply["answer"] is None for reply in replies),
        "timed_out": sum(reply["timed_out"] for reply in replies),
        "trained_on": sum(row in question.about["trained_on"] for question in questions),
        "calibration": calibration.summarise(rated) if rating else None,
    }


def tables(name: str, summary: Summary, greedy: bool) -> list[Table]:
    own, *others = rows = list(summary["rows"].values())
    measures = {k: "accuracy" if greedy else f"pass@{k}" for k in own["pass_at"]}
    counts = ("right", "replies", "cut_off", "no_answer")
    header = ["model", *(f"{name} %" for name in measures.values()), *(c.replace("_", " ") for c in counts)]
    lines = []
    for row in rows:
        shares = (cells(entry, "value", scale=100)[0] for entry in row["pass_at"].values())
        lines.append([row["label"], *shares, *cells(row, *counts)])
    notes = [f"{row['label']}: {row[key]} {fact}." for row in rows for key, fact in FACTS.items() if row[key]]
    found = [Table(compare.title(name, summary), header, lines, notes)]
    if others:
        header = ["against", "difference, points", "wins", "losses", "p (Holm)"]
        keys = ("difference", "wins", "losses", "p_holm")
        lines = [
            [f"{row['label']}, {measures[k]}", *cells(test, *keys, scale=100)]
            for row in others
            for k, test in row["pass_at"].items()
        ]
        found.append(Table(f"{name}: {own['label']} minus each row", header, lines))
    if own["calibration"]:
        rated = {row["label"]: row["calibration"] for row in rows}
        table = compare.by_row(f"{name}: calibration of the self-ratings", rated, "model", CALIBRATION)
        found.append(replace(table, notes=["r_d comes from the rules, even if a judge trained the run."]))
    return found
