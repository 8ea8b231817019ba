"""Train with GRPO, or after `sft` on demonstrations. `export RUN --output DIR` writes a merged model.

Settings come from flags, then the environment, then --config, then the recipe.
"""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import yaml

from data import sources
from data.tables.own import load_table
from data.types import DataError
from evals.authoring import Runs
from evals.lineage import reference_of
from grpo.api import function_job
from grpo.config import Config
from grpo.model import merged
from grpo.run import dev_record, folder, origin
from grpo.runtime import cli
from grpo.runtime.display import say
from grpo.shaping import check_tasks
from grpo.types import Job, RunError, flag
from judge import types as judging
from judge.types import JudgeConfig, JudgeError
from rewards import custom, papers, recipes
from rewards.config import Plan, RewardConfig
from rewards.rubric import source as rubric_source

if TYPE_CHECKING:
    from grpo.model.tokens import Codec


@dataclass(frozen=True)
class Command:
    """Command"""

    config: str = ""
    """A YAML file, or a preset: dapo, dr-grpo, gspo, collapsed, plan-a, plan-b, study/NAME, cor/NAME."""
    dry_run: bool = False
    """Print the settings, the data counts, the judge's bill and the memory needed; load no weights."""
    gpus: int | None = None
    """How many GPUs --dry-run reckons with; unset, this job's or machine's, or else 8."""
    gpu_memory: float | None = None
    """The GiB of each; unset, this machine's, or else 79."""
    check: bool = False
    """Try every part of the job once, at the longest lengths, and print time and memory. Trains nothing."""


@dataclass(frozen=True)
class Method:
    """In a YAML file, what the word `sft` is on the command line."""

    method: Literal["grpo", "sft"] = "grpo"


SETTINGS = (RewardConfig, Config, JudgeConfig)
MAIN = {
    *("config", "dry_run", "check", "reward", "data", "model", "out", "resume", "debug", "steps"),
    *("eval_every", "prompts_per_step", "num_generations", "max_new_tokens", "temperature", "rollout"),
    *("zero_std", "kl_penalty", "lr", "lora_rank", "judge", "max_cost"),
}
"""What a bare --help shows."""
PRESETS = Path(__file__).parent / "configs"
ENVIRONMENT = {
    "use_contrastive": "USE_CONTRASTIVE",
    "use_functional": "REWARD_USE_FUNCTIONAL",
    "lambda_info": "REWARD_LAMBDA_INFO",
    "lambda_defense": "REWARD_LAMBDA_DEFENSE",
}
# Data may move: a hash guards it.
FREE_ON_RESUME = {"data", "eval_data", "phase_steps", *judging.FREE_ON_RESUME}


def resolve(flags: cli.Settings) -> cli.Settings:
    """Every setting that some source gives, and the `method`."""
    given: cli.Settings = {}
    if name := flags.get("config"):
        preset = PRESETS / f"{name}.yaml"
        given = cli.read_yaml((Method, *SETTINGS), preset if preset.is_file() else Path(name).expanduser())
    variables = {name: os.environ[key] for name, key in ENVIRONMENT.items() if os.environ.get(key)}
    given |= cli.convert(SETTINGS, variables, ENVIRONMENT.__getitem__) | flags
    if given.get("ref_model"):
        given.setdefault("model", "")  # Training then starts from the reference, not the recipe's model.
    if given.get("resume"):
        run = Path(given["out"]).expanduser() if given.get("out") else folder.latest()
        if folder.is_run(run) or "reward" not in given:
            given = resumed(run, given)
    sft = given.setdefault("method", "grpo") == "sft"
    settings = recipes.defaults(given.get("reward", ()), debug=given.get("debug", False), sft=sft) | given

    # Paths are recorded whole, so that the run can be resumed and evaluated from any directory.
    for name in ("data", "eval_data"):
        settings[name] = tuple(map(sources.absolute, settings.get(name, ())))
    settings["reward"] = tuple(custom.absolute(r) if custom.is_function(r) else r for r in settings["reward"])
    settings["rubrics"] = rubric_source.absolute(settings.get("rubrics", ""))
    settings["unseen_by"] = tuple(str(Path(r).expanduser().resolve()) for r in settings.get("unseen_by", ()))
    if settings.get("cache_dir"):
        settings["cache_dir"] = str(Path(settings["cache_dir"]).expanduser().resolve())
    for name in ("model", "ref_model"):
        if settings.get(name) and (path := Path(settings[name]).expanduser()).is_dir():
            settings[name] = str(folder.model_in(path).resolve())
    return settings


def resumed(run: Path, given: cli.Settings) -> cli.Settings:
    """The run's own settings, under those that are given."""
    description = folder.describe(run)
    if "method" in given or "reward" in given:
        folder.check_method(run, given.get("method", "grpo"))
    before = cli.convert(SETTINGS, description["settings"], str)
    if "phases" in before:  # A recipe's run. A setting that its release lacked stays as things were then.
        then = asdict(RewardConfig(drop_near_duplicates=False)) | asdict(JudgeConfig())
        for name in sorted(then.keys() - before.keys() - FREE_ON_RESUME):
            before[name] = then[name]
            if given.get(name, then[name]) != then[name]:
                raise RunError(f"cannot resume {run}: it began without {flag(name)}. Start a new run.")
    settings = before | given | {"out": str(run), "method": description["method"]}
    if settings["steps"] != before["steps"]:  # Stretched phases would draw old questions again.
        settings["phase_steps"] = settings.get("phase_steps") or before["steps"]
    return settings


def assemble_job(settings: cli.Settings) -> tuple[Job, "Codec"]:
    """The job that resolved settings describe. Loads no weights."""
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
        runs=Runs(judge.cache_dir),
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
    notes = [*job.about.notes, *origin.notes(resolved), *papers.departures(resolved, reference_of(resolved))]
    if config.eval_every:
        notes.append(f"Evaluating on {len(job.task.dev)} dev prompts, with --eval-every {config.eval_every}.")
    tuning = {name: own.pop(name) for name in sorted(FREE_ON_RESUME & own.keys())}
    about = replace(job.about, settings=own | dict(job.about.settings), tuning=tuning, notes=notes)
    return replace(job, about=about), codec


def continued(config: Config) -> Path | None:
    return Path(config.out).expanduser() if config.resume and config.out else None


def describe(job: Job, codec: "Codec", command: Command) -> None:
    """`--dry-run`. The output is YAML, so what else there is to say is a comment."""
    from grpo.runtime import memory

    config = codec.config
    needs, warnings = memory.describe(codec, job.method, command.gpus, command.gpu_memory)
    run = continued(config)
    done = folder.steps_done(run) if run else 0
    shown = {"method": job.method, "settings": folder.settings_of(config, job), "data": dict(job.about.data)}
    shown |= {"projection": dict(job.budget.project(done)), "GiB a GPU": needs}
    say(yaml.safe_dump(shown, sort_keys=False))
    try:
        folder.check_out(config, job)
        verdict = job.budget.admit(run, done)
    except (judging.SpendCap, RunError) as error:
        verdict = f"This run would not start: {error}"
    for line in filter(None, (*job.about.notes, *warnings, verdict)):
        say(f"# {line}")


def train(arguments: Sequence[str]) -> None:
    usage = f"%(prog)s [sft] --reward {'|'.join(recipes.RECIPES)}|FILE.py:NAME [options]"
    if list(arguments[:1]) == ["export"]:
        return merged.main(list(arguments[1:]))
    supervised = list(arguments[:1]) == ["sft"]
    given = arguments[supervised:]
    flags = cli.read_flags((Command, *SETTINGS), given, usage=usage, about=__doc__, main=MAIN)
    settings = resolve(flags | ({"method": "sft"} if supervised else {}))
    job, codec = assemble_job(settings)
    command = cli.build(Command, settings)
    if command.dry_run:
        return describe(job, codec, command)

    from grpo import loop
    from grpo.runtime import check
    from grpo.runtime.world import joined

    for name, counts in job.about.data.items():
        say(f"{name}: " + ", ".join(f"{what} {count}" for what, count in counts.items() if what != "sha256"))
    for line in job.about.notes:
        say(line)
    with joined(codec.config.stall_timeout):
        (check if command.check else loop).run(job, codec)


def main() -> None:
    cli.exit_on((RunError, DataError, JudgeError), lambda: train(sys.argv[1:]))


if __name__ == "__main__":
    main()
