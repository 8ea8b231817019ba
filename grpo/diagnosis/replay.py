"""A run's recorded groups under other settings, through the trainer's own functions. No model, no judge."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from grpo.advantages import finite_or_none
from grpo.config import Config
from grpo.diagnosis.diagnose import explain
from grpo.run.history import History
from grpo.run.record import Record
from grpo.runtime import cli
from grpo.shaping import Shaper, advantages_of
from grpo.types import RunError
from judge.types import JudgeConfig
from rewards import custom, recipes
from rewards.config import RewardConfig
from rewards.writer import functional

SETTINGS = (RewardConfig, Config, JudgeConfig)
SHAPING = {
    *("task_scale", "normaliser", "normaliser_decay", "normaliser_floor", "task_weight"),
    *("zero_std_threshold", "relative_threshold", "divide_by_std", "zero_std"),
}
"""The settings that act between a raw reward and its advantage."""

Rescore = Callable[[Mapping[str, Any], str], float | None]


@dataclass(frozen=True)
class Replay:
    config: Config
    rescore: Rescore | None
    """None keeps the recorded raw rewards."""
    changed: dict[str, tuple[Any, Any]]
    """Each setting that is replayed, as it was and as it is now."""
    not_replayed: cli.Settings


def plan(history: History, given: cli.Settings) -> Replay:
    """Lay the given settings over the run's. One that differs is either honoured or named."""
    known = {spec.name for cls in SETTINGS for spec in fields(cls)}
    stored = {name: value for name, value in history.description["settings"].items() if name in known}
    before = asdict(history.config) | cli.convert(SETTINGS, stored, lambda name: f"{history.run}: {name}")
    recipe = _recipe(before)
    of_reward = {"reward_weights"} if recipe is custom else set(getattr(recipe, "REPLAYABLE", ()))
    before = {name: getattr(RewardConfig(), name) for name in of_reward} | before
    differing = {name: value for name, value in given.items() if name not in before or before[name] != value}
    honoured = {name: value for name, value in differing.items() if name in SHAPING | of_reward}
    left = {name: value for name, value in differing.items() if name not in honoured}
    changed = {name: (before[name], value) for name, value in honoured.items()}
    if honoured.get("zero_std") in ("drop", "resample"):  # Their advantages are those of `zero`.
        left["zero_std"] = changed.pop("zero_std")[1]
        if before["zero_std"] == "keep":
            changed["zero_std"] = ("keep", "zero")

    after, rescore = before | honoured, None
    if of_reward & honoured.keys():
        reward = cli.build(RewardConfig, after)
        rescore = _weighted(reward) if recipe is custom else lambda p, text: recipe.rescore(p, text, reward)
    return Replay(cli.build(Config, after), rescore, changed, left)


def _recipe(settings: cli.Settings) -> Any:
    """The module that paid the run, if this release has it. `grpo.train` records no --reward."""
    reward = settings.get("reward", ())
    if all(map(custom.is_function, reward)):
        return custom
    recipe = recipes.RECIPES.get(reward[0])
    return None if recipe is functional and not settings.get("use_functional", True) else recipe


def _weighted(config: RewardConfig) -> Rescore:
    def rescore(parts: Mapping[str, Any], text: str) -> float | None:
        weights = config.reward_weights or (1.0,) * len(parts)
        if len(weights) != len(parts) or None in map(finite_or_none, weights):
            raise RunError(f"--reward-weights needs one finite number for each of {', '.join(parts)}.")
        return sum(w * value for w, value in zip(weights, parts.values(), strict=True) if value is not None)

    return rescore


def steps(history: History, replay: Replay, last: int) -> Iterator[tuple[int, list[Record], list[Record]]]:
    """Each step up to `last`, with its groups as recorded and as replayed."""
    lost = next((step for step in range(1, last) if step not in history.files), None)
    if lost and replay.config.normaliser != "none":
        raise RunError(
            f"{history.run} has no record of step {lost}, so the normaliser's state cannot be rebuilt. "
            "Restore groups/, or replay with --normaliser none."
        )
    shaper = Shaper(replay.config)
    for step in (step for step in history.files if step <= last):
        recorded = history.step(step)
        replayed = [_again(record, replay, shaper) for record in recorded]
        explain(replayed, replay.config)
        shaper.update(replayed)
        yield step, recorded, replayed


def _again(record: Record, replay: Replay, shaper: Shaper) -> Record:
    raw = record["stages"][0]["values"]
    if replay.rescore:  # No weight gives a score to a completion that had none.
        raw = [
            None if value is None else finite_or_none(replay.rescore(parts, text))
            for value, parts, text in zip(raw, record["parts"], record["texts"], strict=True)
        ]
    stages, state = shaper.shape(record["task"], raw)
    advantages = advantages_of(list(stages.values())[-1], record["task"], replay.config)
    return record | {
        "stages": [{"name": name, "values": values} for name, values in stages.items()],
        "normaliser": state,
        "advantages": vars(advantages),
    }
