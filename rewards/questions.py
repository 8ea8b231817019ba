"""Which of the data's questions a run trains on, in what order, and which it is evaluated on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from data import curriculum
from data.curriculum import Curriculum, parse_phases
from data.sources import Dataset
from data.types import DataError, Example
from grpo.types import Prompt, Task, dev_order
from judge.spend.projection import Work, typical_text
from rewards.plan import Counts, Plan

Ask = Callable[[Example], Prompt]
Pools = dict[str, list[Example]]


@dataclass(frozen=True)
class Need:
    """What a recipe needs of a question."""

    met_by: Callable[[Example], bool]
    lacking: str
    """The label under which the other questions are counted."""
    advice: str
    """The end of the error message, after "none is in the train split"."""


ANY = Need(lambda example: True, "", ". Give it more rows.")


def pools(plan: Plan[Any], datasets: Sequence[Dataset], ask: Ask, need: Need = ANY) -> tuple[Pools, Counts]:
    """Each data set's training questions that meet the need and are not too long, and the counts."""
    found, counts = {}, {}
    for dataset in datasets:
        train = dataset.split("train")
        if dataset.examples and not train and any(other.split("train") for other in datasets):
            # A benchmark, named to keep its questions out of training.
            counts[dataset.name] = dataset.summary()
            continue
        if not (usable := list(filter(need.met_by, train))):
            raise DataError(
                f"--data {dataset.name} leaves nothing to train on: of {len(dataset.examples)} questions, "
                f"none is in the train split{need.advice}"
            )
        pool = found[dataset.name] = [prompt.info for prompt in plan.screen(list(map(ask, usable)))]
        left_out = {need.lacking: len(train) - len(usable), "prompt too long": len(usable) - len(pool)}
        counts[dataset.name] = dataset.summary({f"left out of train: {k}": n for k, n in left_out.items()})
    return found, counts


def in_phases(pools: Pools, plan: Plan[Any]) -> Curriculum:
    """Questions with a key and open ones, mixed as --phases says."""
    return Curriculum(pools, parse_phases(plan.data.phases), **_sizes(plan), span=plan.data.phase_steps)


def in_turn(pools: Pools, plan: Plan[Any]) -> Curriculum:
    """All data sets take turns, including any that has rubrics as well as answer keys."""
    return Curriculum(pools, parse_phases(["1:0:1"]), **_sizes(plan), kind_of=lambda example: "verifiable")


def _sizes(plan: Plan[Any]) -> dict[str, Any]:
    return {"steps": plan.config.steps, "slots": plan.config.prompts_per_step, "seed": plan.config.seed}


def dev_prompts(
    plan: Plan[Any], datasets: Sequence[Dataset], ask: Ask, usable: Callable[[Example], bool] = ANY.met_by
) -> list[Prompt]:
    """At most --eval-prompts of the dev split, from each data set in turn, whatever the seed."""
    if not plan.config.eval_every:
        return []
    queues = [
        filter(plan.fits, map(ask, filter(usable, sorted(d.split("dev"), key=lambda e: dev_order(e.id)))))
        for d in sorted(datasets, key=lambda dataset: dataset.name)
    ]
    return list(islice(curriculum.in_turn(queues), plan.config.eval_prompts))


def gradings(
    plan: Plan[Any], task: Task, tokens: int, work: Callable[[Example, Sequence[str]], Work]
) -> Callable[[int], list[Work]]:
    """What `billed` projects where a group is one grading: for first draws, with no two completions alike.

    tokens: how much of a completion the judge typically reads.
    """
    group = [typical_text(min(plan.config.max_new_tokens, tokens))] * plan.config.num_generations
    lone = [typical_text(min(plan.config.eval_tokens, tokens))]

    def works(done: int) -> list[Work]:
        training = [work(task.draw(*place, 0).info, group) for place in plan.places(done)]
        return training + [work(prompt.info, lone) for prompt in task.dev] * plan.evaluations(done)

    return works
