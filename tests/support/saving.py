"""The cases of tests/grpo/run/test_shared_writing.py. It forks three ranks, and each saves what it found."""

import os
import resource
import sys
from contextlib import chdir, nullcontext
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.tensor.debug import CommDebugMode

from grpo.model import weights
from grpo.model.policy import whole, whole_at_once
from grpo.run import checkpoint
from grpo.runtime.world import CPU, World
from grpo.types import RunError
from tests.support.models import make_groups, make_learner

RANKS = 3
LORA_RANKS = (1, 4, 5, 6)
"""Their rows fall to the ranks as 1 0 0, 2 2 0, 2 2 1 and 2 2 2."""


def state_of(learner):
    """The weights and AdamW's state, gathered the plain way."""
    tensors = weights.named_weights(learner.policy) | checkpoint._moments(learner)
    return {name: whole(tensor).clone() for name, tensor in tensors.items()}


def stepped(model, world, **settings):
    learner = make_learner(model, world, **settings)
    learner.learn(1, make_groups(learner.config, (5, [4, 9], [0, 1]))[world.rank :: world.size])
    return learner


def gathers(model, world, lora_rank):
    policy = make_learner(model, world, lora_rank=lora_rank, cpu_offload=lora_rank == 5).policy
    with CommDebugMode() as collectives:
        weights.export(policy, Path("adapter"), writes=world.leads)
    plain = {name: whole(tensor) for name, tensor in policy.trainable.items()}
    return collectives.get_total_counts(), whole_at_once(policy.trainable, CPU), plain


def saves(learner, run, step):
    """The files that this rank wrote, or its error."""
    with patch.object(weights, "save_file", wraps=weights.save_file) as saving:
        try:
            checkpoint.save(learner, Path(run), step, {})
        except RunError as error:
            return str(error)
    return [each.args[1].name for each in saving.call_args_list]


def main(rank, model):
    dist.init_process_group(
        "gloo", store=dist.FileStore(os.path.abspath("store")), rank=rank, world_size=RANKS
    )
    world, weights.FILE_BYTES = World(rank, RANKS), 10_000
    found = {lora_rank: gathers(model, world, lora_rank) for lora_rank in LORA_RANKS}
    adapted, learner = stepped(model, world), stepped(model, world, lora_rank=0)
    found |= {"adapter": saves(adapted, "adapted", 1), "adapter's state": state_of(adapted)}
    found |= {"shared": saves(learner, "run", 1), "state": state_of(learner)}

    Path("own-disk").mkdir(exist_ok=True)
    with chdir("own-disk") if rank == 1 else nullcontext():
        found["unshared"] = saves(learner, "apart", 1)
        with patch.object(checkpoint, "_ranks_that_reach", return_value=[0, 1, 2]):
            found["lost"] = saves(learner, "run", 2)

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, usual[1]) if rank == 2 else usual)
    found["full"] = saves(learner, "run", 3)
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    checkpoint.load(fresh := make_learner(model, world, lora_rank=0), Path("run/checkpoints/step-000001"))
    torch.save(found | {"resumed": state_of(fresh)}, f"found-{rank}.pt")
    dist.barrier()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (sys.argv[1],), RANKS, start_method="fork")
