"""The user's own reward functions: calling them, reading what they return, and summing it."""

import asyncio
import inspect
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, permutations
from statistics import fmean
from typing import Any

from grpo.config import Config
from grpo.functions import code, deadline
from grpo.functions.environments import Environments
from grpo.functions.faults import shown, where
from grpo.functions.forms import VERL, Function, RewardFunction
from grpo.functions.model import RewardModel
from grpo.types import Group, Prompt, RunError, Score

LONGEST_EXTRA = 2000
"""Characters of a recorded text."""

ENVIRONMENT = "environment"
"""The part that holds an environment's own reward."""

Parts = dict[str, Any]


class FunctionReward:
    """The weighted sum of several functions' values.

    None from one function means that it does not apply to that completion. A completion is unscored
    if every function gives None, or if any gives NaN or an infinity. A score's parts hold each function's
    value under its name, and whatever else it reports under `name/key`. An environment's own reward is
    one more value, of weight 1.
    """

    def __init__(
        self,
        functions: Sequence[RewardFunction | str],
        weights: Sequence[float],
        prompts: Sequence[Prompt],
        config: Config,
        rows: int,
        environments: Environments | None = None,
    ) -> None:
        """`prompts` are those that it will score, and `rows` is how many make an epoch."""
        self.environments, self.paid_by_environment = environments, bool(environments and environments.pays)
        if not (functions or self.paid_by_environment):
            raise RunError(
                "no reward function was given. Give --reward, or an environment with `get_reward`."
            )
        if weights and (len(weights) != len(functions) or not all(map(math.isfinite, weights))):
            raise RunError(
                f"--reward-weights needs one finite number for each of {len(functions)} functions."
            )
        self.config, self.rows = config, rows
        self.functions: dict[str, Function] = {}
        more = ["environments"] if environments and environments.factory else []
        for index, given in enumerate(functions, 1):
            function = Function(
                RewardModel(given, config) if isinstance(given, str) else given, prompts, more
            )
            name = function.name
            if config.sample_ahead and more and "environments" in function.wanted:
                raise RunError(
                    f"the reward function {name} takes `environments`, which no checkpoint can hold. "
                    "Let it name only the arguments that it needs, or leave out --sample-ahead."
                )
            while name in self.functions or (environments and name == ENVIRONMENT):
                name += f"_{index}"
            self.functions[name] = function
        for name, other in permutations(self.functions, 2):
            if name.startswith(f"{other}/"):  # What `other` logs could be paid in place of its value.
                raise RunError(
                    f"the reward function {name} is named like a value that {other} logs. Rename it."
                )
        self.weights = dict(zip(self.functions, weights or [1.0] * len(functions), strict=True))
        self.weights |= {ENVIRONMENT: 1.0} if self.paid_by_environment else {}
        self.all_async = bool(functions) and all(function.is_async for function in self.functions.values())

    def __call__(self, group: Group) -> list[Score]:
        """No function sees an episode whose environment failed."""
        failures = [
            completion.episode.failure if completion.episode else "" for completion in group.completions
        ]
        sound = [index for index, failure in enumerate(failures) if not failure]
        completions, texts = [group.completions[i] for i in sound], [group.texts[i] for i in sound]
        scores = self._scores(replace(group, completions=completions, texts=texts))
        return [Score(None, failure=failure) if failure else next(scores) for failure in failures]

    def _scores(self, group: Group) -> Iterator[Score]:
        columns = [self._parts(name, group) for name in self.functions]
        if self.paid_by_environment:
            columns.append([{ENVIRONMENT: c.episode and c.episode.reward} for c in group.completions])
        for each in zip(*columns, strict=True):
            parts = {name: value for own in each for name, value in own.items()}
            terms = [weight * parts[name] for name, weight in self.weights.items() if parts[name] is not None]
            yield Score(sum(terms) if terms else None, parts)

    def read_code(self) -> list[code.Code]:
        """The code of the functions, the tools and the environment."""
        played = self.environments.written if self.environments else []
        return list(map(code.of, [function.written for function in self.functions.values()] + played))

    def _parts(self, name: str, group: Group) -> list[Parts]:
        function, size = self.functions[name], len(group.texts)
        place, seconds = f"the reward function {name}, on {group.prompt.id},", self.config.reward_timeout
        metrics, columns = defaultdict[str, list[float]](list), defaultdict[str, list[Any]](list)
        given: dict[str, Any] = {
            "trainer_state": self._state(group.step) if "trainer_state" in function.wanted else None,
            "log_metric": lambda name, value: metrics[name].append(float(value)),
            "log_extra": lambda column, values: columns[column].extend(values),
        }
        if self.environments and self.environments.factory and "environments" in function.wanted:
            given["environments"] = [completion.session.instance for completion in group.completions]
        try:
            results = _results(function, function.calls(group, given), size, seconds, place)
        except deadline.Late as error:
            raise RunError(
                f"{place} had not returned after {seconds:g} seconds{where(error)}. "
                "Fix it, or raise --reward-timeout."
            ) from error
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Some libraries' timeouts do not subclass Exception.
            raise RunError(f"{place} raised {shown(error)}{where(error)}.") from error

        parts = []
        with suppress(AttributeError, KeyError, TypeError, ValueError, RuntimeError, OverflowError):
            parts = [_read(name, item) for item in (results if function.form is VERL else _items(results[0]))]
        if len(parts) != size:
            if function.form is VERL:
                raise RunError(
                    f"{place} must return a number or a dict with a `score`, not {shown(results)}."
                )
            raise RunError(f"{place} must return {size} numbers, not {shown(results[0])}.")
        for key, values in (columns | {key: [fmean(v)] * size for key, v in metrics.items()}).items():
            if len(values) != size:
                raise RunError(f"{place} must give log_extra {size} values of `{key}`, not {len(values)}.")
            for own, value in zip(parts, values, strict=True):
                own[f"{name}/{key}"] = _recordable(value)
        return parts

    def _state(self, step: int) -> Any:
        from transformers import TrainerState

        share = self.config.prompts_per_step / self.rows
        return TrainerState(
            global_step=step - 1,
            max_steps=self.config.steps,
            epoch=(step - 1) * share,
            num_train_epochs=math.ceil(self.config.steps * self.config.prompts_per_step / self.rows),
            is_world_process_zero=os.environ.get("RANK", "0") == "0",
            is_local_process_zero=os.environ.get("LOCAL_RANK", "0") == "0",
        )


def _results(function: Function, calls: list[dict[str, Any]], size: int, seconds: float, place: str) -> Any:
    """What each call returned. All of the user's code runs here, under the time limit."""

    def call(keywords: dict[str, Any]) -> Any:
        return whole(function.call(**keywords))

    def whole(result: Any) -> Any:
        return list(islice(result, size + 1)) if isinstance(result, Iterator) else result

    async def finish(start: Any) -> Any:
        return whole(await start) if inspect.isawaitable(start) else start

    async def together(starts: Iterable[Any]) -> list[Any]:
        return await asyncio.gather(*map(finish, starts))

    if function.is_async:
        return deadline.wait_for(together(map(call, calls)), seconds, place)
    results = [deadline.call(partial(call, keywords), seconds, place) for keywords in calls]
    if any(map(inspect.isawaitable, results)):  # A plain wrapper around an async function.
        return deadline.wait_for(together(results), seconds, place)
    return results


def _items(result: Any) -> list[Any]:
    """The result as a list. Empty for a mapping, a set or bytes, which would give the wrong numbers."""
    return [] if isinstance(result, Mapping | Set | bytes) else list(result)


def _read(name: str, item: Any) -> Parts:
    extras = dict(item) if isinstance(item, Mapping) else {"score": item}
    score = extras.pop("score")
    return {name: None if score is None else _number(score)} | {
        f"{name}/{key}": _recordable(value) for key, value in extras.items()
    }


def _number(value: Any) -> float:
    if isinstance(value, str):  # numpy's strings have a __float__.
        raise TypeError
    return float(value.__float__())


def _recordable(value: Any) -> float | str | None:
    """A number, which becomes a metric too, or a bounded text that UTF-8 can hold."""
    with suppress(AttributeError, TypeError, ValueError, RuntimeError, OverflowError):
        return None if value is None else _number(value)
    with suppress(TypeError, ValueError):
        value = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return str(value)[:LONGEST_EXTRA].encode(errors="replace").decode()
