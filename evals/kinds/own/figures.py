"""The figures, tables and examples of an evaluation on a run's own reward."""

from collections.abc import Sequence
from statistics import fmean

from evals import compare
from evals.compare import Answered, Summary, Values, cells, stored
from evals.config import RUN
from evals.stats import TIE, estimate, shares
from grpo.run.record import mean_of
from grpo.runtime.output import Table
from grpo.types import RunError

SHOWN = 300
"""Characters of an example's text."""


def summarise(questions: Sequence[Answered], ks: Sequence[int]) -> Summary:
    names, scored = compare.rows_of(questions), compare.complete(questions)
    if not scored:
        parts = next(r.details["parts"] for row in questions[0].rows.values() for r in row if not r.marks)
        raise RunError(
            f"no prompt has a score in every row. On {questions[0].example.id}, the parts were {parts}."
        )
    results = [result for row in names for result in compare.results_of(scored, row)]
    marks = list(dict.fromkeys(mark for result in results for mark in result.marks))
    binary = [mark for mark in marks if all(result.marks.get(mark) in (0, 1) for result in results)]
    said = [mark for mark in binary if mark.endswith("/correct")]
    right = said[0] if said else "reward" if "reward" in binary else ""

    def values(mark: str) -> dict[str, Values]:
        return {row: [mean_of(r.marks.get(mark) for r in q.rows[row]) for q in scored] for row in names}

    measures = {"reward": values("reward")}
    for k in ks if right else ():
        measures[f"pass@{k}"] = {
            row: [compare.passes(q.rows[row], k, right) for q in scored] for row in names
        }
    lone = [mark for mark in marks if mark.startswith("reward/") and values(mark) == measures["reward"]]
    measures |= {mark: values(mark) for mark in marks if mark not in lone[:1]}
    rows: Summary = {row: compare.basics(questions, row, "reward") | {"measures": {}} for row in names}
    for measure, by_row in measures.items():
        share = measure in binary or measure.startswith("pass@")
        mean, gap = (shares.share, shares.difference) if share else (estimate, estimate)
        tests = compare.against_run(by_row, gap)
        for row, own in by_row.items():
            value = stored(mean([value for value in own if value is not None]))
            rows[row]["measures"][measure] = {"value": value} | tests.get(row, {})
    summary = {"questions": len(scored), "unscored": len(questions) - len(scored), "rows": rows}
    return summary | {"right": right or None, "examples": _examples(scored, names[-1])}


def _examples(questions: Sequence[Answered], other: str) -> dict[str, Summary]:
    """The prompts with the median, the largest and the smallest gain over the last row."""

    def gain(question: Answered) -> float:
        ours, theirs = (fmean(r.marks["reward"] for r in question.rows[row]) for row in (RUN, other))
        return ours - theirs

    def shown(question: Answered) -> Summary:
        """With each row's median reply."""
        ranked = {row: sorted(own, key=lambda r: r.marks["reward"]) for row, own in question.rows.items()}
        rows = {row: dict(own[len(own) // 2].details) for row, own in ranked.items()}
        return {"id": question.example.id, "prompt": question.about["prompt"], "rows": rows}

    ordered = sorted(questions, key=gain)
    chosen = {"A typical prompt": ordered[len(ordered) // 2]}
    chosen |= {"The largest gain": ordered[-1]} if gain(ordered[-1]) > TIE else {}
    chosen |= {"The largest loss": ordered[0]} if gain(ordered[0]) < -TIE else {}
    return {what: shown(question) for what, question in chosen.items()}


def tables(name: str, summary: Summary) -> list[Table]:
    rows = compare.labelled(summary)
    own, *others = rows
    header = ["", *rows, *(title for other in others for title in (f"run minus {other}", "p (Holm)"))]
    lines = []
    for measure in rows[own]["measures"]:
        each = [row["measures"][measure] for row in rows.values()]
        tests = (cell for figures in each[1:] for cell in cells(figures, "difference", "p_holm"))
        lines.append([measure, *(cells(figures, "value")[0] for figures in each), *tests])
    for count in ("cut_off", "unscored"):
        counts = (row[count] for row in rows.values())
        lines.append([count.replace("_", " "), *counts, *[None] * 2 * len(others)])
    notes = []
    if summary["unscored"]:
        notes.append(f"Left out of every row, for an unscored text: {summary['unscored']} of the prompts.")
    if not summary["right"]:
        notes.append("There is no pass@k: that needs rewards of 0 or 1, or a score that says `correct`.")
    found = [Table(compare.title(name, summary), header, lines, notes), *compare.spread_tables(name, rows)]
    for what, example in summary["examples"].items():
        texts = [
            f"{summary['rows'][row]['label']}, reward {one['reward']:.3g}: {_short(_conversation(one))}"
            for row, one in example["rows"].items()
        ]
        first = example["rows"][RUN].get("prompt")  # With the environment's first observation.
        asked = first[-1]["content"] if first else example["prompt"]
        found.append(Table(f"{what}: {example['id']}", [""], [], [f"prompt: {_short(asked)}", *texts]))
    return found


def _conversation(details: Summary) -> str:
    turns = details["episode"]["turns"] if "episode" in details else [details | {"replies": []}]
    return " ".join(
        " ".join([t["text"], *(f"[{r['role']}: {r['content']}]" for r in t["replies"] if r["content"])])
        for t in turns
    )


def _short(text: str) -> str:
    """The end is kept too, because the answer is usually there."""
    return repr(text if len(text) <= SHOWN else f"{text[: SHOWN // 2]} ... {text[-SHOWN // 2 :]}")
