"""What every evaluation of a run stands on: its settings, its data, the judge, and the models' texts."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import asdict, fields, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

from data.gold import Gold
from data.sources import dataset_of, open_all
from data.types import Example
from evals import lineage, writers
from evals.config import EvalConfig, Step
from evals.writers import Model, Written
from grpo.run import folder
from grpo.runtime import cli
from grpo.runtime.display import say
from grpo.types import Fits, Prompt, RunError
from judge.grading import Judge
from judge.types import JudgeConfig
from rewards.config import RewardConfig

T = TypeVar("T")
Pools = dict[str, list[Example]]
LeftOut = dict[str, Counter[str]]


class Bench:
    """Making one loads no weights and calls no judge."""

    def __init__(self, options: EvalConfig, flags: cli.Settings, recipes: Container[str]) -> None:
        self.options = options
        model = run_at(options.run_dir or folder.latest(), options.step)
        self.config = replace(model.config, rollout=options.rollout, tensor_parallel=options.tensor_parallel)
        self.own = [replace(model, config=self.config), *(run_at(r, options.step) for r in options.seed_runs)]
        self.recipe = lineage.recipe_of(model)
        if self.recipe not in recipes:
            raise RunError(
                f"{model.run} was trained on {self.recipe}, which has no evaluation of its own. "
                "Give --benchmarks, such as gsm8k, or train with --eval-data FILE --eval-every N."
            )
        classes = (RewardConfig, JudgeConfig)
        known = {spec.name for cls in classes for spec in fields(cls)}
        settings = cli.convert(classes, {k: v for k, v in model.settings.items() if k in known}, str)
        if flags.get("judge", settings.get("judge")) != settings.get("judge"):
            settings.pop("judge_prices", None)  # They are another model's.
        settings |= {name: value for name, value in flags.items() if name != "data"}
        self.reward = reward = cli.build(RewardConfig, settings)
        self.judging = cli.build(JudgeConfig, settings)
        specs = list(options.data or reward.data)
        if options.dataset_name:
            files = {n: [s for s in specs if dataset_of(s) == n] for n in options.dataset_name}
            specs = [spec for name, given in files.items() for spec in given or [name]]
        # BBQ's figures are published for all of its templates, and the whole has no holdout to guard.
        whole = self.recipe == "fairness" and options.split == "all"
        self.datasets = open_all(specs, reward.columns, drop_near_duplicates=not whole)

    @cached_property
    def judge(self) -> Judge:
        """Made on first use, so that an evaluation by rule needs no key."""
        return Judge(self.judging, dry=self.options.dry_run)

    @cached_property
    def gold(self) -> Gold:
        return Gold(self.judge, self.reward.num_evals, self.reward.answer_model, self.reward.answer_tokens)

    def unseen(self, models: Sequence[Model]) -> tuple[Pools, LeftOut]:
        """The split's questions, less those trained on: a file's holdout may be the Hub's train split."""
        met = lineage.trained_on(models)
        pools, left_out = {}, {}
        for dataset in self.datasets:
            pool = dataset.split(self.options.split)
            fresh = [example for example in pool if not met(example)]
            held_out = self.options.split in ("dev", "holdout")
            if not held_out and (seen := len(pool) - len(fresh)):
                say(f"warning: {seen} of {dataset.name}'s {len(pool)} questions were trained on.")
            pools[dataset.name] = fresh if held_out else pool
            left_out[dataset.name] = +Counter({"trained on": len(pool) - len(pools[dataset.name])})
        return pools, left_out

    def fits(self, models: Sequence[Model]) -> Fits:
        """Whether a prompt is within the limit of every one of the models."""
        from grpo.model.tokens import Codec

        configs = {(model.config.start_model, model.config.thinking): model.config for model in models}
        codecs = list(map(Codec, configs.values()))
        return lambda prompt: all(codec.fits(prompt) for codec in codecs)

    def write(self, model: Model, prompts: Sequence[Prompt]) -> list[list[Written]]:
        """[prompt][repeat]. Greedy writing would repeat itself, so it is done once."""
        temperature, runs = self.options.temperature, self.options.num_eval_runs
        samples, cache = runs if temperature else 1, self.judging.cache_dir
        written = writers.write(model, prompts, temperature=temperature, samples=samples, cache_dir=cache)
        return [texts * (runs // samples) for texts in written]

    def describe(self, judge: Judge | None) -> dict[str, Any]:
        gold = {"num_evals": self.reward.num_evals, "answer_model": self.reward.answer_model}
        return {
            "weights": str(self.own[0].weights),
            "step": self.own[0].step,
            "judge": judge.name if judge else "rule",
            "settings": asdict(self.options) | (asdict(judge.config) | gold if judge else {}),
            "data": {dataset.name: dataset.summary() for dataset in self.datasets},
        }


def in_turn(pools: Sequence[Iterable[T]]) -> list[T]:
    return [example for turn in zip_longest(*pools) for example in turn if example]


def run_at(path: str | Path, step: Step = None) -> Model:
    if not (model := Model.find(path, step)).run:
        raise RunError(f"{path} is not a run folder: it has no config.yaml.")
    return model
