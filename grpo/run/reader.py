"""A run from Python: its records as rows that pandas takes, and a group as the pure functions' arguments.

Nothing here runs a file that the run names, and only `loss_arguments` imports torch.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from grpo import estimators
from grpo.run import dev_record, token_record
from grpo.run.history import History
from grpo.run.record import Record
from grpo.types import RunError

Row = dict[str, Any]


class Reader:
    """The steps that a run had recorded when this was made. Slots and completions count from 0."""

    def __init__(self, run: str | PathLike[str]) -> None:
        self._history = History(Path(run).expanduser())
        self.path, self.config = self._history.run, self._history.config
        self.steps = list(self._history.files)

    def metrics(self) -> list[Row]:
        """One row per step."""
        return self._history.metrics()

    def dev_metrics(self) -> list[Row]:
        """A row for each evaluation during training."""
        return dev_record.rows(self.path)

    def groups(self, step: int | None = None) -> list[Row]:
        """One row per group, for one step or for all."""
        return [
            _place(record)
            | {name: record.get(name) for name in ("prompt", "prompt_tokens", "fate", "near")}
            | {name: record.get("advantages", {}).get(name) for name in ("mean", "std", "zero_std")}
            | {"cause": (record.get("cause") or {}).get("cause")}
            for record in self._records(step)
        ]

    def completions(self, step: int | None = None) -> list[Row]:
        """One row per completion, with its score's parts as `reward/NAME` and its means over tokens."""
        rows = []
        for record in self._records(step):
            lists = {"text": record["texts"], "tokens": record["tokens"]}
            if not self._history.supervised:
                stages = {stage["name"]: stage["values"] for stage in record["stages"]}
                lists |= {"finish": record["finish_reasons"], "reward": stages.pop("raw"), **stages}
                lists["advantage"] = record["advantages"]["values"]
            for index, passed in enumerate(record["passes"]):
                parts = record["parts"][index] if "parts" in record else {}
                row = _place(record) | {"completion": index} | {n: each[index] for n, each in lists.items()}
                rows.append(row | {f"reward/{n}": value for n, value in parts.items()} | (passed or {}))
        return rows

    def tokens(self, step: int, slot: int | None = None) -> list[Row]:
        """One row per sampled token, for a step or for one of its slots."""
        return [
            {"step": step, "slot": place[0], "attempt": place[1], "completion": index, "position": position}
            | dict(zip(columns, values, strict=True))
            for place, group in self._tokens(step, slot).items()
            for index, columns in enumerate(group)
            for position, values in enumerate(zip(*columns.values(), strict=True))
        ]

    def record(self, step: int, slot: int, attempt: int | None = None) -> Record:
        """A group as it is stored. Without `attempt`, the slot's last draw, which is the one trained on."""
        found = [
            r for r in self._history.step(step) if r["slot"] == slot and attempt in (None, r.get("attempt"))
        ]
        if not found:
            raise RunError(
                f"{self.path} has no slot {slot}{f', attempt {attempt}' * bool(attempt)} in step {step}."
            )
        return found[-1]

    def advantage_arguments(self, step: int, slot: int, attempt: int | None = None) -> dict[str, Any]:
        """All that an estimator may ask for about a group, by name. It holds the scored completions only."""
        if self._history.supervised:
            raise RunError(f"{self.path} is a supervised run, which has no rewards.")
        records = self._history.step(step)
        weights = self._history.description["settings"].get("reward_weights")
        index = records.index(self.record(step, slot, attempt))
        return estimators.offers(records, self.config, weights or ())[index]

    def loss_arguments(self, step: int, slot: int, attempt: int | None = None) -> dict[str, Any]:
        """The arguments of `grpo.loss.token_objective` in the step's last update, for a group.

        They hold the completions that had a pass. `logp` and `entropy` take a gradient.
        """
        import torch

        record = self.record(step, slot, attempt)
        group = self._tokens(step, slot)[slot, record["attempt"]]
        passed = {index: group[index] for index, measured in enumerate(record["passes"]) if measured}
        if not passed:
            raise RunError(
                f"no completion of step {step}, slot {slot} had a pass through the trainer. Choose another."
            )

        def joined(name: str) -> torch.Tensor:
            values = (value for columns in passed.values() for value in columns[name])
            return torch.tensor([torch.nan if value is None else value for value in values])

        advantages, lengths = record["advantages"]["values"], record["tokens"]
        weighted = any("capped_share" in record["passes"][index] for index in passed)
        return {
            **{name: joined(name).requires_grad_() for name in ("logp", "entropy")},
            **{name: joined(name) for name in ("old_logp", "sampler_logp")},
            "ref_logp": joined("ref_logp") if self.config.kl_penalty else None,
            "advantages": torch.tensor(
                [advantages[index] for index in passed for _ in range(lengths[index])]
            ),
            "lengths": [lengths[index] for index in passed],
            # Importance weights that no setting asks for show that a dtype of auto was bfloat16.
            "config": replace(self.config, dtype="bfloat16")
            if weighted and not self.config.weight_cap
            else self.config,
        }

    def _records(self, step: int | None) -> Iterator[Record]:
        for number in self.steps if step is None else [step]:
            yield from self._history.step(number)

    def _tokens(self, step: int, slot: int | None) -> dict[tuple[int, int], list[token_record.Columns]]:
        self.record(step, slot or 0)
        if not (groups := token_record.read(self.path, step, slot)):
            held = token_record.steps(self.path)
            way = (
                f"The latest step that has one is step {held[-1]}"
                if held
                else "Train a GRPO run with --record-tokens 1"
            )
            raise RunError(f"step {step} of {self.path} has no record of its tokens. {way}.")
        return groups


def _place(record: Mapping[str, Any]) -> Row:
    return {name: record.get(name, 0) for name in ("step", "slot", "attempt", "id", "task", "stratum")}
