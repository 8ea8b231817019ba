"""The rows of an evaluation by key, and the one way in which they all write."""

from dataclasses import replace

from evals import lineage
from evals.baselines import RUN
from evals.bench import run_at
from evals.config import EvalConfig
from evals.writers import Model
from grpo.run import folder
from grpo.types import RunError
from rewards.cor import recipe as cor

MODEL_TOKENS = 4096
"""The longest reply of a model that no run made."""

Rows = dict[str, list[Model]]


def own_model(options: EvalConfig) -> Model:
    if options.model:
        return Model.find(options.model, options.step)
    return run_at(options.run_dir or folder.latest(), options.step)


def reward_of(model: Model) -> str:
    """A supervised run has its recipe's name too."""
    return " ".join(model.settings.get("reward", ()))


def rates_itself(model: Model) -> bool:
    return bool(model.run and reward_of(model) == "cor" and cor.asks_for_ratings(folder.describe(model.run)))


def rows_of(options: EvalConfig) -> Rows:
    own = own_model(options)
    rows = {RUN: [own, *(run_at(run, options.step) for run in options.seed_runs)]}
    usual = ["B2"] if own.run and not options.benchmarks else []
    for spec in dict.fromkeys(options.baselines or usual):
        name, _, source = spec.partition("=")
        if spec == "B2" and not own.run:
            raise RunError(f"--baselines B2 is a run's model before training, and {own} is no run.")
        if spec == "B2":
            rows[spec] = [own.untrained()]
        elif name and source and name not in (RUN, "B2", "none"):
            rows.setdefault(name, []).append(Model.find(source))
        elif spec != "none":
            raise RunError(
                f"--baselines {spec}: write B2, none, or NAME=RUN_OR_MODEL with a name of your own."
            )
    for name, models in rows.items():
        lineage.check_seeds(name, models)
    return rows


def writing(model: Model, own: Model, options: EvalConfig) -> Model:
    """The model under the evaluation's limits and seed, in a form that either sampler takes."""
    config = model.config
    # Whole weights are loaded as a model, under an empty adapter: half the memory. A server keeps its model.
    if not config.lora_rank and "://" not in options.rollout:
        if model.weights and (model.weights / "tokenizer_config.json").exists():
            config, model = replace(config, model=str(model.weights)), Model(config)
        if not model.weights:
            config = replace(config, lora_rank=8, lora_alpha=None)
    config = replace(
        config,
        max_new_tokens=options.max_new_tokens or (own.config.max_new_tokens if own.run else MODEL_TOKENS),
        min_new_tokens=0,
        max_prompt_tokens=None,
        eval_every=0,
        thinking=own.config.thinking if options.thinking is None else options.thinking,
        seed=options.seed,
        rollout=options.rollout,
        tensor_parallel=options.tensor_parallel,
    )
    return replace(model, config=config)
