"""`eval.py`: project the cost, evaluate the run beside its baselines, and print and keep the results.

The checks begin and end in the same way, with `admit` and `deliver`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from data.tables.rubric_file import RubricFile
from evals import lineage, pipeline
from evals.bench import Bench
from evals.config import BY_KEY_ONLY, OWN_ONLY, EvalConfig
from evals.kinds import KINDS, fairness, keyed
from evals.kinds.own import plan as own_reward
from grpo.runtime import cli, output
from grpo.runtime.display import say
from grpo.types import RunError, flag
from judge.author import Author
from judge.grading import Judge
from judge.spend.projection import Work

FORMAT = 1


def evaluate(options: EvalConfig, flags: cli.Settings) -> None:
    """Evaluate a run, under its own judge unless flags say otherwise."""
    bench = Bench(options, flags)
    own, evaluation = bench.own, _plan(bench, flags)
    judge, work = (None, ()) if evaluation.work is None else (bench.judge, evaluation.work)
    if options.dry_run:
        size = judge.project(work).summary() if judge else {**evaluation.size, "calls": 0}
        return show_plan(projection=size)
    asked = "benchmarks" if options.benchmarks else options.split
    kept = _results_file(options.output, (own.run or Path("runs")) / "eval", f"{asked}-{Path(str(own)).name}")
    where = ", ".join(options.benchmark_names) or f"the {options.split} split"
    unpaid = "its reward" if evaluation.kind == "reward" else "rule"
    say(f"Evaluating {own} on {where}, judged by {judge.name if judge else unpaid}")
    if judge:
        admit(judge, work)
        bench.gold.check()

    questions = evaluation.questions()
    evaluation.pools.require(questions, options.split)
    found = pipeline.measure(evaluation, questions)
    found |= evaluation.finish(found)

    tables = [t for name, summary in found["datasets"].items() for t in evaluation.tables(name, summary)]
    notes = [*tables[0].notes, *evaluation.notes, *lineage.caveats(evaluation.rows, evaluation.varied)]
    if judge and judge.last_failure:
        notes.append(f"Questions with a failed grading are in no row. Last failure: {judge.last_failure}.")
    tables[0] = replace(tables[0], notes=notes)
    results = {
        "format": FORMAT,
        "kind": evaluation.kind,
        "weights": str(own),
        "step": own.step,
        "data": {dataset.name: dataset.summary() for dataset in evaluation.pools.datasets},
        "rows": {row: list(map(_name, sources)) for row, sources in evaluation.rows.items()},
        "notes": notes,
    }
    deliver(tables, results | found, [kept, options.output], judge)
    if judge and judge.last_failure:
        for name in (name for name, summary in found["datasets"].items() if not summary["questions"]):
            raise RunError(f"no question of {name} could be graded. Last failure: {judge.last_failure}.")
    picture = Path(options.output or kept).expanduser().with_suffix(".png")
    if evaluation.plot and evaluation.plot(found["datasets"], picture):
        say(f"The plot is in {picture}")


def show_plan(**plan: object) -> None:
    """`--dry-run`."""
    say(yaml.safe_dump(plan, sort_keys=False))


def admit(judge: Judge, work: Sequence[Work]) -> None:
    """Refuse work that would exceed `--max-cost`, and a judge that does not answer."""
    projection = judge.project(work)
    say(str(projection))
    judge.afford(projection)
    judge.check()
    judge.afford(judge.project(work))  # An Azure deployment's prices come with the trial call.


def deliver(
    tables: Sequence[output.Table],
    results: Mapping[str, Any],
    files: Iterable[str | Path],
    judge: Judge | None,
    shown: Sequence[output.Table] = (),
) -> None:
    """Save to each of the files that is named, then print the tables, or `shown` in their place."""
    paths = list(dict.fromkeys(Path(file) for file in files if file))
    for path in paths:
        output.save(path, tables, results)
    output.show(shown or tables)
    if judge and (spent := judge.spend()):
        say(spent)
    if paths:
        say(f"The results are in {' and '.join(map(str, paths))}")


def _plan(bench: Bench, flags: cli.Settings) -> pipeline.Evaluation:
    options, recipe = bench.options, lineage.recipe_of(bench.own)
    by_run = own_reward if options.reward else KINDS.get(recipe, own_reward)
    plan = keyed.plan if options.benchmarks else by_run
    if plan not in (keyed.plan, own_reward) and (given := [name for name in BY_KEY_ONLY if name in flags]):
        raise RunError(
            f"{flag(given[0])} is for --benchmarks, and for runs of --reward verifiable, cor or FILE.py:NAME."
        )
    if plan is not own_reward and (given := [name for name in OWN_ONLY if name in flags]):
        raise RunError(f"{flag(given[0])} is for scoring a run on functions of your own.")
    if plan is not fairness.plan and options.graded_by:
        raise RunError("--graded-by is for evaluating a run of --reward fairness on its own data sets.")
    return plan(bench)


def _name(source: object) -> str:
    if isinstance(source, Author):
        return source.name
    return str(source.path if isinstance(source, RubricFile) else source)


def _results_file(wanted: str, folder: Path, stem: str) -> Path:
    """The JSON file for the results, checked before any paid call. Only --output overwrites a file."""
    if wanted and output.check(wanted).suffix.lower() == ".json":
        return Path(wanted)
    path, number = folder / f"{stem}.json", 1
    while path.exists():
        number += 1
        path = path.with_name(f"{stem}-{number}.json")
    return output.check(path)
