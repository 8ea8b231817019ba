"""Run under torchrun: loads each model shard by shard and plainly, and saves what differs."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

from grpo.config import Config
from grpo.model.logprobs import Sampling
from grpo.model.policy import Policy, whole
from grpo.runtime.world import joined

WAYS = {
    "lora": ({"lora_rank": 1, "seed": 3}, False),
    "lora in bfloat16": ({"lora_rank": 4, "dtype": "bfloat16"}, False),
    "all weights, offloaded": ({"lora_rank": 0, "cpu_offload": True}, False),
    "reference in bfloat16": ({"dtype": "bfloat16"}, True),
}


def facts(policy):
    model = policy.model
    tensors = {name: whole(p) for name, p in model.named_parameters(remove_duplicate=False)}
    tensors |= dict(model.named_buffers())
    tensors["log-probs"] = policy.logprobs([([1, 5, 9], [20, 7, 4])], Sampling(1.0, 3))
    return {name: (tensor.dtype, tensor.tolist()) for name, tensor in tensors.items()} | {
        "distinct": [name for name, _ in model.named_parameters()],
        "trainable": list(policy.trainable),
        "config": policy.empty_copy().config.to_dict(),
        "generation": model.generation_config.to_diff_dict(),
    }


def differences(name, settings, frozen, world):
    config = Config(model=name, **settings)
    with patch("grpo.model.policy.load_model", side_effect=AssertionError("the whole model was loaded")):
        ours = facts(Policy(name, config, world, frozen=frozen))
    with patch("grpo.model.policy._shard_loader", return_value=None):
        plain = facts(Policy(name, config, world, frozen=frozen))
    return [key for key in ours | plain if ours.get(key) != plain.get(key)]


if __name__ == "__main__":
    with joined() as world:
        cases = json.loads(sys.argv[1])
        found = {f"{kind}: {way}": differences(name, *WAYS[way], world) for kind, name, way in cases}
        if world.leads:
            Path("found.json").write_text(json.dumps(found))
