"""Training on a list of prompts with plain reward functions, from Python or from `train.py`."""

import hashlib
import json
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, time, timedelta
from functools import lru_cache
from numbers import Number
from pathlib import Path
from typing import Any
from uuid import UUID

from grpo.advantages import finite_or_none
from grpo.config import Config
from grpo.functions.forms import RewardFunction
from grpo.functions.reward import FunctionReward
from grpo.run import folder
from grpo.run.history import read_metrics
from grpo.types import About, Group, Job, Prompt, RunError, Score, Screen, Task, dev_order

UNSCORED_STEPS = 20
"""So many steps in a row without one score stop a run."""


def train(
    config: Config,
    prompts: Iterable[Any],
    reward: RewardFunction | Sequence[RewardFunction],
    *,
    reward_weights: Sequence[float] = (),
    dev_prompts: Iterable[Any] = (),
) -> Path:
    """Train with GRPO, and return the run folder. Under torchrun, every rank calls it.

    prompts: each a string, a list of chat messages, or a row (a mapping) whose `prompt` is either.
    reward: a function as TRL or verl defines them, or several, plain or async. TRL's is called once a
        group, with keyword lists `prompts`, `completions`, `completion_ids` and the rows' other columns,
        and returns a number or None for each completion.
    dev_prompts: more of the same, not trained on, for `config.eval_every` to evaluate on.
    """
    from grpo import loop
    from grpo.model.tokens import Codec
    from grpo.runtime.display import say

    rows, dev_rows = _placed("prompts", prompts), _placed("dev_prompts", dev_prompts)
    codec = Codec(config := folder.continued(config))
    functions = [reward] if callable(reward) or isinstance(reward, str) else reward
    job = function_job(config, rows, functions, reward_weights, codec.screen, dev_rows)
    for line in job.about.notes:
        say(line)
    return loop.run(job, codec)


def function_job(
    config: Config,
    rows: Sequence[tuple[str, Any]],
    functions: Sequence[RewardFunction],
    weights: Sequence[float],
    screen: Screen,
    dev_rows: Sequence[tuple[str, Any]] = (),
) -> Job:
    """A job from rows, each with the place that it came from."""
    if not rows:
        raise RunError("there are no prompts to train on.")
    prompts = screen([_prompt(place, row) for place, row in rows])
    reward = FunctionReward(functions, weights, prompts, config, len(prompts))
    watched = _Watched(reward)

    @lru_cache(maxsize=8)
    def order(epoch: int, attempt: int) -> list[Prompt]:
        return random.Random(f"{config.seed}/{epoch}/{attempt}").sample(prompts, len(prompts))

    def draw(step: int, slot: int, attempt: int) -> Prompt:
        epoch, place = divmod((step - 1) * config.prompts_per_step + slot, len(prompts))
        return order(epoch, attempt)[place]

    digest, beyond_json = _hashes(prompts)
    job = Job(
        "custom",
        Task(draw=draw, score=watched.score, prepare=watched.prepare, threads=32 if reward.all_async else 0),
        About(
            settings={"reward_weights": list(weights)},
            data={"prompts": {"rows": len(rows), "train": len(prompts), "sha256": digest}},
            fingerprints={"prompts": beyond_json},
        ),
    )
    if not dev_rows:
        return job
    if not config.eval_every:
        return replace(
            job,
            about=replace(
                job.about, notes=["note: the dev prompts are not used, because --eval-every is 0."]
            ),
        )
    offered = screen([_prompt(place, row) for place, row in dev_rows])
    dev = [offered[index] for index in sorted(range(len(offered)), key=dev_order)[: config.eval_prompts]]
    try:
        dev_reward = FunctionReward(functions, weights, dev, config, len(prompts))
    except RunError as error:
        raise RunError(f"for the dev prompts, {error}") from None
    trained = {repr(prompt.content) for prompt in prompts}
    seen = sum(repr(prompt.content) in trained for prompt in dev)
    notes = [f"warning: {seen} of the {len(dev)} dev prompts are also trained on."] if seen else []
    version = _hashes(dev)[1] + dev_reward.version()
    task = replace(job.task, dev=dev, dev_score=dev_reward, dev_version=version)
    return replace(job, task=task, about=replace(job.about, notes=notes))


class _Watched:
    """Stops a run in which nothing is scored any more."""

    def __init__(self, reward: FunctionReward) -> None:
        self.reward, self.run = reward, Path()
        self.last_scored: int | None = None
        """On this rank. A resumed run starts afresh, since its functions may have been mended."""

    def prepare(self, run: Path | None) -> None:
        self.run = run or Path()

    def score(self, group: Group) -> list[Score]:
        scores = self.reward(group)
        if any(finite_or_none(score.value) is not None for score in scores):
            self.last_scored = group.step
        elif self.last_scored is None:
            self.last_scored = group.step - 1
        elif group.slot == 0 and group.step - self.last_scored > UNSCORED_STEPS:
            rows = read_metrics(self.run / "metrics.jsonl")[-UNSCORED_STEPS:]  # These cover all ranks.
            if rows and all(row["unscored_share"] == 1 for row in rows):
                values = ", ".join(f"{name} gave {scores[0].parts[name]}" for name in self.reward.functions)
                raise RunError(
                    f"no completion has had a score for {UNSCORED_STEPS} steps; on {group.prompt.id}, "
                    f"{values}. A score needs a number from one function, and NaN or an infinity from none."
                )
        return scores


def _placed(name: str, prompts: Iterable[Any]) -> list[tuple[str, Any]]:
    if isinstance(prompts, str | Mapping) or (callable(prompts) and not isinstance(prompts, Iterable)):
        raise RunError(f"`{name}` must be a list of prompts or rows.")
    return [(f"{name}[{index}]", row) for index, row in enumerate(prompts)]


def _prompt(place: str, row: Any) -> Prompt:
    columns = dict(row) if isinstance(row, Mapping) else {"prompt": row}
    if "prompt" not in columns:
        raise RunError(f"{place}: there is no `prompt` column, only {', '.join(map(str, columns))}.")
    content = columns.pop("prompt")
    if isinstance(content, str) and content.strip():
        return Prompt(place, content, info=columns)
    if isinstance(content, list | tuple) and content and all(map(_is_message, content)):
        return Prompt(place, [dict(message) for message in content], info=columns)
    raise RunError(
        f"{place}: a prompt is text, or a list of messages with a `role` and text as `content`; "
        f"this one is {repr(content)[:80]}."
    )


def _is_message(message: Any) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(k), str) for k in ("role", "content"))


def _hashes(prompts: Sequence[Prompt]) -> tuple[str, str]:
    """Of the rows with only the type of each value that is not JSON, and of those values."""
    rows, others = hashlib.sha256(), hashlib.sha256()

    def other(value: Any) -> str:
        if isinstance(value, Number | date | time | timedelta | bytes | UUID):
            others.update(repr(value).encode())
        elif hasattr(value, "tolist"):  # Of anything else, a repr may hold an address, new in every process.
            others.update(repr(value.tolist()).encode())
        return type(value).__name__

    for prompt in prompts:
        rows.update(json.dumps([prompt.content, prompt.info], default=other).encode())
    return rows.hexdigest(), others.hexdigest()[:16]
