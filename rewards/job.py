"""From resolved settings to the `Job` that the loop is handed."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from data.tables.own import load_table
from grpo.api import function_job
from grpo.config import Config
from grpo.run import dev_record, origin
from grpo.runtime import cli
from grpo.shaping import check_tasks
from grpo.types import Job, RunError
from judge.types import JudgeConfig
from rewards import custom, papers, recipes
from rewards.config import Plan, RewardConfig, Runs
from rewards.settings import FREE_ON_RESUME

if TYPE_CHECKING:
    from grpo.model.tokens import Codec


def assemble(settings: cli.Settings, runs: Runs | None = None) -> tuple[Job, "Codec"]:
    """The job that resolved settings describe. Loads no weights.

    runs: needed where --rubrics or --unseen-by names a model or a run.
    """
    reward, config = cli.build(RewardConfig, settings), cli.build(Config, settings)
    judge, recipe = cli.build(JudgeConfig, settings), recipes.recipe_of(reward.reward)
    if reward.eval_data and recipe is not custom:
        raise RunError("--eval-data is for functions of your own. A recipe uses the dev split of its --data.")

    from grpo import sft  # Only now, so that --help and a wrong flag do not wait for torch.
    from grpo.model.tokens import Codec
    from grpo.run import dev

    codec, own = Codec(config), asdict(reward) | asdict(judge)
    plan = Plan(
        reward,
        judge,
        steps=config.steps,
        slots=config.prompts_per_step,
        seed=config.seed,
        attempts=config.max_resamples + 1,
        fits=codec.fits,
        screen=codec.screen,
        thinking=config.thinking,
        prefilled=recipe is not custom and codec.prefilled,
        generations=config.num_generations,
        new_tokens=config.max_new_tokens,
        resamples=config.zero_std == "resample",
        dry=settings.get("dry_run", False),
        runs=runs,
        eval_prompts=config.eval_prompts if config.eval_every else 0,
        eval_tokens=config.eval_tokens,
        evaluations=lambda done: len(dev_record.due(config, continued(config), done)),
    )
    if settings.get("method") == "sft":
        prompts, counts = recipe.demonstrations(plan)
        job = sft.job(prompts, counts, codec, recipe.dev_demonstrations(plan) if config.eval_every else ())
    elif recipe is custom:
        rows = load_table(reward.data, "--data", reward.columns)
        dev_rows = load_table(reward.eval_data, "--eval-data", reward.columns) if reward.eval_data else []
        functions = list(map(custom.load_function, reward.reward))
        job = function_job(config, rows, functions, reward.reward_weights, codec.screen, dev_rows)
        own = {name: own[name] for name in ("reward", "data", "eval_data", "columns")}
    else:
        job = recipe.job(plan)
    if job.method == "grpo":
        check_tasks(config, job.task.names)
    dev.check(job, codec)
    resolved = settings | asdict(config)
    notes = [
        *job.about.notes,
        *origin.notes(resolved),
        *papers.departures(resolved, papers.reference_of(resolved)),
    ]
    if config.eval_every:
        notes.append(f"Evaluating on {len(job.task.dev)} dev prompts, with --eval-every {config.eval_every}.")
    tuning = {name: own.pop(name) for name in sorted(FREE_ON_RESUME & own.keys())}
    about = replace(job.about, settings=own | dict(job.about.settings), tuning=tuning, notes=notes)
    return replace(job, about=about), codec


def continued(config: Config) -> Path | None:
    return Path(config.out).expanduser() if config.resume and config.out else None
