"""The user's own reward functions, called the way TRL calls them."""

import asyncio
import copy
import inspect
import math
import threading
import traceback
from collections.abc import Callable, Collection, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

from grpo.types import Group, RunError, Score

RewardFunction = Callable[..., Any]

_GIVEN = ("prompts", "completions", "completion_ids", "trainer_state")


class FunctionReward:
    """The weighted sum of several functions' values.

    None from one function means that it does not apply to that completion. A completion is unscored
    if every function gives None, or if any gives NaN or an infinity.
    """

    def __init__(
        self,
        functions: Sequence[RewardFunction],
        weights: Sequence[float],
        columns: Collection[str],
        steps: int,
    ) -> None:
        if not functions:
            raise RunError("no reward function was given.")
        if weights and (len(weights) != len(functions) or not all(map(math.isfinite, weights))):
            raise RunError(
                f"--reward-weights needs one finite number for each of {len(functions)} functions."
            )
        self.weights = list(weights) or [1.0] * len(functions)
        self.columns, self.steps = columns, steps
        self.functions: dict[str, RewardFunction] = {}
        for index, function in enumerate(functions, 1):
            name = getattr(function, "__name__", type(function).__name__)
            self.functions[f"{name}_{index}" if name in self.functions else name] = function
        self.wanted = {name: self._arguments_of(name) for name in self.functions}
        self.all_async = all(map(inspect.iscoroutinefunction, functions))

    def __call__(self, group: Group) -> list[Score]:
        size, chat = len(group.texts), not isinstance(group.prompt.content, str)
        available = {column: [group.prompt.info.get(column)] * size for column in self.columns} | {
            "prompts": [group.prompt.content] * size,
            "completions": [[{"role": "assistant", "content": t}] if chat else t for t in group.texts],
            "completion_ids": [completion.tokens for completion in group.completions],
            "trainer_state": SimpleNamespace(global_step=group.step - 1, max_steps=self.steps),
        }
        results = [self._call(name, available, group) for name in self.functions]
        scores = []
        for values in zip(*results, strict=True):
            terms = [w * value for w, value in zip(self.weights, values, strict=True) if value is not None]
            scores.append(
                Score(sum(terms) if terms else None, dict(zip(self.functions, values, strict=True)))
            )
        return scores

    def _arguments_of(self, name: str) -> list[str]:
        offered = [*_GIVEN, *self.columns]
        parameters = inspect.signature(self.functions[name]).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        for parameter in named:
            if parameter.name not in offered and parameter.default is parameter.empty:
                raise RunError(
                    f"the reward function {name} needs `{parameter.name}`, which is not among the "
                    f"arguments and data columns on offer: {', '.join(offered)}."
                )
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return offered if takes_all else [p.name for p in named if p.name in offered]

    def _call(self, name: str, available: dict[str, Any], group: Group) -> list[float | None]:
        # Copied, so that a function that edits its arguments cannot change the tokens we train on.
        arguments = copy.deepcopy({key: available[key] for key in self.wanted[name]})
        place = f"the reward function {name}, on {group.prompt.id},"
        try:
            result = self.functions[name](**arguments)
            if inspect.iscoroutine(result):
                result = asyncio.run_coroutine_threadsafe(result, _event_loop()).result()
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise RunError(f"{place} raised {error!r} at {frame.filename} line {frame.lineno}.") from error
        try:
            values = [None if value is None else value.__float__() for value in result]
        except (AttributeError, TypeError, ValueError, RuntimeError):
            values = []
        if len(values) != len(group.texts):
            raise RunError(f"{place} must return {len(group.texts)} numbers, not {repr(result)[:200]}.")
        return values


_STARTING = threading.Lock()


def _event_loop() -> asyncio.AbstractEventLoop:
    with _STARTING:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole process, since an async client stays tied to the loop it first used."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
