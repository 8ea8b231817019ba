"""The ranks of a job: who we are, on which device, and the few things that ranks tell each other."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from grpo.config import Config
from grpo.runtime.watchdog import Watchdog, connect
from grpo.types import RunError

T = TypeVar("T")

CPU = torch.device("cpu")

TIMEOUT = timedelta(hours=2)
"""The longest wait in a collective that all ranks should reach at about the same time.

It is above the default of `--stall-timeout`, because the watchdog's message is the better one.
"""

PATIENCE = timedelta(days=7)
"""The longest wait for a rank that samples and judges: a provider's limits can hold one up for hours.

A rank that dies or hangs does not make the others wait it out, because the watchdog then ends them.
"""


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = CPU
    at_exit: ExitStack = field(default_factory=ExitStack, compare=False)
    """For whatever must shut down while the process group is still there."""
    patient: Any = field(default=None, compare=False)
    """A second group of all ranks, whose timeout is `PATIENCE`."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def gather(self, value: T, group: Any = None) -> list[T]:
        """Every rank's value, on every rank, in rank order."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all ranks at the end of the block; if it failed on one, fail on all.

        The block itself must hold no collective.
        """
        try:
            yield
        except Exception as error:
            self.gather(str(error) or repr(error), self.patient)
            on_all_ranks(error)
            raise
        for failure in self.gather("", self.patient):
            if failure:
                raise on_all_ranks(RunError(failure))

    def ensure_process_group(self) -> None:
        """FSDP2 and colocated vLLM need a process group, even where there is one process."""
        if dist.is_initialized():
            return
        backend = "nccl" if self.on_gpu else "gloo"
        if self.size > 1:
            dist.init_process_group(backend, timeout=TIMEOUT)
        else:
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


def on_all_ranks(error: Exception) -> Exception:
    """Mark an error that every rank raises at the same place. After it, they can still save together."""
    vars(error)["on_all_ranks"] = True
    return error


def is_on_all_ranks(error: Exception) -> bool:
    return "on_all_ranks" in vars(error)


@contextmanager
def joined(stall_timeout: float | None = None) -> Iterator[World]:
    """Join the job that torchrun started, or be a job of one. Without a timeout, that one is not watched."""
    device = CPU
    if torch.cuda.is_available():
        index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if (wanted := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > count:
            raise RunError(f"--nproc_per_node is {wanted}, but this machine shows {count} GPUs.")
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    world = World(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)), device)
    if not dist.is_initialized():
        world.at_exit.callback(_leave)
    if world.size == 1:
        with _watched(world, stall_timeout), world.at_exit:
            yield world
        return
    world.ensure_process_group()
    with _watched(world, stall_timeout or Config.stall_timeout):
        yield replace(world, patient=dist.new_group(timeout=PATIENCE))
        # gloo's threads need the interpreter to free the last collective's tensors, and abort the process
        # if it is already exiting. They cannot be joined while FSDP2 holds the group, and a barrier is
        # one more collective, so they get a moment instead.
        time.sleep(0.25)
        world.at_exit.close()  # Not after an error: it waits for ranks that may be stuck in a collective.


_watching = threading.Lock()


@contextmanager
def _watched(world: World, limit: float | None) -> Iterator[None]:
    """Where one `joined` stands inside another, the outer one's watchdog serves both."""
    if not (limit and _watching.acquire(blocking=False)):
        yield
        return
    try:
        one_node = os.environ.get("LOCAL_WORLD_SIZE") == str(world.size)
        host = "127.0.0.1" if one_node else os.environ.get("MASTER_ADDR", "")
        try:
            lines = connect(world.rank, world.size, host, world.gather) if world.size > 1 else {}
        except OSError as error:
            raise RunError(
                f"not every rank can reach rank 0 at {host}: {error}. Open all ports between the nodes."
            ) from error
        with Watchdog(world.rank, lines, limit).watching(_is_lost_peer):
            yield
    finally:
        _watching.release()


def _is_lost_peer(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or (type(error) is RuntimeError and "gloo" in str(error))


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
