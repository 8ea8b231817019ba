"""`--reward my.py:fn`: the recipe for the user's own functions, table, tools and environment."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from data.tables.columns import column_of, conversation_in, prompt_in
from data.tables.own import Table, load_splits, load_table
from data.types import Row
from data.version import data_version
from grpo.api import function_job
from grpo.config import Config
from grpo.functions import rows as tables
from grpo.functions.environments import Environments
from grpo.functions.loading import is_function, load_function
from grpo.types import Job, Prompt, RunError, Screen
from rewards.plan import Counts, Plan, Recipe, Supervised

MODEL = "model:"
"""The prefix that marks a reward model in --reward."""


@dataclass(frozen=True, kw_only=True)
class FunctionsConfig:
    """Reward"""

    reward_weights: tuple[float, ...] = ()
    """One weight for each of your own functions."""
    eval_data: tuple[str, ...] = ()
    """Dev prompts for --eval-every, in the same form as --data. Only for your own reward functions."""
    tools: tuple[str, ...] = ()
    """FILE.py:NAME of each function that the model may call, or of an environment class in TRL's form."""
    env: str = ""
    """FILE.py:CLASS of a text environment in Gymnasium's form. It needs no --data and no --reward."""


def job(plan: Plan[FunctionsConfig]) -> Job:
    own = plan.own
    made = job_on(
        own, plan.reward, plan.config, plan.screen, *_tables(plan, needed=not (own.env or own.tools))
    )
    passes = plan.passes({"prompts": len(plan.places()) / made.about.rows}) if made.about.rows else []
    return replace(made, about=replace(made.about, notes=[*made.about.notes, *passes]))


def job_on(
    own: FunctionsConfig,
    reward: Sequence[str],
    config: Config,
    screen: Screen,
    rows: Table,
    held_out: Table,
    dev_rows: Table,
) -> Job:
    """The job on rows that are already read."""
    functions = [load_function(spec) if is_function(spec) else spec.removeprefix(MODEL) for spec in reward]
    played = _environments(own, config)
    return function_job(config, rows, functions, own.reward_weights, screen, dev_rows, held_out, played)


def has_episodes(settings: Mapping[str, Any]) -> bool:
    """Supervised training without a recipe teaches conversations, which are laid out as episodes."""
    conversations = settings.get("method") == "sft" and not settings.get("reward")
    return bool(settings.get("tools") or settings.get("env") or conversations)


def _tables(plan: Plan[FunctionsConfig], *, needed: bool = True) -> tuple[Table, Table, Table]:
    """The rows to train on, those that the data holds out, and those of --eval-data."""
    data, for_dev = plan.data, plan.own.eval_data
    with data_version(plan.config.data_version):
        rows, held_out = load_splits(data.data, data.columns) if needed or data.data else ([], [])
        return rows, held_out, load_table(for_dev, "--eval-data", data.columns) if for_dev else []


def _environments(own: FunctionsConfig, config: Config) -> Environments | None:
    for flag, spec in [("--tools", spec) for spec in own.tools] + [("--env", own.env)] * bool(own.env):
        if ".py:" not in spec:
            raise RunError(f"{flag} has {spec}. Write FILE.py:NAME.")
    given = [load_function(spec, "--tools") for spec in own.tools]
    tools = [each for each in given if not inspect.isclass(each)]
    classes = [each for each in given if inspect.isclass(each)]
    if len(classes) > 1:
        raise RunError("--tools names several environment classes. Keep one.")
    game = load_function(own.env, "--env") if own.env else None
    return Environments(config, tools, next(iter(classes), None), game) if given or game else None


def _demonstrations(plan: Plan[FunctionsConfig]) -> tuple[list[Prompt], Counts]:
    if plan.own.tools or plan.own.env:
        raise RunError("sft runs no --tools and no --env. Give a row's schemas in a `tools` column.")
    rows, held_out, dev_rows = (_read(plan, table) for table in _tables(plan))
    guarded = {(tables.wording(prompt), prompt.target) for prompt in held_out + dev_rows}
    kept = [prompt for prompt in rows if (tables.wording(prompt), prompt.target) not in guarded] or rows
    return kept, {
        "conversations": {"rows": len(rows), "left out: also a dev or holdout row": len(rows) - len(kept)}
    }


def _dev_demonstrations(plan: Plan[FunctionsConfig]) -> list[Prompt]:
    _, held_out, dev_rows = _tables(plan)
    return tables.dev_sample(plan.screen(_read(plan, dev_rows or held_out)), plan.config)


def _read(plan: Plan[FunctionsConfig], table: Table) -> list[Prompt]:
    return [_demonstration(place, row, plan.config) for place, row in table]


def _demonstration(place: str, fields: Mapping[str, Any], config: Config) -> Prompt:
    """For supervised training, a row with a whole conversation, or with a `prompt` and its `completion`."""
    row = Row(place, dict(fields))
    row.fields["tools"] = fields.get(column_of(row, "tools"))
    asked: Any = fields["prompt"]
    if whole := conversation_in(row):
        start = next((index for index, message in enumerate(whole) if message["role"] == "assistant"), 0)
        asked, turns = whole[:start], whole[start:]
    elif column := column_of(row, "completion"):
        reply = prompt_in(row, column) if isinstance(fields[column], str | list) else row.text(column)
        if isinstance(reply, str):
            return replace(tables.prompt(place, row.fields, config), target=reply)
        turns = reply
    else:
        raise RunError(f"{place}: sft needs a `messages` column, or `prompt` and `completion`.")
    while turns and turns[-1]["role"] != "assistant":
        turns.pop()
    own = [message["role"] == "assistant" for message in turns]
    if not (asked and own and own[0]) or (True, True) in pairwise(own):
        raise RunError(f"{place}: sft needs an assistant message, and each must follow another role's.")
    asked = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
    target = "\n\n".join(message["content"] for message in turns if message["role"] == "assistant")
    taught: Any = tables.prompt(place, {"prompt": turns}, config).content  # Rid of nulls, as a prompt is.
    return replace(tables.prompt(place, row.fields | {"prompt": asked}, config), target=target, turns=taught)


RECIPE = Recipe(
    job=job,
    defaults={},
    debug={"steps": 5, "prompts_per_step": 2, "num_generations": 4, "max_new_tokens": 48},
    settings=FunctionsConfig,
    supervised=Supervised(demonstrations=_demonstrations, dev=_dev_demonstrations, defaults={}, debug={}),
    replayable=frozenset({"reward_weights"}),
)


def is_own(spec: str) -> bool:
    """Whether a value of --reward is a function or a reward model, and so names no recipe."""
    return is_function(spec) or spec.startswith(MODEL)
