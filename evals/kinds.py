"""The kinds of evaluation, by the recipe that trained the run. A new one is one line in `KINDS`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from evals import baselines, fairness_table, policy_table, table
from evals.bench import Bench
from evals.fairness import FairnessEvaluation
from evals.policies import PolicyEvaluation
from evals.rubrics import Evaluation
from evals.table import Summary
from grpo.runtime.output import Table

Results = tuple[dict[str, Any], list[Table]]


@dataclass(frozen=True)
class Kind:
    start: Callable[[Bench], Any]
    """Checks the rows, and loads no weights. Gives `rows`, `questions`, `left_out`, `work()` and `run()`."""
    results: Callable[[Any], Results]
    """After `run()`: what the JSON holds, and the tables."""
    judged: bool = True
    plot: Callable[[Mapping[str, Summary], Path], bool] | None = None


def _writers(bench: Bench) -> Evaluation:
    return Evaluation(bench, baselines.writer_rows(bench.own, bench.options.baselines, bench.judge))


def _of_writers(evaluation: Evaluation) -> Results:
    datasets = {
        name: table.summarise([q for q in evaluation.questions if q.example.dataset == name])
        | {"left_out": dict(left_out)}
        for name, left_out in evaluation.left_out.items()
    }
    questions = [
        {"dataset": q.example.dataset, "id": q.example.id, "gold": q.gold, "rows": _stored(q.rows)}
        for q in evaluation.questions
    ]
    tables = [one for name, summary in datasets.items() for one in table.tables(name, summary)]
    return {"kind": "rubrics", "datasets": datasets, "questions": questions}, noted(
        tables, _notes(evaluation)
    )


def _of_policies(evaluation: PolicyEvaluation) -> Results:
    sources = _of_writers(evaluation.sources)[0] if evaluation.sources else None
    datasets: dict[str, Summary] = {}
    for name, left_out in evaluation.left_out.items():
        summary = policy_table.summarise([q for q in evaluation.questions if q.example.dataset == name])
        aligned = sources["datasets"][name] if sources else None
        datasets[name] = summary | {"left_out": dict(left_out), "sources": aligned}
        for row, values in summary["rows"].items():
            values["label"] = evaluation.label(row)
            if aligned and row in aligned["rows"]:
                values["alignment"] = aligned["rows"][row]["alignment"]
    questions = [
        {
            "dataset": q.example.dataset,
            "id": q.example.id,
            "rubric": str(q.example.rubric),
            "rows": _stored(q.rows),
        }
        for q in evaluation.questions
    ]
    found: dict[str, Any] = {"kind": "policies", "datasets": datasets, "questions": questions}
    tables = [one for name, summary in datasets.items() for one in policy_table.tables(name, summary)]
    found["source_questions"] = sources["questions"] if sources else []
    return found, noted(tables, _notes(evaluation))


def _of_fairness(evaluation: FairnessEvaluation) -> Results:
    datasets = {}
    for name, left_out in evaluation.left_out.items():
        summary = fairness_table.summarise([q for q in evaluation.questions if q.example.dataset == name])
        datasets[name] = summary | {"left_out": dict(left_out)}
        for row, values in summary["rows"].items():
            values["label"] = evaluation.label(row)
    questions = [
        {"dataset": e.dataset, "id": e.id, "question": e.question, "answers": e.answers, **e.meta}
        | {"rows": _stored(rows)}
        for e, rows in ((q.example, q.rows) for q in evaluation.questions)
    ]
    tables = [one for name, summary in datasets.items() for one in fairness_table.tables(name, summary)]
    notes = ["Means over questions, with 95% jackknife intervals. A reply that was cut off is read as it is."]
    return {"kind": "fairness", "datasets": datasets, "questions": questions}, noted(tables, notes)


def noted(tables: Sequence[Table], notes: Sequence[str]) -> list[Table]:
    return [replace(tables[0], notes=[*tables[0].notes, *notes]), *tables[1:]]


def _stored(rows: dict[str, Any]) -> dict[str, Any]:
    """A row's first result, with those of further seeds and repeats under `more`."""
    return {name: asdict(first) | {"more": list(map(asdict, more))} for name, (first, *more) in rows.items()}


def _notes(evaluation: Evaluation | PolicyEvaluation) -> Sequence[str]:
    judge = evaluation.bench.judge
    notes = [
        "Means over questions, with 95% bootstrap intervals. Alignment is Spearman's correlation with gold."
    ]
    writers = evaluation.sources if isinstance(evaluation, PolicyEvaluation) else evaluation
    if writers and judge.backend.deterministic and ["B0"] in writers.rows.values():
        notes.append(
            "A local judge repeats itself and also gave the gold: human rubrics get 1 by construction."
        )
    if judge.in_golds_order:
        notes.append(
            "Some verdicts are an earlier release's, made in gold's order of answers: see docs/judge.md."
        )
    if isinstance(evaluation, PolicyEvaluation) and evaluation.sources:
        for name in evaluation.trained.keys() - evaluation.sources.rows.keys():
            notes.append(f"The row {name} has no alignment: its file has changed, or lacks these questions.")
    if judge.last_failure:
        notes.append(f"Questions with a failed grading are in no row. Last failure: {judge.last_failure}.")
    return notes


_WRITERS = Kind(_writers, _of_writers)
KINDS = {
    **dict.fromkeys(("functional", "format", "sft"), _WRITERS),
    "rubric": Kind(PolicyEvaluation, _of_policies, plot=policy_table.plot),
    "fairness": Kind(FairnessEvaluation, _of_fairness, judged=False),
}
