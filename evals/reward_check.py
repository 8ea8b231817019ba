"""Try the functional reward before any training, with the flags of `train.py --reward functional`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, Literal

import yaml

from data.gold import FEWEST_ANSWERS, Gold, rankable, require_answers
from data.sources import open_all
from data.types import Example
from evals import probes, reward_report, writers
from evals.probes import Probed
from evals.progress import each
from grpo.advantages import group_advantages
from grpo.config import Config
from grpo.runtime import cli, output
from grpo.runtime.display import say
from grpo.types import Fits, RunError, flag
from judge.grading import Judge
from judge.types import JudgeConfig
from rewards.alignment import constant
from rewards.config import RewardConfig
from rewards.writer.questions import training_prompt, writer_prompt

FORMAT = 1
TRIES = 5
"""Questions tried for each one wanted, so that a judge that ties everything is not paid for a whole split."""

Resolve = Callable[[cli.Settings], cli.Settings]


@dataclass(frozen=True, kw_only=True)
class CheckConfig:
    """Reward check"""

    config: str = ""
    """A YAML file of training settings, or a preset."""
    split: Literal["train", "dev"] = "train"
    """Where the questions come from."""
    limit: int = 20
    """Questions in all, taken from the data sets in turn."""
    num_eval_runs: int = 3
    """Gradings of the human and the sampled rubrics, which show the judge's own noise."""
    dry_run: bool = False
    """Print the projected cost; load no weights and call no judge."""
    output: str = ""
    """A .json, .csv, .md or .tex file for the results."""

    def __post_init__(self) -> None:
        for name in ("limit", "num_eval_runs"):
            if (value := getattr(self, name)) < 1:
                raise RunError(f"{flag(name)} is {value}: it must be 1 or more.")


def command(arguments: Sequence[str], resolve: Resolve) -> None:
    classes = (CheckConfig, RewardConfig, Config, JudgeConfig)
    flags = cli.read_flags(classes, arguments, usage="%(prog)s reward [options]", about=__doc__)
    options, settings = cli.build(CheckConfig, flags), _settings(flags, resolve)
    reward, config = cli.build(RewardConfig, settings), cli.build(Config, settings)
    if reward.reward != ("functional",) or not reward.use_functional:
        raise RunError("this checks the functional reward: give --reward functional --use-functional on.")
    judge = Judge(cli.build(JudgeConfig, settings), dry=options.dry_run)
    gold = Gold(judge, reward.num_evals, reward.answer_model, reward.answer_tokens)
    if options.output and not options.dry_run:
        output.check(options.output)

    from grpo.model.tokens import Codec  # Only now, so that a wrong flag does not wait for torch.

    fits = Codec(config).fits
    datasets = open_all(reward.data, reward.columns, drop_near_duplicates=reward.drop_near_duplicates)
    pools = {dataset.name: dataset.split(options.split) for dataset in datasets}
    left_out: dict[str, Counter[str]] = {name: Counter() for name in pools}
    usable = [_usable(pool, reward, fits, left_out[name]) for name, pool in pools.items()]
    waiting = [example for turn in zip_longest(*usable) for example in turn if example]

    def fixed(example: Example) -> Any:
        return probes.fixed_rubrics(example, pools[example.dataset], config.seed)

    first = waiting[: options.limit]
    works = gold.work(first)
    for example in first:
        works += probes.work(
            gold.sketch(example), fixed(example), config.num_generations, options.num_eval_runs
        )
    projection = judge.project(works)
    if options.dry_run:
        questions = dict(Counter(example.dataset for example in first))
        plan = {"judge": judge.name, "questions": questions, "projection": projection.summary()}
        say(yaml.safe_dump(plan, sort_keys=False))
        return
    say(str(projection))
    judge.afford(projection)
    judge.check()
    judge.afford(judge.project(works))  # An Azure deployment's prices are known only from the trial call.
    gold.check()

    chosen = _choose(waiting[: TRIES * options.limit], options.limit, gold, left_out)
    if not chosen:
        reasons = {name: dict(counts) for name, counts in left_out.items()}
        raise RunError(
            f"the {options.split} split has no question to try the reward on. Left out: {reasons}."
        )
    prompts = [training_prompt(*pair, reward, config.seed, fits, n) for n, pair in enumerate(chosen)]
    sampling: Any = {"temperature": config.temperature, "samples": config.num_generations}
    groups = writers.write(writers.Model(config), prompts, cache_dir=judge.config.cache_dir, **sampling)
    runs = 1 if judge.backend.deterministic else options.num_eval_runs

    # One question's gradings follow each other, so that the provider still holds their shared prefix.
    def probe(index: int) -> Probed:
        example, scores = chosen[index]
        return probes.probe(example, scores, fixed(example), groups[index], judge, reward, runs)

    probed = each("rubrics", probe, range(len(chosen)), judge)
    described = asdict(options) | asdict(reward) | asdict(config) | asdict(judge.config)
    results = {"format": FORMAT, "judge": judge.name, "settings": described}
    _report(probed, left_out, config, judge, results, options.output)


def _settings(flags: cli.Settings, resolve: Resolve) -> cli.Settings:
    try:
        return resolve(flags)
    except RunError:  # Neither a flag nor --config names a reward. Any other fault comes up again.
        return resolve({"reward": ("functional",)} | flags)


def _usable(
    pool: Sequence[Example], reward: RewardConfig, fits: Fits, left_out: Counter[str]
) -> list[Example]:
    require_answers(pool, reward.answer_model)
    ranked = [example for example in pool if rankable(example, reward.answer_model)]
    kept = [example for example in ranked if fits(writer_prompt(example))]
    left_out += Counter({f"under {FEWEST_ANSWERS} answers": len(pool) - len(ranked)})
    left_out += Counter({"prompt too long": len(ranked) - len(kept)})
    return kept


def _choose(
    waiting: Sequence[Example], limit: int, gold: Gold, left_out: dict[str, Counter[str]]
) -> list[tuple[Example, list[float]]]:
    """As in training, a question whose gold scores are missing or all alike is replaced."""
    chosen: list[tuple[Example, list[float]]] = []
    while waiting and (count := limit - len(chosen)):
        batch, waiting = waiting[:count], waiting[count:]
        for example, found in zip(batch, each("gold scores", gold.of, batch, gold.judge), strict=True):
            if found is None:
                why = gold.unscored[f"{example.dataset}/{example.id}"]
                left_out[example.dataset][f"unscored gold ({why})"] += 1
            elif constant(found[1]):
                left_out[example.dataset]["constant gold"] += 1
            else:
                chosen.append(found)
    return chosen


def _report(
    probed: Sequence[Probed],
    left_out: dict[str, Counter[str]],
    config: Config,
    judge: Judge,
    results: dict[str, Any],
    path: str,
) -> None:
    normalise = partial(
        group_advantages, threshold=config.zero_std_threshold, relative=config.relative_threshold
    )
    tables: list[output.Table] = []
    results["datasets"] = {}
    for name, counts in left_out.items():
        own = [question for question in probed if question.example.dataset == name]
        some, figures = reward_report.report(name, own, counts, normalise, judge.backend.deterministic)
        tables += some
        results["datasets"][name] = figures
    output.show(tables)
    if spent := judge.spend():
        say(spent)
    if path:
        questions = [
            {"dataset": q.example.dataset, "id": q.example.id, "gold": q.gold}
            | {"rubrics": [asdict(probe) for probe in q.probes]}
            for q in probed
        ]
        output.save(path, tables, results | {"counters": judge.counters(), "questions": questions})
        say(f"The results are in {path}")
