"""Ending a job in which a rank has died or hangs. A collective would wait, or fail without saying for whom.

torchrun ends the ranks of one node only, and a collective's timeout cannot tell a hang from a long wait for
the judge. So threads swap reports between rank 0 and each other rank, over a gloo group of their own. gloo
shows a death at once, which a missing heartbeat cannot: one long C call also keeps a thread from running.
Time is counted in beats, so a job that was suspended as a whole goes on.
"""

import gc
import multiprocessing.dummy
import os
import struct
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from traceback import walk_stack
from types import FrameType
from typing import Any, NoReturn

import torch
import torch.distributed as dist

SILENCE = 300.0
"""Seconds without a report after which a rank is frozen or lost, unless the stall limit is lower."""

GRACE = 30.0
"""Seconds for the other ranks to stop by themselves after one has stopped on an error."""

RUNNING, DONE, FAILED, ENDED = range(4)
"""What a report says. A rank that FAILED can still unwind. Where the job has ENDED, none does."""

_REPORT = struct.Struct("Bd4000s")
"""The state, the seconds since the rank made progress, and where it is or else what went wrong."""

_FOREVER = timedelta(days=365)
_LIBRARY = sysconfig.get_path("stdlib")


class Watchdog:
    def __init__(self, rank: int, size: int, store: Any, limit: float) -> None:
        """All ranks construct it together. A job of one needs no store."""
        self.rank, self.limit = rank, limit
        self.beat, self.main = min(1.0, limit / 10), threading.get_ident()
        self.group: Any = size > 1 and dist.ProcessGroupGloo(store, rank, size, timedelta(seconds=SILENCE))
        self.silent = dict.fromkeys([0] if rank else range(1, size), 0.0)
        self.ears = {peer: _thread(self._hear, peer) for peer in self.silent}
        self.progress = {rank: (0.0, "")}
        """For each rank, the seconds since it made any, and where it is."""
        self.state, self.cause = RUNNING, ""
        self.parting, self.over, self.ending = threading.Event(), threading.Event(), threading.Lock()

    @contextmanager
    def watching(self) -> Iterator[None]:
        talks = [*self.ears.values(), *(_thread(self._tell, peer) for peer in self.ears)]
        watch = _thread(self._watch)
        for thread in (*talks, watch):
            thread.start()
        try:
            yield
        except BaseException as error:
            if self.ears and _is_lost_peer(error) and self.parting.wait(5):  # Only a symptom of the cause.
                self._end(self.cause)
            reason = (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
            self._part(FAILED, f"rank {self.rank} stopped on an error: {reason[:500]}")
            raise
        finally:
            self._part(DONE, "")
            for talk in talks:  # A thread that leaves gloo while Python exits would abort it.
                talk.join()
            self.over.set()
            watch.join()

    def _part(self, state: int, cause: str) -> None:
        """Make this the last report to every peer. The first cause stands."""
        self.cause = self.cause or cause
        self.state = max(self.state, state)
        self.parting.set()

    def _tell(self, peer: int) -> None:
        """Reports until this rank parts. A peer that has parted waits for a last one too."""
        state = RUNNING
        with suppress(RuntimeError):  # `_hear` finds out what became of that rank.
            while state == RUNNING:
                self.parting.wait(self.beat)
                state = max(self.state, RUNNING if self.ears[peer].is_alive() else DONE)
                idle, place = self.progress[self.rank]
                report = bytearray(_REPORT.pack(state, idle, (self.cause or place).encode(errors="replace")))
                self.group.send([torch.frombuffer(report, dtype=torch.uint8)], peer, 0).wait(_FOREVER)

    def _hear(self, peer: int) -> None:
        state, report = RUNNING, bytearray(_REPORT.size)
        while state == RUNNING:
            try:
                self.group.recv([torch.frombuffer(report, dtype=torch.uint8)], peer, 0).wait(_FOREVER)
            except RuntimeError:
                if self.state == RUNNING:
                    self._end(f"rank {peer} died. If the system killed it, memory may have run out")
                return
            state, idle, padded = _REPORT.unpack(report)
            text = padded.rstrip(b"\0").decode(errors="replace")
            self.silent[peer], self.progress[peer] = 0.0, (idle, text)
        del self.progress[peer]
        if state == ENDED:
            self._end(text)
        if state == FAILED:
            self._part(FAILED, text)

    def _watch(self) -> None:
        idle, failed, patience = 0.0, 0.0, min(SILENCE, self.limit)
        while not self.over.wait(self.beat):
            moved, place = _look(self.main)
            idle = 0.0 if moved else idle + self.beat
            self.progress[self.rank] = idle, place
            if self.state >= FAILED:
                if (failed := failed + self.beat) > GRACE:
                    self._end(self.cause)
                continue
            for peer, ear in self.ears.items():
                self.silent[peer] += self.beat
                if ear.is_alive() and self.silent[peer] > patience:
                    self._end(
                        f"rank {peer} has been silent for {patience:g} s: it is frozen, or its node is lost"
                    )
            # One rank that is stuck soon holds up all. So does a frozen one, which must be found first.
            progress = sorted(self.progress.copy().items())
            if self.rank == 0 and min(seconds for _, (seconds, _) in progress) > self.limit + 3 * self.beat:
                ranks: dict[str, list[str]] = {}
                for rank, (_, place) in progress:
                    ranks.setdefault(place, []).append(str(rank))
                where = "; ".join(f"rank {', '.join(ranks[place])} {place}" for place in sorted(ranks))
                self._end(f"no progress for {self.limit:g} s (--stall-timeout): {where}")

    def _end(self, cause: str) -> NoReturn:
        """The main thread may be beyond the reach of any exception or signal, so nothing is unwound."""
        self.ending.acquire()
        self._part(ENDED, cause)
        # Once a node. Rank 1 speaks for a rank 0 that cannot.
        if os.environ.get("LOCAL_RANK", "0") == "0" or (self.rank == 1 and cause.startswith("rank 0 ")):
            advice = "Run the command again; with --resume, training continues from the last checkpoint."
            with suppress(OSError):
                os.write(2, f"\nerror: {cause}. {advice}\n".encode(errors="replace"))
        if self.ears:  # For the word to spread, and before torchrun ends the one that speaks.
            time.sleep(2)
        os._exit(2)


def _thread(*call: Any) -> threading.Thread:
    return threading.Thread(target=call[0], args=call[1:], daemon=True)


def _is_lost_peer(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or (type(error) is RuntimeError and "gloo" in str(error))


def _look(main: int) -> tuple[bool, str]:
    """Whether the main thread or a pool's is in a call that began since the last look, and where main is.

    So nothing has to report its progress. Other threads are left out, because displays and trackers tick
    forever. A frame is marked, not kept: keeping it would keep its tensors too.
    """
    frames, moved = _other_frames(), False
    for thread in threading.enumerate():
        frame = frames.get(thread.ident or 0)
        pooled = thread.name.startswith("ThreadPoolExecutor") or type(thread) is multiprocessing.dummy.Process
        if (pooled or thread.ident == main) and frame and frame.f_trace is None:
            frame.f_trace, moved = _seen, True
    return moved, _place(frames[main])


def _other_frames() -> dict[int, FrameType]:
    """Python 3.11 can deadlock if it collects garbage while it lists the frames (CPython issue 106883)."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if collecting:
            gc.enable()
    del frames[threading.get_ident()]  # This very frame: the cycle would keep all the others.
    return frames


def _seen(*_: object) -> None:
    """A trace function, which Python never calls unless a debugger is on."""


def _place(frame: FrameType) -> str:
    stack = [(f.f_code.co_filename, line, f.f_code.co_name) for f, line in walk_stack(frame)]
    if "/torch/distributed/" in stack[0][0]:
        return "waits for the others"
    outside = (call for call in stack if "-packages/" in call[0] or not call[0].startswith(_LIBRARY))
    return "is in {}, line {}, {}".format(*next(outside, stack[0]))
