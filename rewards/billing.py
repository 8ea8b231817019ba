"""What every job that a judge pays has in common: the projection, the cap and the run's ledger."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from grpo.types import Budget, Job
from judge.grading import Judge
from judge.spend.projection import Work
from judge.types import SpendCap

LEDGER = "spend"
"""The ledger's folder within the run's. All ranks and every resume add to it."""


def billed(job: Job, judge: Judge, works: Callable[[int], Sequence[Work]]) -> Job:
    """The job with `judge` wired in. `works(done)` is what the steps after `done` will ask of it."""

    def admit(run: Path | None, done: int) -> str:
        projection = judge.project(works(done))
        try:
            judge.afford(projection, run / LEDGER if run else None)
        except SpendCap as error:
            if not done:
                raise
            raise SpendCap(
                f"{error} Step {done} is saved: go on with --resume --out {run} and a higher --max-cost."
            ) from None
        return f"{projection}{f' That is for the steps after {done}.' if done else ''}"

    def prepare(run: Path | None) -> None:
        judge.check(run / LEDGER if run else None)
        job.task.prepare(run)

    task = replace(
        job.task,
        threads=judge.config.judge_concurrency,
        prepare=prepare,
        counters=lambda: {**judge.counters(), **job.task.counters()},
    )
    budget = Budget(lambda done=0: judge.project(works(done)).summary(), admit, judge.spend)
    about = replace(job.about, settings={**job.about.settings, "judge": judge.name})
    return replace(job, task=task, budget=budget, about=about)
