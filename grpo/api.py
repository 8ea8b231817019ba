"""Training on a list of prompts with plain reward functions, from Python or from `train.py`."""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import lru_cache, partial
from io import StringIO
from pathlib import Path
from typing import Any

from grpo.advantages import finite_or_none
from grpo.config import Config
from grpo.functions import code, maths
from grpo.functions import rows as tables
from grpo.functions.environments import Environments
from grpo.functions.environments.session import Factory
from grpo.functions.forms import RewardFunction
from grpo.functions.reward import FunctionReward
from grpo.run import folder
from grpo.run.history import read_metrics
from grpo.types import TRAINING_SEEDS, About, Group, Job, Prompt, RunError, Score, Screen, Task

UNSCORED_STEPS = 20
"""A run stops after this many steps in a row without any score."""
BY_SEED: tuple[str, Any] = "seed None", {}
"""The placeholder row for an environment that makes its own problems. `Prompt.seeded` renames it."""


def train(
    config: Config,
    prompts: Iterable[Any] | None = None,
    reward: RewardFunction | str | Sequence[RewardFunction | str] = (),
    *,
    reward_weights: Sequence[float] = (),
    dev_prompts: Iterable[Any] = (),
    tools: Sequence[Callable[..., Any]] = (),
    environment_factory: Factory | Mapping[str, Factory] | None = None,
    env: Factory | None = None,
    advantage: maths.Given = None,
    loss: maths.Given = None,
    on_step: Callable[[dict[str, Any], list[dict[str, Any]]], object] | None = None,
) -> Path:
    """Train with GRPO, and return the run folder. Under torchrun, every rank calls it.

    prompts: each a string, a list of chat messages, or a row (a mapping) whose `prompt` is either; or a
        DataFrame, a Dataset or a mapping of columns. Of a DatasetDict, only `train` is trained on.
    reward: a function as TRL or verl defines them, or several, plain or async. TRL's is called once a
        group, with keyword lists `prompts`, `completions`, `completion_ids` and the rows' other columns,
        and returns a number or None for each completion. A string names a reward model.
    dev_prompts: more of the same, not trained on, for `config.eval_every` to evaluate on.
    tools, environment_factory: as in TRL. env: makes a text environment in Gymnasium's form. An environment
        may stand in for the prompts and the reward. docs/turns.md describes all three.
    advantage, loss: an estimator and a loss, as functions or by name. docs/numbers.md describes both.
    on_step: called on the first rank after each step, with its metrics and its group records. An exception
        in it saves the step and ends the run.
    """
    from grpo import loop
    from grpo.model.tokens import Codec
    from grpo.runtime.display import say

    config = folder.continued(maths.with_functions(config, advantage=advantage, loss=loss))
    rows, held_out = tables.placed("prompts", () if prompts is None else prompts, config)
    dev_rows, dev_split = tables.placed("dev_prompts", dev_prompts, config)
    weights = tables.plain(list(reward_weights))
    functions = [reward] if callable(reward) or isinstance(reward, str) else reward or ()
    episodes = bool(tools or environment_factory or env)

    def job_of(codec: Codec) -> Job:
        played = Environments(codec.config, tools or (), environment_factory, env) if episodes else None
        dev = dev_split or dev_rows
        return function_job(codec.config, rows, functions, weights, codec.screen, dev, held_out, played)

    if config.epochs:
        steps = steps_of_epochs(config, lambda: job_of(Codec(config, episodes=episodes)))
        config = replace(config, epochs=None, steps=steps)
    job = job_of(codec := Codec(config, episodes=episodes))
    for line in job.about.notes:
        say(line)
    return loop.run(replace(job, on_step=on_step), codec)


def steps_of_epochs(config: Config, trial: Callable[[], Job]) -> int:
    """The steps that `config.epochs` take. Only a trial job knows how many rows are left to train on."""
    with redirect_stdout(StringIO()):  # The real job gives the same notes.
        rows = trial().about.rows
    if not rows:
        raise RunError(
            "--epochs counts passes over training data, and this job has none (`About.rows`). Give --steps."
        )
    return math.ceil(round((config.epochs or 0) * rows / config.prompts_per_step, 9))


def function_job(
    config: Config,
    rows: Sequence[tuple[str, Any]],
    functions: Sequence[RewardFunction | str],
    weights: Sequence[float],
    screen: Screen,
    dev_rows: Sequence[tuple[str, Any]] = (),
    held_out: Sequence[tuple[str, Any]] = (),
    environments: Environments | None = None,
) -> Job:
    """A job from rows, each with the place that it came from.

    held_out: the data's own test or dev split, which is evaluated on if there are no `dev_rows`.
    """
    resets = bool(environments and environments.factory)
    if not (rows or resets):
        raise RunError(
            "there are no prompts to train on." + " Tools need them: give --data." * bool(environments)
        )
    if environments and environments.is_game and (rows or dev_rows):
        raise RunError("--env makes its own problems from seeds. Leave out --data and --eval-data.")
    read = environments.prompt if environments else partial(tables.prompt, config=config)
    given, for_dev, held = ([read(*row) for row in part] for part in (rows or [BY_SEED], dev_rows, held_out))
    # An environment makes the problem from the row's other columns.
    wording = (lambda prompt: tables.hashes([prompt])) if resets else tables.wording
    kept = given
    if config.data_version > 1 and (guarded := set(map(wording, for_dev + held))):
        # If every training prompt is also a dev prompt, the user wants to evaluate on the training set.
        kept = [prompt for prompt in given if wording(prompt) not in guarded] or given
    counts = {"holdout": len(held), "left out: also a dev or holdout prompt": len(given) - len(kept)}
    prompts = screen(kept)
    reward = FunctionReward(functions, weights, prompts, config, len(prompts), environments)
    watched, written = _Watched(reward), reward.read_code()

    @lru_cache(maxsize=8)
    def order(epoch: int, attempt: int) -> list[Prompt]:
        return random.Random(f"{config.seed}/{epoch}/{attempt}").sample(prompts, len(prompts))

    def draw(step: int, slot: int, attempt: int) -> Prompt:
        epoch, place = divmod((step - 1) * config.prompts_per_step + slot, len(prompts))
        prompt = order(epoch, attempt)[place]
        if not environments:
            return prompt
        seeds = random.Random(f"problem/{config.seed}/{step}/{slot}/{attempt}")
        return prompt.seeded(seeds.randrange(TRAINING_SEEDS, 2**31))

    digest, beyond_json = tables.hashes(prompts)
    counts = {"rows": len(rows), "train": len(prompts)} | {what: n for what, n in counts.items() if n}
    notes = []
    plain = any(isinstance(row.get("prompt") if isinstance(row, Mapping) else row, str) for _, row in rows)
    if plain and functions and environments:
        notes.append(
            "note: episodes make the prompts chats, so a "
            "reward function in TRL's form finds the last reply in completion[-1]['content']."
        )
    if left_out := len(given) - len(kept):
        notes.append(
            f"note: {left_out} training prompts are left out, as they are dev or holdout prompts too."
        )
    if dev_rows and not config.eval_every:
        notes.append("note: the dev prompts are not used, because --eval-every is 0.")
    task = Task(
        draw=draw,
        score=watched.score,
        prepare=watched.prepare,
        threads=32 if reward.all_async else 0,
        open=environments.open if environments else None,
    )
    about = About(
        settings={"reward_weights": list(weights)},
        data={"prompts": counts | {"sha256": digest}} if rows else {},
        fingerprints={"prompts": beyond_json} | ({"the tools": environments.names} if environments else {}),
        notes=notes,
        scorer=code.scorer_version(written) or About.scorer,
        rows=len(prompts) if rows else 0,
    )
    if not (config.eval_every and (for_dev or held or not rows)):
        return Job("custom", task, about)
    dev = tables.dev_sample(screen(for_dev or held) or prompts * config.eval_prompts, config)
    dev = [prompt.seeded(seed) for seed, prompt in enumerate(dev)] if environments else dev
    try:
        dev_reward = FunctionReward(functions, weights, dev, config, len(prompts), environments)
    except RunError as error:
        raise RunError(f"for the dev prompts, {error}") from None
    trained = {repr(prompt.content) for prompt in prompts}
    seen = sum(repr(prompt.content) in trained for prompt in dev)
    if seen and not resets:
        notes = [*notes, f"warning: {seen} of the {len(dev)} dev prompts are also trained on."]
    version = tables.hashes(dev)[1] + code.files_version(written)
    task = replace(task, dev=dev, dev_score=dev_reward, dev_version=version)
    return Job("custom", task, replace(about, notes=notes))


class _Watched:
    """Stops a run in which nothing is scored any more."""

    def __init__(self, reward: FunctionReward) -> None:
        self.reward, self.run = reward, Path()
        self.last_scored: int | None = None
        """On this rank. A resumed run starts afresh, since its functions may have been fixed."""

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
                parts = scores[0].parts
                values = ", ".join(
                    f"{name} gave {parts[name]}" for name in self.reward.weights if name in parts
                )
                rule = "At least one function must return a number, and none may return NaN or an infinity."
                raise RunError(
                    f"no completion has had a score for {UNSCORED_STEPS} steps; on {group.prompt.id}, "
                    + (f"{values}. {rule}" if values else f"{scores[0].failure}. Fix that, and use --resume.")
                )
        return scores
