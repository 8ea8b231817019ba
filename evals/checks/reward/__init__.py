"""Try the functional reward before any training, with the flags of `train.py --reward functional`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal

from data.gold import FEWEST_ANSWERS, rankable, require_answers
from data.types import Example
from data.version import data_version
from evals import writers
from evals.checks.reward import probes, report
from evals.checks.reward.probes import Probed
from evals.config import require_counts
from evals.kinds.writer import with_gold
from evals.pipeline import each
from evals.pools import Pools
from evals.run import admit, deliver, show_plan
from grpo.advantages import group_advantages
from grpo.config import Config
from grpo.runtime import cli, output
from grpo.types import RunError
from judge.grading import Judge
from judge.rubric import Rubric
from judge.types import JudgeConfig
from rewards import recipes
from rewards.plan import DataConfig
from rewards.settings import SETTINGS, resolve
from rewards.writer.config import WriterConfig
from rewards.writer.questions import training_prompt
from rewards.writing import writer_prompt

FORMAT = 1
TRIES = 5
"""Questions tried for each one wanted, so that a judge that ties everything is not paid for a whole split."""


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
        require_counts(self, "limit", "num_eval_runs")


def command(arguments: Sequence[str]) -> None:
    options, settings = _read(arguments)
    reward, config = cli.build(WriterConfig, settings), cli.build(Config, settings)
    judge = Judge(cli.build(JudgeConfig, settings), dry=options.dry_run)
    gold = reward.gold(judge)
    if options.output and not options.dry_run:
        output.check(options.output)

    from grpo.model.tokens import Codec  # Only now, so that a wrong flag does not wait for torch.

    with data_version(settings.get("data_version")):
        fits, pools = Codec(config).fits, Pools.of(cli.build(DataConfig, settings).datasets(), options.split)
    for pool in pools.examples.values():
        require_answers(pool, reward.answer_model)
    few = f"under {FEWEST_ANSWERS} answers"
    ranked = pools.without(lambda example: not rankable(example, reward.answer_model) and few)
    usable = ranked.without(lambda example: not fits(writer_prompt(example)) and "prompt too long")
    waiting = usable.take(TRIES * options.limit)

    def fixed(example: Example) -> dict[str, Rubric | None]:
        return probes.fixed_rubrics(example, pools.examples[example.dataset], config.seed)

    first, runs = waiting[: options.limit], options.num_eval_runs
    works = gold.work(first)
    for example in first:
        works += probes.work(gold.sketch(example), fixed(example), config.num_generations, runs)
    if options.dry_run:
        counts = dict(Counter(example.dataset for example in first))
        return show_plan(judge=judge.name, questions=counts, projection=judge.project(works).summary())
    admit(judge, works)
    gold.check()

    def unscored(example: Example) -> str:
        return f"unscored gold ({gold.unscored[example.name]})"

    chosen = [(q.example, q.about["gold"]) for q in with_gold(waiting, options.limit, gold, pools, unscored)]
    pools.require(chosen, options.split, "try the reward")
    prompts = [training_prompt(*pair, reward, config.seed, fits, n) for n, pair in enumerate(chosen)]
    sampling: Any = {"temperature": config.temperature, "samples": config.num_generations}
    groups = writers.write(writers.Model(config), prompts, cache_dir=judge.config.cache_dir, **sampling)
    runs = 1 if judge.backend.deterministic else runs

    # One question's gradings follow each other, so that the provider still holds their shared prefix.
    def probe(index: int) -> Probed:
        example, scores = chosen[index]
        return probes.probe(example, scores, fixed(example), groups[index], judge, reward, runs)

    probed = each("rubrics", probe, range(len(chosen)), judge.config.judge_concurrency)
    tables, found = _report(probed, pools, config, judge.backend.deterministic)
    described = asdict(options)
    for cls in SETTINGS:
        described |= asdict(cli.build(cls, settings))
    results = {"format": FORMAT, "judge": judge.name, "settings": described, "counters": judge.counters()}
    deliver(tables, results | found, [options.output], judge)


def _read(arguments: Sequence[str]) -> tuple[CheckConfig, cli.Settings]:
    """The command's own options, and the settings that training would have."""
    usage, usual = "%(prog)s reward [options]", {"functional": recipes.defaults(["functional"], debug=False)}
    flags = cli.read_flags((CheckConfig, *SETTINGS), arguments, usage=usage, about=__doc__, overrides=usual)
    options = cli.build(CheckConfig, flags)
    try:
        settings = resolve(flags)
    except RunError:  # Neither a flag nor --config names a reward. Any other fault comes up again.
        settings = resolve({"reward": ("functional",)} | flags)
    if settings["reward"] != ("functional",) or not settings.get("use_functional", True):
        raise RunError("this checks the functional reward: give --reward functional --use-functional on.")
    return options, settings


def _report(
    probed: Sequence[Probed], pools: Pools, config: Config, deterministic: bool
) -> tuple[list[output.Table], dict[str, Any]]:
    normalise = partial(
        group_advantages, threshold=config.zero_std_threshold, relative=config.relative_threshold
    )
    tables, datasets = [], {}
    for name, left_out in pools.left_out.items():
        own = [question for question in probed if question.example.dataset == name]
        some, datasets[name] = report.report(name, own, left_out, normalise, deterministic)
        tables += some
    return tables, {"datasets": datasets, "questions": [question.stored() for question in probed]}
