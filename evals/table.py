"""From graded questions to the tables: each row's means, and its paired difference from the run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean, pstdev, stdev
from typing import Any

from evals.baselines import LABELS, RUN
from evals.rubrics import Graded, Question
from evals.stats import Estimate, estimate, holm, paired_p
from grpo.runtime.output import Cell, PValue, Table
from rewards.alignment import info_value, spearman

MEASURES = ("alignment", "discrimination", "validity", "info_value")

Summary = dict[str, Any]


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


def summarise(questions: Sequence[Question]) -> Summary:
    """One data set's figures. A question that any row left unscored is left out of every row.

    A question counts once, with its mean over seeds and repeats: they are not further questions.
    """
    complete = [q for q in questions if not any(g.unscored for row in q.rows.values() for g in row)]
    rows: dict[str, Summary] = {}
    alignments = {}
    for row in in_order(questions[0].rows if questions else ()):
        values = [[measure(graded, q.gold) for graded in q.rows[row]] for q in complete]
        means = {name: [fmean(v[name] for v in own) for own in values if name in own[0]] for name in MEASURES}
        alignments[row] = means["alignment"]
        each = [
            (graded.member, graded.repeat, value["alignment"])
            for q, own in zip(complete, values, strict=True)
            for graded, value in zip(q.rows[row], own, strict=True)
        ]
        rows[row] = {name: stored(estimate(means[name])) for name in MEASURES} | spreads(each)
        rows[row] |= {
            "unscored": sum(graded.unscored for q in questions for graded in q.rows[row]),
            "cut_off": sum(graded.cut_off for q in questions for graded in q.rows[row]),
        }
    pairs = {
        row: (alignments[RUN], values) for row, values in alignments.items() if row != RUN and RUN in rows
    }
    for row, found in compare(pairs).items():
        rows[row] |= found
    return {"questions": len(complete), "rows": {row: NO_COMPARISON | own for row, own in rows.items()}}


NO_COMPARISON = dict.fromkeys(("difference", "p", "p_holm"))


def compare(pairs: Mapping[str, tuple[Sequence[float], Sequence[float]]]) -> dict[str, Summary]:
    """Each pair's first less its second, question by question. The pairs are one family of tests."""
    differences = {row: [a - b for a, b in zip(*pair, strict=True)] for row, pair in pairs.items()}
    plain = {row: paired_p(values) for row, values in differences.items()}
    return {
        row: {"difference": stored(estimate(differences[row])), "p": plain[row], "p_holm": corrected}
        for row, corrected in holm(plain).items()
    }


def spreads(values: Sequence[tuple[int, int, float]]) -> dict[str, list[float]]:
    """From (member, repeat, value) to the mean of each pooled run, and of each repeat."""
    found = {}
    for place, name in enumerate(("by_seed", "by_repeat")):
        groups = defaultdict(list)
        for value in values:
            groups[value[place]].append(value[2])
        found[name] = [fmean(groups[key]) for key in sorted(groups)]
    return found


def in_order(rows: Any) -> list[str]:
    return [row for row in LABELS if row in rows] + [row for row in rows if row not in LABELS]


def stored(found: Estimate | None) -> dict[str, float | None] | None:
    return asdict(found) if found else None


def cell(summary: Summary, key: str) -> Cell:
    value = summary[key]
    if isinstance(value, dict):
        return Estimate(**value)
    return PValue(value) if key == "p_holm" and value is not None else value


def title(name: str, summary: Summary) -> str:
    left_out = ", ".join(f"{count} {why}" for why, count in summary["left_out"].items())
    return f"{name}: {summary['questions']} questions" + (f" (left out: {left_out})" if left_out else "")


def tables(name: str, summary: Summary) -> list[Table]:
    """Several narrow ones, so that each fits a terminal or a page."""
    rows = {LABELS.get(row, row): values for row, values in summary["rows"].items()}

    def lines(*keys: str) -> list[list[Cell]]:
        return [[label, *(cell(values, key) for key in keys)] for label, values in rows.items()]

    header = ["rubrics from", "alignment", "run minus row", "p (Holm)", "unscored", "cut off"]
    main = Table(
        title(name, summary), header, lines("alignment", "difference", "p_holm", "unscored", "cut_off")
    )
    form = [line for line in lines(*MEASURES[1:]) if line[1]]
    if not form:
        return [main]
    return [
        main,
        Table(f"{name}: the rubrics' form", [header[0], *MEASURES[1:]], form),
        *spread_tables(name, rows),
    ]


def spread_tables(name: str, rows: Mapping[str, Summary]) -> list[Table]:
    """How far each row's mean moves between training seeds, and between evaluations of the same run."""
    lines: list[list[Cell]] = []
    for label, values in rows.items():
        means = values["by_seed"], values["by_repeat"]
        if max(map(len, means)) > 1:
            lines.append([label, *(x for m in means for x in (len(m), stdev(m) if len(m) > 1 else None))])
    header = ["row", "seeds", "std over seeds", "evaluations", "std over evaluations"]
    return [Table(f"{name}: spread of the mean", header, lines)] if lines else []
