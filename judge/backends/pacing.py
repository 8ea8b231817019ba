"""When a call may start: the limits, a server's Retry-After, and the call that leads a group."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from judge.types import JudgeConfig

PREFIX_LIFE = 300.0
"""Seconds for which a provider keeps a prefix that nobody uses. OpenAI says 5 to 10 minutes."""

_interrupts = 0


def ranks() -> int:
    return max(1, int(os.environ.get("WORLD_SIZE") or 1))


def spacing(config: JudgeConfig, calls: int, tokens: int) -> float:
    """The seconds that so many calls and tokens use up under the limits."""
    return 60 * max(
        calls / config.judge_rpm if config.judge_rpm else 0,
        tokens / config.judge_tpm if config.judge_tpm else 0,
    )


class Pacer:
    """Spaces calls evenly, because providers enforce a limit a minute over far less than a minute."""

    def __init__(self, config: JudgeConfig) -> None:
        self.config = config
        self._slots = threading.Semaphore(config.judge_concurrency)
        self._next = self._held_until = 0.0
        self._interrupts = _interrupts
        self._queue, self._lock = threading.Lock(), threading.Lock()

    def watch_for_interrupts(self) -> None:
        """Let Ctrl-C, which only the main thread receives, also end the waits of the others."""
        self._interrupts = _interrupts
        in_main = threading.current_thread() is threading.main_thread()
        if in_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt)

    @contextmanager
    def turn(self, tokens: int) -> Iterator[None]:
        """Wait for a free slot, for this rank's share of the limits, and for any hold to end."""
        with self._slots:
            with self._queue:
                self.sleep(0)
                while (wait := max(self._next, self._held_until) - time.monotonic()) > 0:
                    self.sleep(wait)
                self._next = time.monotonic() + ranks() * spacing(self.config, 1, tokens)
            yield

    def hold(self, seconds: float) -> None:
        """Let no call start for so long: a rate limit that met one call would meet the others too."""
        with self._lock:
            self._held_until = max(self._held_until, time.monotonic() + seconds)

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while self._interrupts == _interrupts:  # Polled, because a signal handler must take no lock.
            if (left := end - time.monotonic()) <= 0:
                return
            time.sleep(min(left, 0.1))
        raise KeyboardInterrupt


class Prefix:
    """What several calls begin with. They go one at a time until the server has read it."""

    def __init__(self) -> None:
        self.read_at = -math.inf
        self._lead = threading.Lock()

    def age(self) -> float:
        return time.monotonic() - self.read_at

    def was_read(self) -> None:
        self.read_at = time.monotonic()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._lead:
            if self.age() > PREFIX_LIFE:
                yield
                return
        yield


def _interrupt(number: int, frame: FrameType | None) -> None:
    global _interrupts
    _interrupts += 1
    raise KeyboardInterrupt
