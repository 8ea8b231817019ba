"""Data commands. Each has its own --help.

prepare     write data sets as Parquet files, for a machine without the Hub
precompute  write the missing answers and make the gold scores, ahead of a run
rubrics     let a trained writer write rubrics for your questions
rate        put self-ratings into s1K's reasoning, for `train.py sft --reward cor`
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from data import sources
from data.config import GoldConfig, PrecomputeConfig, PrepareConfig, RateConfig
from data.gold import FEWEST_ANSWERS, Gold, rankable, require_answers
from data.precompute import Precompute, Task, first
from data.tables import prepared, rated
from data.types import DataError, Example
from grpo.run import folder
from grpo.runtime import cli
from grpo.runtime.display import console, say
from grpo.types import RunError
from judge.grading import Judge
from judge.spend.projection import Projection
from judge.types import JudgeConfig, JudgeError
from rewards.config import RewardConfig
from rewards.cor import rate as cor_rate
from rewards.cor import survey
from rewards.job import assemble
from rewards.settings import SETTINGS, resolve


def prepare(arguments: Sequence[str]) -> None:
    usage = "%(prog)s prepare --dataset NAME[=PATH]... --output DIR"
    about = "Write each data set as one Parquet file, which --data NAME=FILE reads."
    options = cli.build(PrepareConfig, cli.read_flags([PrepareConfig], arguments, usage=usage, about=about))
    specs = _given(options.dataset + options.data)
    if own := [spec for spec in specs if not sources.parse_spec(spec)[0]]:
        known = ", ".join(sources.ADAPTERS)
        raise DataError(
            f"--dataset {own[0]}: write NAME or NAME=PATH, of {known}. Own tables are read as is."
        )
    datasets = sources.open_all(specs, drop_near_duplicates=False)
    for whole, clean in zip(datasets, sources.without_near_duplicates(datasets), strict=True):
        path = folder.writable(Path(options.output, f"{whole.name}.parquet"))
        prepared.write(path, whole.name, whole.examples, whole.notes, clean.examples)
        _show_counts({clean.name: clean.summary()})
        say(f"Wrote {path}. Read it with --data {whole.name}={path}")


def precompute(arguments: Sequence[str]) -> None:
    usage = "%(prog)s precompute --dataset NAME[=PATH]... | --config FILE [options]"
    about = "Write the missing answers and make the gold scores. What is kept is never paid for again."
    of_run = any(word.partition("=")[0] in ("--config", "--reward", "--resume") for word in arguments)
    classes = (PrecomputeConfig, *(SETTINGS if of_run else (GoldConfig, JudgeConfig)))
    flags = cli.read_flags(classes, arguments, usage=usage, about=about)
    options = cli.build(PrecomputeConfig, flags)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise RunError("precompute runs in one process. Start it with python, not torchrun.")
    if options.dataset:
        flags["data"] = options.dataset + flags.get("data", ())
    settings = resolve(flags) if of_run else flags
    if of_run and not flags.keys() & {"split", "limit"}:
        _for_run(settings, options)
    else:
        _for_datasets(settings, options)


def rubrics(arguments: Sequence[str]) -> None:
    from evals import authoring

    authoring.command(arguments)


def rate(arguments: Sequence[str]) -> None:
    usage = "%(prog)s rate --data s1k[=PATH] [BENCHMARK=PATH]... --output FILE [options]"
    about = "Rate each of s1K's traces with the reward's own scorer, by rule or by the judge."
    flags = cli.read_flags((RateConfig, JudgeConfig), arguments, usage=usage, about=about)
    options, config = cli.build(RateConfig, flags), cli.build(JudgeConfig, flags)
    path = Path() if options.dry_run else folder.writable(Path(options.output))
    judged = options.graded_by == "judge" if options.graded_by else bool(config.judge)
    judge = Judge(config, dry=options.dry_run) if judged else None
    examples, lines = survey.survey(options, path)
    say("\n".join(lines))
    if judge:
        projection = judge.project(cor_rate.works(examples))
        say(f"Rows: {len(examples)}, judged by {judge.name}. {projection}")
        if options.dry_run:
            say(yaml.safe_dump({"projection": projection.summary()}, sort_keys=False).rstrip())
        elif projection.total.calls:
            judge.afford(projection)
            judge.check()
            judge.afford(judge.project(cor_rate.works(examples)))  # The trial reply showed the prices.
    if options.dry_run:
        return
    try:
        done = list(filter(None, cor_rate.rate_all(examples, judge)))
    finally:
        if judge and judge.spend():
            say(judge.spend())
    if done:
        folder.write_whole(path, "".join(rated.line_of(e, judge.name if judge else "rule") for e in done))
        say(f"Wrote {len(done)} rows to {path}. Read it with --data s1k={path}")
    if judge and len(done) < len(examples):
        raise DataError(
            f"{len(examples) - len(done)} of {len(examples)} rows stayed unrated and were not written "
            f"({judge.last_failure}). The same command tries only them again."
        )


def _for_datasets(settings: cli.Settings, options: PrecomputeConfig) -> None:
    reward, config = cli.build(RewardConfig, settings), cli.build(JudgeConfig, settings)
    pools = []
    _given(reward.data)
    for dataset in reward.datasets():
        require_answers(dataset.examples, reward.answer_model)
        pools.append([e for e in dataset.examples if {e.split, "all"} & set(options.split)])
        few = sum(not rankable(example, reward.answer_model) for example in pools[-1])
        left_out = {f"left out without --answer-model: under {FEWEST_ANSWERS} answers": few} if few else {}
        _show_counts({dataset.name: dataset.summary() | left_out})
    if not (examples := first(pools, options.limit, reward.answer_model)):
        raise DataError(f"--split {' '.join(options.split)} has no question with answers to rank.")

    def gold_of(*, dry: bool) -> Gold:
        return Gold(Judge(config, dry=dry), reward.num_evals, reward.answer_model, reward.answer_tokens)

    gold = gold_of(dry=True)
    projection = _project(gold, examples, options)
    if options.dry_run:
        return
    if not projection.total.calls:  # Then not even a trial call is made.
        with suppress(JudgeError):
            kept = dict(enumerate(filter(None, map(gold.of, examples))))
            return _finish(Precompute(gold, console, kept), options)
    gold = gold_of(dry=False)
    _run(gold, examples, [partial(gold.of, example) for example in examples], options)


def _for_run(settings: cli.Settings, options: PrecomputeConfig) -> None:
    from evals.authoring import Runs

    job, codec = assemble(settings, Runs(settings.get("cache_dir", "")))
    _show_counts(job.about.data)
    recipe: Any = getattr(job.task.draw, "__self__", None)
    if not isinstance(gold := getattr(recipe, "gold", None), Gold):
        return say("This run needs no gold scores: there is nothing to precompute.")
    steps, slots = range(1, codec.config.steps + 1), range(codec.config.prompts_per_step)
    places = [(step, slot, 0) for step in steps for slot in slots]
    examples = [recipe.questions.example(*place) for place in places]
    _project(gold, examples, options)
    if not options.dry_run:
        _run(
            gold,
            examples,
            [partial(lambda place: job.task.draw(*place).info, place) for place in places],
            options,
        )


def _project(gold: Gold, examples: Sequence[Example], options: PrecomputeConfig) -> Projection:
    """Say what the questions will cost, and refuse what passes --max-cost."""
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
        say("\n".join([*work.summary(), "Stopped early. The same command goes on from here."]))
        raise
    _finish(work, options)


def _finish(work: Precompute, options: PrecomputeConfig) -> None:
    say("\n".join(work.summary()))
    if options.output:
        folder.write_whole(folder.writable(Path(options.output)), work.records())
    if work.gold.unscored:
        raise DataError("the questions named above stayed unscored. The same command tries only them again.")


def _given(specs: Sequence[str]) -> Sequence[str]:
    if not specs:
        raise DataError(f"--dataset is missing: give NAME or NAME=PATH, of {', '.join(sources.ADAPTERS)}.")
    return specs


def _show_counts(data: Mapping[str, Mapping[str, Any]]) -> None:
    for name, counts in data.items():
        say(f"{name}: " + ", ".join(f"{what} {count}" for what, count in counts.items() if what != "sha256"))


COMMANDS: dict[str, Callable[[Sequence[str]], None]] = {
    c.__name__: c for c in (prepare, precompute, rubrics, rate)
}


def command(arguments: Sequence[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in ("--help", "-h"):
        return say(f"usage: grpo-data {'|'.join(COMMANDS)} [options]\n\n{__doc__}")
    if name not in COMMANDS:
        raise RunError(f"there is no command {name}: begin with one of {', '.join(COMMANDS)}.")
    COMMANDS[name](arguments[1:])


def main() -> None:
    try:
        cli.exit_on((RunError, DataError, JudgeError), lambda: command(sys.argv[1:]))
    except SystemExit as stop:
        if stop.code == 130:  # An orderly exit would wait for every call in flight.
            sys.stdout.flush()
            os._exit(130)
        raise


if __name__ == "__main__":
    main()
