"""What every kind of evaluation starts from: the run with its settings, its data, its judge and its rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, fields, replace
from functools import cached_property

from data.gold import Gold
from data.sources import Dataset, dataset_of, open_all
from data.version import data_version
from evals import lineage, writers
from evals.config import RUN, UNTRAINED, EvalConfig
from evals.pools import Pools
from evals.writers import Model, run_at
from grpo.run import folder
from grpo.runtime import cli
from grpo.runtime.display import say
from grpo.types import Fits, Prompt, RunError
from judge.grading import Judge
from judge.types import JudgeConfig, Text
from rewards.writer.config import WriterConfig


class Bench:
    """Creating it loads no weights and calls no judge."""

    def __init__(self, options: EvalConfig, flags: cli.Settings) -> None:
        self.options = options
        find = Model.find if options.model else run_at
        model = find(options.model or options.run_dir or folder.latest(), options.step)
        self.own = model.under(rollout=options.rollout, tensor_parallel=options.tensor_parallel)
        self.seeds = [self.own, *(run_at(run, options.step) for run in options.seed_runs)]
        classes = (WriterConfig, JudgeConfig)
        known = {spec.name for cls in classes for spec in fields(cls)}
        settings = cli.convert(classes, {k: v for k, v in model.settings.items() if k in known}, str)
        if flags.get("judge", settings.get("judge")) != settings.get("judge"):
            # Prices without a model name belong to the run's judge, not to this one.
            settings["judge_prices"] = tuple(p for p in settings.get("judge_prices", ()) if "=" in str(p))
        self.writer = cli.build(WriterConfig, settings | flags)
        """Only its settings for gold scores are used."""
        self.judging = cli.build(JudgeConfig, settings | flags)
        usual = "judge" if flags.get("judge") else model.settings.get("graded_by", "rule")
        self.graded_by: str = options.graded_by or usual

    @cached_property
    def judge(self) -> Judge:
        """Made on first use, so that a rule-based evaluation needs no API key."""
        return Judge(self.judging, dry=self.options.dry_run)

    @cached_property
    def gold(self) -> Gold:
        return self.writer.gold(self.judge)

    def datasets(self, *, drop_near_duplicates: bool = True) -> list[Dataset]:
        options, settings = self.options, self.own.settings
        specs = list(options.data or settings.get("data", ()))
        if options.dataset_name:
            files = {n: [s for s in specs if dataset_of(s) == n] for n in options.dataset_name}
            specs = [spec for name, given in files.items() for spec in given or [name]]
        columns = options.columns or tuple(settings.get("columns", ()))
        with data_version(settings.get("data_version")):
            return open_all(specs, columns, drop_near_duplicates=drop_near_duplicates)

    def unseen(self, datasets: Sequence[Dataset], models: Sequence[Model]) -> Pools:
        """The split's questions, minus those trained on: a file's holdout may be the Hub's train split."""
        pools, met = Pools.of(datasets, self.options.split), lineage.trained_on(models)
        if self.options.held_out:
            return pools.without(lambda example: met(example) and "trained on")
        for name, pool in pools.examples.items():
            if seen := sum(map(met, pool)):
                say(f"warning: {seen} of {name}'s {len(pool)} questions were trained on.")
        return pools

    def answering(self, find: Callable[[str, str], Model]) -> dict[str, list[Model]]:
        """The run, each NAME=SOURCE as `find(name, source)` accepts it, and the untrained model."""
        rows = {RUN: self.seeds}
        for name, sources in self.options.named_baselines().items():
            if name != UNTRAINED:
                if not all(sources):
                    raise RunError(f"--baselines {name} is for rubric writers. Here, write NAME=RUN.")
                rows[name] = [find(name, source) for source in sources]
        for name, models in rows.items():
            lineage.check_seeds(name, models)
        if self.options.baselines != ("none",):
            rows[UNTRAINED] = [self.own.untrained()]
        return {name: list(map(self.held, models)) for name, models in rows.items()}

    def held(self, model: Model) -> Model:
        """The model with the run's length limits and sampler, so that all rows are comparable."""
        names = ("max_new_tokens", "min_new_tokens", "max_prompt_tokens", "rollout", "tensor_parallel")
        turns = ("max_turns", "max_episode_tokens", "max_reply_tokens")
        return model.under(**{name: getattr(self.own.config, name) for name in (*names, *turns)})

    def write(self, model: Model, prompts: Iterable[Prompt], repeats: int = 0) -> list[list[Text]]:
        """[prompt][repeat]. Greedy decoding is deterministic, so it is done once."""
        temperature, repeats = self.options.temperature, repeats or self.options.num_eval_runs
        samples, cache = repeats if temperature else 1, self.judging.cache_dir
        written = writers.write(model, [*prompts], temperature=temperature, samples=samples, cache_dir=cache)
        return [texts * (repeats // samples) for texts in written]

    def judged(self) -> dict[str, object]:
        """The judge's entries in the results. Call it after grading."""
        gold = {"num_evals": self.writer.num_evals, "answer_model": self.writer.answer_model}
        settings = asdict(self.options) | asdict(self.judge.config) | gold
        return {"judge": self.judge.name, "settings": settings, "counters": self.judge.counters()}


def fits_all(models: Iterable[Model]) -> Fits:
    """Whether a prompt is within the limit of every one of the models."""
    from grpo.model.tokens import Codec

    codecs = list(map(Codec, dict.fromkeys(replace(model.config, seed=0) for model in models)))
    return lambda prompt: all(codec.fits(prompt) for codec in codecs)
