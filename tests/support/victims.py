"""Jobs to kill, signal and starve of disk. Each rank is forked from one process that has done the imports."""

import importlib
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
import time
from multiprocessing.connection import wait
from pathlib import Path
from unittest.mock import patch

import torch

from grpo import loop, sft
from grpo.api import function_job
from grpo.model import weights
from grpo.model.policy import Policy
from grpo.model.tokens import Codec
from grpo.run import folder
from grpo.runtime import cli
from grpo.types import Prompt, RunError
from tests.support import ROOT, dev_of, groups_of, metrics_of
from tests.support.models import PROMPTS, letter_a, saved_weights, tiny_config

for module in ("torch._dynamo", "transformers.models.llama.modeling_llama", "tensorboard.summary.writer"):
    importlib.import_module(module)

DEV = ["a bird", "the sea", "go"]
SETTINGS = {
    **{"steps": 4, "save_every": 0, "prompts_per_step": 3, "max_new_tokens": 6, "micro_batch_tokens": 20},
    **{"normaliser": "ema", "normaliser_floor": 1e-6, "divide_by_std": False},  # So it reaches the weights.
    **{"warmup_steps": 2, "lr_schedule": "cosine", "eval_every": 3, "eval_temperature": 1.0},
}


def train(model, method="grpo", hook=lambda step, dev: None, **settings):
    """`hook(step, dev)` is called in the reward. For an evaluation, `step` is the one that follows it."""

    def reward(prompts, completions, trainer_state):
        hook(trainer_state.global_step + 1, prompts[0] in DEV)
        return letter_a(completions)

    codec = Codec(tiny_config(model, **{"out": "run", "resume": True} | SETTINGS | settings))
    if method == "sft":
        own, dev = ([Prompt(text, text, target=text[::-1][:4]) for text in texts] for texts in (PROMPTS, DEV))
        return loop.run(sft.job(own, {}, codec, dev), codec)
    own, dev = ([(text, text) for text in texts] for texts in (PROMPTS, DEV))
    return loop.run(function_job(codec.config, own, [reward], (), codec.screen, dev), codec)


def outcome(run):
    """All that must not depend on where a run was stopped."""
    rows, records = dev_of(run)
    untimed = [{k: v for k, v in row.items() if "seconds" not in k} for row in (*metrics_of(run), *rows)]
    bits = saved_weights(Path(run, "final")).view(torch.int32).tolist()
    return untimed, groups_of(run), records, os.readlink(Path(run, "checkpoints/best")), bits


def launch(ranks, fault, *arguments, **settings):
    """Train with `fault(*arguments)` planted. Returns the ranks' exit codes and all that they printed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = Path("log")
    log.write_text("")
    jobs = [
        context.Process(target=_rank, args=(rank, ranks, port, fault, arguments, settings))
        for rank in range(ranks)
    ]
    with patch.dict(os.environ, PYTHONPATH=str(ROOT), OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES=""):
        for job in jobs:
            job.start()
    while running := [job for job in jobs if job.exitcode is None]:
        hung = not wait([job.sentinel for job in running], 300)
        if hung or any(job.exitcode == -signal.SIGKILL for job in jobs):
            for job in running:
                job.kill()
        assert not hung, log.read_text()
    return [job.exitcode for job in jobs], log.read_text()


def _rank(rank, ranks, port, fault, arguments, settings):
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for stream in (1, 2):
        os.dup2(os.open("log", os.O_WRONLY | os.O_APPEND), stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
    hook = fault(rank, *arguments) or (lambda step, dev: None)
    cli.exit_on((RunError,), lambda: train(hook=hook, **settings))


def nothing(rank):
    pass


def _kill():
    os.kill(os.getpid(), signal.SIGKILL)


def killed_after(rank, victim, seconds, steps):
    """SIGKILL so long after the first reward, or at the latest so many steps on."""
    first = []

    def hook(step, dev):
        if not first:
            first.append(step)
            threading.Timer(seconds, _kill).start()
        if step > first[0] + steps:
            _kill()

    return hook if rank == victim else None


def killed_while_saving(rank, operations):
    """SIGKILL at the nth file operation from the start of a save: writing, renaming, pruning, recording."""
    seen = []

    def audit(event, arguments):
        if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink"):
            if seen or (event == "os.mkdir" and ".step-" in str(arguments[0])):
                seen.append(event)
            if len(seen) == operations:
                _kill()

    if rank == 0:
        sys.addaudithook(audit)


def signalled_in_reward(rank, victim, number, at, in_dev=False):
    """The step never ends by itself: on the last rank its reward sleeps, and swallows one interruption."""
    last = int(os.environ["WORLD_SIZE"]) - 1

    def hook(step, dev):
        if (step, dev) == (at, in_dev):
            if rank == victim:  # By then rank 0 of two waits in a collective, where Python runs no handler.
                timer = threading.Timer(0.5, os.kill, (os.getpid(), number))
                if not any(isinstance(thread, threading.Timer) for thread in threading.enumerate()):
                    timer.start()
            if rank == last:
                try:
                    time.sleep(3600)
                except BaseException:
                    time.sleep(3600)

    return hook


def signalled_in_update(rank, victim, number, at, updates=0):
    """At the first pass with a gradient once step `at` has made so many updates."""
    forward, done = Policy.forward, [None] * folder.steps_done(Path("run")) * (updates + 1)

    def signalling(*arguments, **keywords):
        if rank == victim and torch.is_grad_enabled() and len(done) == (at - 1) * (updates + 1) + updates:
            os.kill(os.getpid(), number)
            done.append(None)
        return forward(*arguments, **keywords)

    importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(
        lambda *_: done.append(None)
    )
    Policy.forward = signalling


def interrupted_twice(rank):
    """The second Ctrl-C comes while the save hangs."""

    def hanging(*arguments, **keywords):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(3600)

    importlib.import_module("grpo.run.checkpoint").write_tensors = hanging
    return lambda step, dev: step == 2 and os.kill(os.getpid(), signal.SIGINT)


def disk_full(rank, at, room):
    """From step `at` on, the system lets no file of the first rank grow past `room` bytes."""
    weights.FILE_BYTES = 30_000  # So that the write fails between two gathers.

    def hook(step, dev):
        if (rank, step, dev) == (0, at, False):
            size = room or Path("run/metrics.jsonl").stat().st_size + 100
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return hook
