"""`eval.py`: project the cost, evaluate the run beside its baselines, and print and keep the results."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from evals import baselines, lineage
from evals.bench import Bench
from evals.config import BY_KEY_ONLY, EvalConfig
from evals.kinds import KINDS, noted
from evals.writers import Model
from grpo.runtime import cli, output
from grpo.runtime.display import say
from grpo.types import RunError, flag
from judge.spend.projection import Work

FORMAT = 1


def evaluate(options: EvalConfig, flags: cli.Settings) -> None:
    """Evaluate a run, under its own judge unless flags say otherwise."""
    for name in BY_KEY_ONLY:
        if name in flags:
            raise RunError(f"{flag(name)} is for --benchmarks, and for runs of --reward verifiable or cor.")
    bench = Bench(options, flags, KINDS)
    kind = KINDS[bench.recipe]
    judge = bench.judge if kind.judged else None
    evaluation = kind.start(bench)
    work = evaluation.work()
    if options.dry_run:
        cost = (
            judge.project(work).summary() if judge else {"questions": len(evaluation.questions), "calls": 0}
        )
        return say(yaml.safe_dump({"projection": cost}, sort_keys=False))
    model = bench.own[0]
    assert model.run
    assert model.weights
    kept = results_file(options.output, model.run / "eval", f"{options.split}-{model.weights.name}")
    say(
        f"Evaluating {bench.own[0]} on the {options.split} split, judged by {judge.name if judge else 'rule'}"
    )
    if judge:
        _admit(bench, work)
    evaluation.run()
    if not evaluation.questions:
        reasons = {name: dict(counts) for name, counts in evaluation.left_out.items()}
        raise RunError(f"the {options.split} split has no question to evaluate on. Left out: {reasons}.")

    found, tables = kind.results(evaluation)
    runs = {name: [s for s in row if isinstance(s, Model)] for name, row in evaluation.rows.items()}
    tables = noted(tables, lineage.caveats({n: row for n, row in runs.items() if row}, expected="--rubrics"))
    sources = {name: list(map(baselines.name_of, row)) for name, row in evaluation.rows.items()}
    counters = judge.counters() if judge else {}
    results = {"format": FORMAT, **bench.describe(judge), "rows": sources, "counters": counters}
    results |= {"notes": list(tables[0].notes), **found}
    for path in dict.fromkeys([kept, Path(options.output or kept)]):
        output.save(path, tables, results)
    output.show(tables)
    picture = Path(options.output or kept).expanduser().with_suffix(".png")
    if kind.plot and kind.plot(found["datasets"], picture):
        say(f"The plot of alignment against score is in {picture}")
    if judge and (spent := judge.spend()):
        say(spent)
    say(f"The results, with every question's texts, verdicts and scores, are in {kept}")


def _admit(bench: Bench, work: Sequence[Work]) -> None:
    judge = bench.judge
    projection = judge.project(work)
    say(str(projection))
    judge.afford(projection)
    judge.check()
    judge.afford(judge.project(work))  # A deployment's prices are known only now.
    bench.gold.check()


def results_file(wanted: str, folder: Path, stem: str) -> Path:
    """Tried out before any judge call is paid for. Only --output overwrites."""
    if wanted and output.check(wanted).suffix.lower() == ".json":
        return Path(wanted)
    path, number = folder / f"{stem}.json", 1
    while path.exists():
        number += 1
        path = path.with_name(f"{stem}-{number}.json")
    return output.check(path)
