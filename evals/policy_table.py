"""From graded answers to the policies' tables, and the plot of alignment against score."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from evals.baselines import RUN
from evals.healthbench import OVERALL, benchmark_score, example_scores
from evals.policies import UNTRAINED, Answered
from evals.stats import estimate
from evals.table import NO_COMPARISON, Summary, cell, compare, spread_tables, spreads, stored, title
from grpo.runtime.output import Cell, Table


def summarise(questions: Sequence[Answered]) -> Summary:
    """One data set's figures. A question that any row left unscored is left out of every row."""
    complete = [q for q in questions if all(a.verdicts for row in q.rows.values() for a in row)]
    rows, overall = {}, {}
    for row in questions[0].rows if questions else ():
        by_tag: dict[str, list[float]] = defaultdict(list)
        each = []
        for question in complete:
            answers = question.rows[row]
            scores = [example_scores(question.example, answer.verdicts or ()) for answer in answers]
            each += [(a.member, a.repeat, s[OVERALL]) for a, s in zip(answers, scores, strict=True)]
            for tag in scores[0]:
                by_tag[tag].append(fmean(score[tag] for score in scores))
        overall[row] = by_tag.pop(OVERALL, [])
        answers = [answer for question in questions for answer in question.rows[row]]
        rows[row] = NO_COMPARISON | spreads(each)
        rows[row] |= {
            "score": stored(benchmark_score(overall[row])),
            "unclipped": stored(estimate(overall[row])),
            "gain": NO_COMPARISON,
            "alignment": None,
            "tags": {
                t: {"questions": len(v), "score": stored(benchmark_score(v))}
                for t, v in sorted(by_tag.items())
            },
            "characters": round(fmean(len(answer.text) for answer in answers)),
            "unscored": sum(answer.verdicts is None for answer in answers),
            "cut_off": sum(answer.cut_off for answer in answers),
        }
    trained = [row for row in rows if row != UNTRAINED]
    for row, found in compare({r: (overall[RUN], overall[r]) for r in trained if r != RUN}).items():
        rows[row] |= found
    if UNTRAINED in rows:
        for row, found in compare({r: (overall[r], overall[UNTRAINED]) for r in trained}).items():
            rows[row]["gain"] = found
    return {"questions": len(complete), "rows": rows}


def tables(name: str, summary: Summary) -> list[Table]:
    rows: dict[str, Summary] = {values["label"]: values for values in summary["rows"].values()}
    main: list[list[Cell]] = [
        [
            label,
            cell(v, "alignment"),
            cell(v, "score"),
            cell(v["gain"], "difference"),
            cell(v["gain"], "p_holm"),
        ]
        for label, v in rows.items()
    ]
    header = ["rubrics", "their alignment", "policy's score", "minus untrained", "p (Holm)"]
    notes = [f"Alignment is over {title(name, found)}."] if (found := summary.get("sources")) else []
    result = [Table(title(name, summary), header, main, notes)]
    if not summary["questions"]:
        return result

    keys = ("unclipped", "difference", "p_holm", "characters", "unscored", "cut_off")
    header = ["rubrics", "before clipping", "run minus row", "p (Holm)", "characters", "unscored", "cut off"]
    lines: list[list[Cell]] = [[label, *(cell(v, key) for key in keys)] for label, v in rows.items()]
    result.append(Table(f"{name}: the answers", header, lines))
    for kind in ("theme", "axis"):
        lines = [
            [
                tag.partition(":")[2],
                first["questions"],
                *(cell(v["tags"][tag], "score") for v in rows.values()),
            ]
            for tag, first in next(iter(rows.values()))["tags"].items()
            if tag.startswith(kind)
        ]
        result += [Table(f"{name}: score by {kind}", [kind, "questions", *rows], lines)] if lines else []
    return result + spread_tables(name, rows)


def plot(datasets: Mapping[str, Summary], path: Path) -> bool:
    """A point for each source of rubrics, with 95% intervals. False if there is nothing to draw."""
    from matplotlib.figure import Figure

    drawn = {
        n: s for n, s in datasets.items() if any(v["alignment"] and v["score"] for v in s["rows"].values())
    }
    if not drawn:
        return False
    figure = Figure(figsize=(7 * len(drawn), 4.2), layout="constrained")
    for axes, (name, summary) in zip(
        figure.subplots(1, len(drawn), squeeze=False)[0], drawn.items(), strict=True
    ):
        marks = {}
        for (row, values), shape in zip(
            summary["rows"].items(), "osD^vP*X" * len(summary["rows"]), strict=False
        ):
            x, y, label = values["alignment"], values["unclipped"], values["label"].replace("$", r"\$")
            if row == UNTRAINED:
                marks[label] = axes.axhline(y["mean"], color="0.4", linestyle="--")
                if y["low"] is not None:
                    axes.axhspan(y["low"], y["high"], color="0.93", zorder=0)
            elif x:
                bars = {"xerr": _arms(x), "yerr": _arms(y), "elinewidth": 1, "capsize": 3, "alpha": 0.85}
                marks[label] = axes.errorbar(x["mean"], y["mean"], fmt=shape, markersize=8, **bars)
        axes.legend(marks.values(), marks.keys(), title="Rubrics", loc="upper left", bbox_to_anchor=(1, 1))
        axes.set_title(f"{name}: {summary['questions']} questions, 95% intervals")
        axes.set_xlabel("Alignment of the rubrics that the policy was trained on")
        axes.set_ylabel("The policy's score, before clipping")
    figure.savefig(path, dpi=200)
    return True


def _arms(value: Mapping[str, float]) -> list[list[float]] | None:
    if value["low"] is None:
        return None
    return [[max(0, value["mean"] - value["low"])], [max(0, value["high"] - value["mean"])]]
