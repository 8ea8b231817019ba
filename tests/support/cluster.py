"""The ranks of tests/grpo/runtime/test_cluster.py, and torchrun agents on loopback to start them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import ROOT

TRAIN = "--prompts-per-step 3 --num-generations 4 --max-new-tokens 12 --lr 0.001 --save-every 1 --steps 2"
RUNS = {
    "lora": "--lora-rank 3",  # Of four ranks, one has no row of an A matrix and one no prompt.
    "all-weights": "--lora-rank 0",
    "offloaded": "--lora-rank 0 --cpu-offload --max-grad-norm 0.01",
}


def reward(completions, trainer_state):
    """From step 3 on, the rank and the fault that $FAULT names. The others sample on, unaware."""
    if trainer_state.global_step >= 2 and os.environ.get("FAULT"):
        rank, fault = os.environ["FAULT"].split()
        if rank == os.environ["RANK"]:
            Path("fault").write_text(str(os.getpid()))
            if fault == "stuck":
                time.sleep(3600)
            os.kill(os.getpid(), signal.Signals[fault])
    return [text.count("a") / max(1, len(text)) + len(text) / 100 for text in completions]


def flags(model, name):
    return (
        f"--reward {__file__}:reward --data prompts.jsonl --model {model} {TRAIN} {RUNS[name]} --out {name}"
    )


@contextmanager
def nodes(sizes, *arguments, **variables):
    """Starts an agent for each size. Gives a function that waits for one: its status and its output."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    agents = []
    with ExitStack() as stack:
        for node, size in enumerate(sizes):
            place = f"--nnodes={len(sizes)} --node_rank={node} --nproc_per_node={size}"
            meeting = f"--master_addr=127.0.0.1 --master_port={port}"
            command = [
                sys.executable,
                "-m",
                "torch.distributed.run",
                *f"{place} {meeting}".split(),
                *arguments,
            ]
            log = stack.enter_context(open(f"node-{node}.log", "w"))
            agents.append(subprocess.Popen(command, env=environment | variables, stdout=log, stderr=log))
            stack.callback(agents[-1].wait)
            stack.callback(agents[-1].terminate)
        yield lambda node: (agents[node].wait(900), Path(f"node-{node}.log").read_text())


def main(model):
    """Every run with a resume, then the first one on into its fault."""
    import train
    from grpo.runtime.world import joined

    with joined():
        for name in RUNS:
            train.train(f"{flags(model, name)} --steps 1".split())
            train.train(f"{flags(model, name)} --resume".split())
        train.train(f"{flags(model, 'lora')} --out faulty --steps 4".split())


if __name__ == "__main__":
    main(*sys.argv[1:])
