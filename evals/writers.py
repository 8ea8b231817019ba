"""A run's model, before and after training, put to writing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from grpo import assemble
from grpo.collect import sampling_seed
from grpo.rollout import Request
from grpo.tokens import Codec
from grpo.types import Prompt
from grpo.weights import restore
from grpo.world import World


class Writer:
    """Starts as the model that the run began with; `load` moves it to trained weights."""

    def __init__(self, codec: Codec, run: Path, temperature: float, world: World) -> None:
        self.codec = codec
        self.policy = assemble.load_policy(codec, run, world)
        sampling = replace(assemble.sampling_of(codec), temperature=temperature)
        self.sampler = assemble.load_sampler(self.policy, sampling, codec, world)

    def load(self, weights: Path) -> None:
        restore(self.policy, weights)

    def write(self, prompts: Sequence[Prompt]) -> list[tuple[str, bool]]:
        """Each prompt's text, and whether it was cut off."""
        seed = self.codec.config.seed
        requests = [Request(self.codec.encode(p), [sampling_seed(seed, "eval", p.id)]) for p in prompts]
        with self.sampler.awake(self.sampler.version + 1):
            done = dict(self.sampler.generate(requests))
        completions = (done[index][0] for index in range(len(prompts)))
        return [(self.codec.decode(c), c.finish == "length") for c in completions]
