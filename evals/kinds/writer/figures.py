"""The rubric writers' figures and tables: each row's means, and its paired difference from the run."""

from collections.abc import Sequence

from evals import compare
from evals.compare import NO_COMPARISON, Answered, Summary, stored
from evals.config import LABELS, RUN
from evals.stats import estimate
from grpo.runtime.output import Table

FORM = ("discrimination", "validity", "info_value")


def summarise(questions: Sequence[Answered]) -> Summary:
    complete, names = compare.complete(questions), compare.rows_of(questions)
    names = [row for row in LABELS if row in names] + [row for row in names if row not in LABELS]
    means = {row: compare.means(complete, row) for row in names}
    rows: dict[str, Summary] = {
        row: {
            **NO_COMPARISON,
            **{name: stored(estimate(means[row][name])) for name in ("alignment", *FORM)},
            **compare.spreads(compare.results_of(complete, row), "alignment"),
            **compare.faults(compare.results_of(questions, row)),
        }
        for row in names
    }
    others = [row for row in rows if row != RUN and RUN in rows]
    for row in others:
        rows[row] |= compare.paired(means[RUN]["alignment"], means[row]["alignment"])
    compare.correct([rows[row] for row in others])
    return {"questions": len(complete), "rows": rows}


def tables(name: str, summary: Summary) -> list[Table]:
    """Several narrow ones, so that each fits a terminal or a page."""
    rows = {LABELS.get(row, row): figures for row, figures in summary["rows"].items()}
    columns = {"alignment": "alignment", "run minus row": "difference", "p (Holm)": "p_holm"}
    columns |= {"unscored": "unscored", "cut off": "cut_off"}
    main = compare.by_row(compare.title(name, summary), rows, "rubrics from", columns)
    if not (written := {label: figures for label, figures in rows.items() if figures["discrimination"]}):
        return [main]
    form = compare.by_row(f"{name}: the rubrics' form", written, "rubrics from", {key: key for key in FORM})
    return [main, form, *compare.spread_tables(name, rows)]
