"""The forms in which reward functions are written, TRL's and verl's, and the arguments that each takes."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from grpo.types import Group, Prompt, RunError

RewardFunction = Callable[..., Any]

TRL = ("prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra")
VERL = ("data_source", "solution_str", "ground_truth", "extra_info")
VERL_BATCH = tuple(f"{name}s" for name in VERL)


class Function:
    """One of the user's functions. The names of its parameters tell its form."""

    def __init__(self, function: RewardFunction, prompts: Sequence[Prompt], more: Sequence[str] = ()) -> None:
        """more: the arguments that this job adds to TRL's form."""
        if not callable(function) or (hasattr(function, "config") and hasattr(function, "forward")):
            raise RunError(
                f"the reward {type(function).__name__} is not a function. Give a reward model by its name."
            )
        self.call = inner = function
        while isinstance(inner, partial):
            inner = inner.func
        self.written = inspect.unwrap(inner) if inspect.isroutine(inner) else type(inner)
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, inner, type(inner).__call__)))

        parameters = inspect.signature(function).parameters.values()
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.form: tuple[str, ...] = TRL
        if named.keys().isdisjoint(TRL):
            if "solution_strs" in named:
                self.form = VERL_BATCH
            elif "solution_str" in named or (self.name == "compute_score" and takes_all):
                self.form = VERL

        columns = dict.fromkeys(column for prompt in prompts for column in prompt.info if self.form is TRL)
        offered = [*self.form, *(more if self.form is TRL else ()), *columns]
        self.wanted = [name for name in offered if takes_all or name in named]
        for name in (name for name, p in named.items() if p.default is p.empty):
            if name not in offered:
                raise RunError(
                    f"the reward function {self.name} needs `{name}`, which is not among the "
                    f"available arguments and data columns: {', '.join(map(str, offered))}."
                )
            if self.form is not TRL:
                self._check_rows(name.removesuffix("s"), prompts)

    def calls(self, group: Group, given: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The keywords of each call for one group. `given` holds those that come from the trainer."""
        chat, rows = not isinstance(group.prompt.content, str), []
        for text, completion in zip(group.texts, group.completions, strict=True):
            if self.form is TRL:
                reply = [{"role": "assistant", "content": text}]
                said = completion.episode.messages if completion.episode else reply
                row = {name: group.prompt.info.get(name) for name in self.wanted} | {
                    "prompts": group.prompt.content,
                    "completions": said if chat else text,
                    "completion_ids": completion.laid_out()[0],
                }
            else:
                ending = "s" * (self.form is VERL_BATCH)
                row = {name + ending: value for name, value in _verl_row(group.prompt, text).items()}
            # Copied, so that a function that edits its arguments cannot change the tokens we train on,
            # the data, or what another completion is scored by.
            rows.append(copy.deepcopy({name: row[name] for name in self.wanted if name in row}))
        if self.form is VERL:
            return rows
        lists = {name: [row[name] for row in rows] for name in rows[0]}
        return [lists | {name: value for name, value in given.items() if name in lists}]

    def _check_rows(self, name: str, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            if name not in _verl_row(prompt, ""):
                where = "in its `reward_model` or as a column" if name == "ground_truth" else "as a column"
                raise RunError(
                    f"{prompt.id}: the reward function {self.name} needs `{name}`. Give each row one {where}."
                )


def _verl_row(prompt: Prompt, text: str) -> dict[str, Any]:
    nested, extra = prompt.info.get("reward_model"), prompt.info.get("extra_info")
    row = {name: prompt.info[name] for name in ("data_source", "ground_truth") if name in prompt.info}
    if isinstance(nested, Mapping) and "ground_truth" in nested and row.get("ground_truth") is None:
        row["ground_truth"] = nested["ground_truth"]  # A column wins: --columns may have named it.
    return row | {"solution_str": text, "extra_info": {} if extra is None else extra}
