"""The policies' figures and tables, and the plot of alignment against score."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from statistics import fmean

from evals import compare
from evals.compare import NO_COMPARISON, Answered, Summary, cells, stored, title
from evals.config import RUN, UNTRAINED
from evals.kinds.policy.healthbench import OVERALL, benchmark_score
from evals.stats import estimate
from grpo.runtime.output import Table


def summarise(questions: Sequence[Answered]) -> Summary:
    complete, rows = compare.complete(questions), {}
    by_tag = {row: compare.means(complete, row) for row in compare.rows_of(questions)}
    overall = {row: means.pop(OVERALL, []) for row, means in by_tag.items()}
    trained = {row: scores for row, scores in overall.items() if row != UNTRAINED}
    tests, start = compare.against_run(trained), overall.get(UNTRAINED)
    gains = {} if start is None else compare.paired({row: (own, start) for row, own in trained.items()})
    for row, scores in overall.items():
        tags = sorted(by_tag[row].items())
        rows[row] = {
            **tests.get(row, NO_COMPARISON),
            **compare.basics(questions, row, OVERALL),
            "score": stored(benchmark_score(scores)),
            "unclipped": stored(estimate(scores)),
            "gain": gains.get(row, NO_COMPARISON),
            "alignment": None,
            "tags": {tag: {"questions": len(v), "score": stored(benchmark_score(v))} for tag, v in tags},
            "characters": round(fmean(len(r.details["text"]) for r in compare.results_of(questions, row))),
        }
    return {"questions": len(complete), "rows": rows}


def tables(name: str, summary: Summary) -> list[Table]:
    rows = compare.labelled(summary)
    header = ["rubrics", "their alignment", "policy's score", "minus untrained", "p (Holm)"]
    lines = [
        [label, *cells(figures, "alignment", "score"), *cells(figures["gain"], "difference", "p_holm")]
        for label, figures in rows.items()
    ]
    notes = [f"Alignment is over {title(name, found)}."] if (found := summary.get("sources")) else []
    result = [Table(title(name, summary), header, lines, notes)]
    if not summary["questions"]:
        return result

    columns = {"before clipping": "unclipped", "run minus row": "difference", "p (Holm)": "p_holm"}
    columns |= {"characters": "characters", "unscored": "unscored", "cut off": "cut_off"}
    result.append(compare.by_row(f"{name}: the answers", rows, "rubrics", columns))
    for kind in ("theme", "axis"):
        tags = {tag: [own["tags"][tag] for own in rows.values()] for tag in summary["rows"][RUN]["tags"]}
        lines = [
            [tag.partition(":")[2], each[0]["questions"], *(cells(own, "score")[0] for own in each)]
            for tag, each in tags.items()
            if tag.startswith(kind)
        ]
        result += [Table(f"{name}: score by {kind}", [kind, "questions", *rows], lines)] if lines else []
    return result + compare.spread_tables(name, rows)


def plot(datasets: Mapping[str, Summary], path: Path) -> bool:
    """A point for each source of rubrics, with 95% intervals. False if there is nothing to draw."""
    from matplotlib.figure import Figure

    drawn = [n for n, s in datasets.items() if any(v["alignment"] and v["score"] for v in s["rows"].values())]
    if not drawn:
        return False
    figure = Figure(figsize=(7 * len(drawn), 4.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(drawn), squeeze=False)[0], drawn, strict=True):
        summary, marks = datasets[name], {}
        for (row, values), shape in zip(summary["rows"].items(), cycle("osD^vP*X")):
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
