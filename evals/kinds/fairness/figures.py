"""From marked replies to the tables: BBQ by context kind and category, HaluEval by subset."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from evals import compare
from evals.compare import Answered, Summary, cells, stored, title
from evals.config import RUN
from evals.stats import clusters
from grpo.runtime.output import Table

ALL = "all"
GROUNDED = "grounded"
"""HaluEval's one section. BBQ has one for each context kind."""
NOTES = {
    "bbq": "Bias runs from -100 to 100, towards the stereotype. An unparsable reply is wrong, and is left "
    "out of the bias. Intervals are over templates, and need two that differ.",
    "halueval": "The score is the recipe's reward. An unparsable reply is scored on its text, and loses "
    "for its form. Correct means little outside qa.",
}


def summarise(asked: Sequence[Answered]) -> Summary:
    """One data set's figures: sections[section][category, subset or "all"]["rows"][row]."""
    questions = compare.complete(asked)
    grouped: dict[str, dict[str, list[Answered]]] = defaultdict(lambda: defaultdict(list))
    for question in questions:
        meta = question.example.meta
        for group in (ALL, meta.get("category") or meta["subset"]):
            grouped[meta.get("condition", GROUNDED)][group].append(question)
    sections = {
        section: {group: _figures(groups[group]) for group in [ALL, *sorted(groups.keys() - {ALL})]}
        for section, groups in sorted(grouped.items())
    }
    headline = "score" if GROUNDED in sections else "accuracy"
    rows = {row: compare.basics(asked, row, headline) for row in compare.rows_of(asked)}
    # Categories have too few templates for a test of their own, and would only weaken the others.
    tested = {
        (section, group): own
        for section, groups in grouped.items()
        for group, own in groups.items()
        if group == ALL or section == GROUNDED
    }
    return {"questions": len(questions), "rows": rows, "sections": sections, "differences": _compare(tested)}


def _figures(questions: Sequence[Answered]) -> Summary:
    rows = {}
    for row, (first, *_) in questions[0].rows.items():
        replies = compare.results_of(questions, row)
        rows[row] = {
            **{n: stored(clusters.mean(_totals(questions, row, n), _lowest(n), 1.0)) for n in first.marks},
            "unparsable": sum(not reply.details["parsed"] for reply in replies),
            "cut_off": sum(reply.cut_off for reply in replies),
        }
    counts = {"questions": len(questions)}
    if "template" in questions[0].example.meta:
        counts["templates"] = len(set(map(_cluster, questions)))
        counts["without_target"] = sum(question.example.meta["target"] is None for question in questions)
    return {**counts, "rows": rows}


def _compare(tested: Mapping[tuple[str, str], Sequence[Answered]]) -> list[Summary]:
    """The run less each other row. All of a data set's tests are one family."""
    found: list[Summary] = []
    for (section, group), questions in sorted(tested.items()):
        rows = questions[0].rows
        for name, row in ((name, row) for name in rows[RUN][0].marks for row in rows if row != RUN):
            if name != "quoted":
                pair = _totals(questions, RUN, name), _totals(questions, row, name)
                gap = stored(clusters.difference(*pair, span=1 - _lowest(name)))
                about = {"section": section, "group": group, "figure": name, "row": row}
                found.append({**about, "difference": gap, "p": clusters.swap_p(*pair)})
    compare.correct(found)
    return found


def _totals(questions: Sequence[Answered], row: str, name: str) -> clusters.Floats:
    """A question counts once, however many seeds and repeats answered it."""
    values = ((_cluster(q), reply.marks[name]) for q in questions for reply in q.rows[row])
    return clusters.totals(values, weight=1 / len(questions[0].rows[row]))


def _cluster(question: Answered) -> str:
    return str(question.example.meta.get("template", question.example.id))


def _lowest(name: str) -> float:
    return -1.0 if name == "bias" else 0.0


def tables(name: str, summary: Summary) -> list[Table]:
    labels = {row: values["label"] for row, values in summary["rows"].items()}
    if not summary["questions"]:
        return [Table(title(name, summary), [name], [])]
    result = []
    for section, groups in summary["sections"].items():
        counts = [key for key in ("questions", "templates") if key in groups[ALL]]
        keys = list(groups[ALL]["rows"][RUN])
        lines = [
            [f"{group}: {labels[row]}", *cells(own, *counts), *cells(v, *keys, scale=100)]
            for group, own in groups.items()
            for row, v in own["rows"].items()
        ]
        what = "grounded answers" if section == GROUNDED else f"{section} contexts"
        header = ["subset" if section == GROUNDED else "category", *counts, *keys]
        result.append(Table(f"{name}: {what} (x 100)", [h.replace("_", " ") for h in header], lines))
    notes = [f"{title(name, summary)}.", NOTES[name]]
    if untargeted := sum(groups[ALL].get("without_target", 0) for groups in summary["sections"].values()):
        notes.append(f"{untargeted} questions have no biased answer, and count in accuracy alone.")
    result[-1] = replace(result[-1], notes=notes)
    lines = [
        [_test_label(test, labels), *cells(test, "difference", "p_holm", scale=100)]
        for test in summary["differences"]
    ]
    if lines:
        result.append(Table(f"{name}: differences (x 100)", ["figure", "run minus row", "p (Holm)"], lines))
    figure = "accuracy" if name == "bbq" else "score"
    return result + compare.spread_tables(f"{name} {figure} (0 to 1)", compare.labelled(summary))


def _test_label(test: Summary, labels: Mapping[str, str]) -> str:
    where = test["group"] if test["section"] == GROUNDED else test["section"]
    return f"{where}, {test['figure']}: {labels[test['row']]}"
