"""Supervised training: GRPO's loop, with demonstrations as its source and another loss.

    loss = -(sum of the log-probs of the step's target tokens) / (their number over all ranks)

A target's tokens include the one that ends the turn. A prompt's tokens carry no loss, and nor do those
between the turns of a conversation.
"""

import hashlib
import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from torch import Tensor

from grpo.advantages import finite_or_none
from grpo.batches import Row, all_rows
from grpo.config import Config
from grpo.learner import Learned, Learner, Metrics, learning_rate
from grpo.loss import completion_means
from grpo.model.logprobs import Sampling
from grpo.model.policy import Policy
from grpo.model.tokens import Codec
from grpo.run.record import Record, target_record
from grpo.runtime import stopping
from grpo.runtime.world import World
from grpo.types import About, Group, Job, Key, Passes, Prompt, RunError, Task


def job(
    prompts: Sequence[Prompt],
    data: Mapping[str, Mapping[str, Any]],
    codec: Codec,
    dev_prompts: Sequence[Prompt] = (),
) -> Job:
    """A job from prompts with their `target` or `turns`. Each epoch goes through them in a new order."""
    config, fitting = codec.config, codec.screen(prompts)

    def fits(prompt: Prompt, turn_tokens: int) -> bool:
        ids, places = codec.demonstration(prompt).laid_out()
        return max(places) < turn_tokens and len(ids) <= (config.max_episode_tokens or len(ids))

    if not (kept := [prompt for prompt in fitting if fits(prompt, config.max_new_tokens)]):
        limit = config.max_episode_tokens
        whole = f" in a turn, or --max-episode-tokens {limit}" if limit else ""
        raise RunError(
            f"every target is over --max-new-tokens {config.max_new_tokens}{whole}: the shortest has "
            f"{min((codec.demonstration(prompt).size for prompt in fitting), default=0)} tokens. Raise it."
        )

    @lru_cache(maxsize=8)
    def order(epoch: int) -> list[Prompt]:
        return random.Random(f"sft/{config.seed}/{epoch}").sample(kept, len(kept))

    def draw(step: int, slot: int, attempt: int) -> Prompt:
        epoch, place = divmod((step - 1) * config.prompts_per_step + slot, len(kept))
        return order(epoch)[place]

    content = json.dumps([[prompt.content, prompt.turns or prompt.target] for prompt in kept])
    counts = {
        "train": len(kept),
        "left out: prompt too long": len(prompts) - len(fitting),
        "left out: target over --max-new-tokens": len(fitting) - len(kept),
        "epochs": round(config.steps * config.prompts_per_step / len(kept), 2),
        "sha256": hashlib.sha256(content.encode()).hexdigest(),
    }
    held_out = [p for p in dev_prompts if fits(p, config.eval_tokens)]
    if dev_prompts and not held_out:
        raise RunError(f"every dev target is over {config.eval_tokens} tokens. Raise --eval-max-tokens.")
    about = About(data={**data, "demonstrations": counts}, rows=len(kept))
    return Job("sft", Task(draw=draw, dev=held_out), about, method="sft")


class Supervised(Learner):
    def __init__(self, policy: Policy, config: Config, world: World) -> None:
        super().__init__(policy, None, Sampling(1.0, config.max_new_tokens), config, world)

    def learn(
        self, step: int, groups: Sequence[Group], sampled_ahead: Callable[[], Sequence[Group]] = list
    ) -> Learned:
        rate = learning_rate(step, self.config)
        with self.clock("update"):
            measured, passes = self.gradient(groups)
            updated = self.update(step, rate)
        norm = finite_or_none(updated["grad_norm"])
        return Learned(measured | {"lr": rate, "grad_norm": norm, "updates": int(updated["updates"])}, passes)

    def gradient(self, groups: Sequence[Group]) -> tuple[Metrics, Passes]:
        """Leave the whole step's gradient in the parameters. Each group has one completion, its target."""
        world = self.world
        tokens = sum(world.gather(sum(len(group.completions[0].tokens) for group in groups)))
        total, passes = 0.0, dict[Key, Metrics]()
        for batch in self.packed([replace(row, weight=1 / tokens) for row in all_rows(groups)]):
            stopping.check(world)
            logp, _ = self.policy([row.pair for row in batch], self.sampling)
            weights = logp.new_tensor([row.weight for row in batch for _ in row.completion.tokens])
            loss = -(weights * logp).sum()
            (loss * world.size).backward()  # FSDP2 averages over ranks, and we want the sum.
            total += loss.item()
            passes |= _passes(batch, logp.detach())
        return {"loss": finite_or_none(sum(world.gather(total))), "trained_tokens": tokens}, passes

    def measure(self, groups: Sequence[Group]) -> Passes:
        """The same pass without a gradient."""
        passes: dict[Key, Metrics] = {}
        with self.clock("update"):
            for batch in self.packed(all_rows(groups)):
                stopping.check(self.world)
                passes |= _passes(batch, self.policy.logprobs([row.pair for row in batch], self.sampling))
        return passes


class Demonstrations:
    """Takes the place of `Rollouts`. Nothing is sampled, so there is nothing to wait for or to save."""

    how = "on demonstrations"

    def __init__(self, task: Task, codec: Codec, learner: Supervised) -> None:
        self.task, self.codec, self.learner = task, codec, learner
        self.restored: Sequence[Mapping[str, Any]] = ()

    def take(self, step: int) -> list[Group]:
        world = self.learner.world
        slots = range(world.rank, self.codec.config.prompts_per_step, world.size)
        return [self.group(step, slot, self.task.draw(step, slot, 0)) for slot in slots]

    def evaluate(self, step: int, prompts: dict[int, Prompt]) -> list[Record]:
        groups = [self.group(step, slot, prompt) for slot, prompt in prompts.items()]
        passes = self.learner.measure(groups)
        return [target_record(group, passes) for group in groups]

    def group(self, step: int, slot: int, prompt: Prompt) -> Group:
        target = self.codec.demonstration(prompt)
        return Group(step, slot, 0, prompt, self.codec.encode(prompt), step - 1, [target], [prompt.target])

    def publish(self, version: int) -> None: ...
    def settle(self) -> None: ...
    def close(self, *, wait: bool) -> None: ...

    def sampled_ahead(self) -> list[Group]:
        return []

    def to_save(self) -> list[dict[str, Any]]:
        return []


def _passes(batch: Sequence[Row], logp: Tensor) -> dict[Key, Metrics]:
    means = completion_means(logp, [len(row.completion.tokens) for row in batch]).tolist()
    pairs = zip(batch, means, strict=True)
    return {row.group.key(0): {"logp": finite_or_none(mean)} for row, mean in pairs if row.group}
