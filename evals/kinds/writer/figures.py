"""The rubric writers' figures and tables: each row's means, and its paired difference from the run."""

from collections.abc import Sequence
from textwrap import indent

from evals import compare
from evals.compare import NO_COMPARISON, Answered, Summary, stored
from evals.config import LABELS, RUN
from evals.stats import estimate
from grpo.runtime.output import Table

FORM = ("discrimination", "validity", "info_value")
RULES = ("B0", "B3", "length", "other")
"""The rows that no model wrote."""
SHOWN_ROWS, SHOWN_CHARACTERS = 2, 400
"""Of the example: the rows beside the run, and the length of each text."""


def summarise(questions: Sequence[Answered]) -> Summary:
    complete, names = compare.complete(questions), compare.rows_of(questions)
    names = [row for row in LABELS if row in names] + [row for row in names if row not in LABELS]
    means = {row: compare.means(complete, row) for row in names}
    tests = compare.against_run({row: means[row]["alignment"] for row in names})
    rows = {
        row: {name: stored(estimate(means[row][name])) for name in ("alignment", *FORM)}
        | tests.get(row, NO_COMPARISON)
        | compare.basics(questions, row, "alignment")
        for row in names
    }
    written = [row for row in compare.rows_of(complete) if row in tests and row not in RULES][:SHOWN_ROWS]
    return {"questions": len(complete), "rows": rows, "example": _example(complete, written)}


def _example(questions: Sequence[Answered], others: Sequence[str]) -> Summary | None:
    """The rubrics for the question with the run's median gain over the first of the other rows."""
    if not others:
        return None

    def alignment(question: Answered, row: str) -> float:
        return float(question.rows[row][0].marks["alignment"])

    by_gain = sorted(questions, key=lambda q: alignment(q, RUN) - alignment(q, others[0]))
    typical = by_gain[len(by_gain) // 2]
    rows = {
        row: {"rubric": typical.rows[row][0].details["rubric"], "alignment": alignment(typical, row)}
        for row in (*others, RUN)
    }
    return {"question": typical.example.question, "rows": rows}


def tables(name: str, summary: Summary) -> list[Table]:
    """Several narrow ones, so that each fits a terminal or a page."""
    rows = {LABELS.get(row, row): figures for row, figures in summary["rows"].items()}
    columns = {"alignment": "alignment", "run minus row": "difference", "p (Holm)": "p_holm"}
    columns |= {"unscored": "unscored", "cut off": "cut_off"}
    main = compare.by_row(compare.title(name, summary), rows, "rubrics from", columns)
    if not (written := {label: figures for label, figures in rows.items() if figures["discrimination"]}):
        return [main]
    form = compare.by_row(f"{name}: the rubrics' form", written, "rubrics from", {key: key for key in FORM})
    found = [main, form, *compare.spread_tables(name, rows)]
    if example := summary["example"]:
        lines = [_short(example["question"])]
        for row, one in example["rows"].items():
            lines += [f"{LABELS.get(row, row)}, alignment {one['alignment']:.2f}:", _short(one["rubric"])]
        found.append(Table(f"{name}: the question with the median gain", [""], [], lines))
    return found


def _short(text: str) -> str:
    return indent(text[:SHOWN_CHARACTERS] + " ..." * (len(text) > SHOWN_CHARACTERS), "  ")
