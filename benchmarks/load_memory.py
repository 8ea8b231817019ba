"""Each rank's peak host memory while it loads: torchrun --nproc_per_node 4 -m benchmarks.load_memory FOLDER

Run it once without torchrun first, which writes a random model of 1 GiB in float32 to FOLDER. Add `plain` for
the load that one process uses. On CPUs the shards are in host memory too, so they are part of both figures.
"""

import resource
import sys
import time
from contextlib import nullcontext
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from grpo.config import Config
from grpo.model.policy import Policy
from grpo.runtime.display import say
from grpo.runtime.world import joined


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main(folder: str, way: str = "shards") -> None:
    with joined() as world:
        if world.size == 1:
            sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 8}
            shape = Qwen3Config(vocab_size=16000, num_hidden_layers=17, num_key_value_heads=8, **sizes)
            return AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16).save_pretrained(folder)
        before, start = peak(), time.perf_counter()
        with patch("grpo.model.policy._shard_loader", return_value=None) if way == "plain" else nullcontext():
            policy = Policy(folder, Config(model=folder, lora_rank=0), world)
        size = sum(parameter.numel() for parameter in policy.parameters()) * 4 / 2**30
        say(
            f"{way}: {size:.2f} GiB of weights on {world.size} ranks. A rank's peak rose by at most "
            f"{max(world.gather(peak() - before)):.2f} GiB, in {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
