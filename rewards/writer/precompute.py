"""`python -m data precompute`: the missing answers and the gold scores, ahead of a run."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

import yaml

from data import sources
from data.curriculum import in_turn
from data.gold import FEWEST_ANSWERS, Gold, rankable, require_answers
from data.precompute import Precompute, Task
from data.types import DataError, Example
from grpo.run import folder
from grpo.runtime import cli
from grpo.runtime.display import console, say
from grpo.types import RunError
from judge.grading import Judge
from judge.spend.projection import Projection
from judge.types import JudgeConfig, JudgeError
from rewards import recipes
from rewards.job import assemble
from rewards.plan import DataConfig, Runs
from rewards.settings import SETTINGS, resolve
from rewards.writer.config import WriterConfig


@dataclass(frozen=True, kw_only=True)
class PrecomputeConfig:
    """Questions"""

    dataset: tuple[str, ...] = ()
    """NAME (from the Hub), NAME=PATH, or your own table."""
    split: tuple[Literal["train", "dev", "holdout", "all"], ...] = ("all",)
    """train, dev, holdout or all, or several. If unset: all."""
    limit: int | None = None
    """Use only the first N questions, taken from the data sets in turn, as in evaluation."""
    config: str = ""
    """Precompute only the questions that a run with this config will draw. train.py's flags also work."""
    dry_run: bool = False
    """Print the counts and the projected cost of what is not yet cached, and make no call."""
    output: str = ""
    """A JSON Lines file for each question's answers and gold scores."""

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise DataError(f"--limit is {self.limit}: it must be 1 or more.")


MAIN = {
    *(spec.name for cls in (PrecomputeConfig, JudgeConfig) for spec in fields(cls)),
    *("data", "columns", "drop_near_duplicates", "num_evals", "answer_model", "answer_tokens"),
}
"""What a bare --help shows."""


def command(arguments: Sequence[str], runs: Callable[[str], Runs]) -> None:
    usage = "%(prog)s precompute --dataset NAME[=PATH]... | --config FILE [options]"
    about = "Generate missing answers and compute gold scores. Both are cached, so you pay only once."
    of_run = any(word.partition("=")[0] in ("--config", "--reward", "--resume") for word in arguments)
    classes = (PrecomputeConfig, *(SETTINGS if of_run else (DataConfig, WriterConfig, JudgeConfig)))
    usual = recipes.all_defaults() if of_run else {}
    flags = cli.read_flags(classes, arguments, usage=usage, about=about, main=MAIN, overrides=usual)
    options = cli.build(PrecomputeConfig, flags)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise RunError("precompute runs in one process. Start it with python, not torchrun.")
    if options.dataset:
        flags["data"] = options.dataset + flags.get("data", ())
    settings = resolve(flags) if of_run else flags
    if of_run and not flags.keys() & {"split", "limit"}:
        _for_run(settings, options, runs(settings.get("cache_dir", "")))
    else:
        _for_datasets(settings, options)


def _for_datasets(settings: cli.Settings, options: PrecomputeConfig) -> None:
    reward, config = cli.build(WriterConfig, settings), cli.build(JudgeConfig, settings)
    data, pools = cli.build(DataConfig, settings), []
    sources.require(data.data)
    for dataset in data.datasets():
        require_answers(dataset.examples, reward.answer_model)
        pools.append([e for e in dataset.examples if {e.split, "all"} & set(options.split)])
        few = sum(not rankable(example, reward.answer_model) for example in pools[-1])
        left_out = {f"left out without --answer-model: under {FEWEST_ANSWERS} answers": few} if few else {}
        say(*sources.count_lines({dataset.name: dataset.summary() | left_out}))
    usable = (filter(partial(rankable, answer_model=reward.answer_model), pool) for pool in pools)
    if not (examples := list(in_turn(usable))[: options.limit]):
        raise DataError(f"--split {' '.join(options.split)} has no question with answers to rank.")

    gold = reward.gold(Judge(config, dry=True))
    projection = _project(gold, examples, options)
    if options.dry_run:
        return
    if not projection.total.calls:  # Then not even a trial call is made.
        with suppress(JudgeError):
            kept = dict(enumerate(filter(None, map(gold.of, examples))))
            return _finish(Precompute(gold, console, kept), options)
    gold = reward.gold(Judge(config))
    _run(gold, examples, [partial(gold.of, example) for example in examples], options)


def _for_run(settings: cli.Settings, options: PrecomputeConfig, runs: Runs) -> None:
    job, _ = assemble(settings, runs)
    say("\n".join(sources.count_lines(job.about.data)))
    recipe: Any = getattr(job.task.draw, "__self__", None)
    if not isinstance(gold := getattr(recipe, "gold", None), Gold):
        return say("This run needs no gold scores: there is nothing to precompute.")
    places = [(step, slot, 0) for step, slot in recipe.plan.places()]
    examples = [recipe.questions.example(*place) for place in places]
    _project(gold, examples, options)
    if not options.dry_run:
        tasks = [partial(lambda place: job.task.draw(*place).info, place) for place in places]
        _run(gold, examples, tasks, options)


def _project(gold: Gold, examples: Sequence[Example], options: PrecomputeConfig) -> Projection:
    """Say what the questions will cost, and refuse if that exceeds --max-cost."""
    projection = gold.judge.project(gold.work(examples))
    say(f"Questions: {len(examples)}, judged by {gold.judge.name}. {projection}")
    if options.dry_run:
        say(yaml.safe_dump({"projection": projection.summary()}, sort_keys=False).rstrip())
    else:
        gold.judge.afford(projection)
        if options.output:
            folder.writable(Path(options.output))
    return projection


def _run(gold: Gold, examples: Sequence[Example], tasks: Sequence[Task], options: PrecomputeConfig) -> None:
    gold.judge.check()
    # Again, because only the trial reply shows which model a deployment is, and so its prices.
    gold.judge.afford(gold.judge.project(gold.work(examples)))
    gold.check()
    work = Precompute(gold, console)
    try:
        work.run(tasks)
    except BaseException:
        say("\n".join([*work.summary(), "Stopped early. Repeat the command to resume."]))
        raise
    _finish(work, options)


def _finish(work: Precompute, options: PrecomputeConfig) -> None:
    say("\n".join(work.summary()))
    if options.output:
        folder.write_whole(folder.writable(Path(options.output)), work.records())
    if work.gold.unscored:
        raise DataError("the questions named above stayed unscored. Repeat the command to retry only those.")
