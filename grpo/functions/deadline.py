"""A time limit on a call of the user's code, which stays in this process with all its state.

On the main thread the call is interrupted by a signal, which is never SIGALRM: that one is the user's.
Anywhere else it runs on a daemon thread, which is left behind. If neither gives control back, faulthandler
shows where each thread is and ends the process. It needs no Python code to run for that.
"""

import asyncio
import faulthandler
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

GRACE = 20.0
"""Seconds that a late call gets to unwind, and that what it left behind may hold up the exit."""

_YEAR = 365 * 86400.0
"""Timers refuse an infinite wait."""

_lock = threading.Lock()
_under_way: dict[Future[Any], float] = {}
"""Each call, and the time at which the process is ended if it is still there."""
_failed = threading.Event()


class Late(BaseException):
    """No `Exception`, which the user's code would be likely to catch."""


def call(function: Callable[[], Any], seconds: float) -> Any:
    with _timed(seconds) as future:
        if threading.current_thread() is threading.main_thread():
            with _interrupted_after(seconds, future):
                return function()
        with _lock:
            _worker().put((function, future))
        try:
            return _result(future, seconds)
        except Late:
            _worker.cache_clear()
            raise


def wait_for(coroutine: Coroutine[Any, Any, Any], seconds: float) -> Any:
    with _lock:
        loop = _event_loop()

    async def deliver(future: Future[Any]) -> None:
        """asyncio's own way would make a TimeoutError anew, without the line that raised it."""
        with suppress(InvalidStateError):  # It came too late.
            try:
                future.set_result(await coroutine)
            except BaseException as error:
                future.set_exception(error)

    try:
        with _timed(seconds) as future:  # First: once it runs, this thread may never run again.
            running = asyncio.run_coroutine_threadsafe(deliver(future), loop)
            future.add_done_callback(lambda _: running.cancel())
            return _result(future, seconds)
    except Late:
        free = threading.Event()
        loop.call_soon_threadsafe(free.set)
        if not free.wait(1):  # Something blocks it, so a later run needs another.
            _event_loop.cache_clear()
        raise


@contextmanager
def _timed(seconds: float) -> Iterator[Future[Any]]:
    future: Future[Any] = Future()
    _bound_exit()
    with _lock:
        _under_way[future] = time.monotonic() + seconds + GRACE
        _set_last_resort()
    try:
        yield future
    except BaseException:
        future.cancel()
        _failed.set()
        raise
    finally:
        with _lock:
            del _under_way[future]
            _set_last_resort()


def _set_last_resort() -> None:
    """faulthandler has one timer, so it is set for the call that is due first."""
    faulthandler.cancel_dump_traceback_later()
    if _under_way:
        left = min(_under_way.values()) - time.monotonic()
        faulthandler.dump_traceback_later(min(max(left, 0.001), _YEAR), file=2, exit=True)


@contextmanager
def _interrupted_after(seconds: float, future: Future[Any]) -> Iterator[None]:
    """A thread wakes a call that waits. One that computes may keep it from running, so CPU time ticks too."""
    due, raised, ended = time.monotonic() + seconds, list[Late](), threading.Event()
    future.add_done_callback(lambda _: ended.set())  # An interruption may cut the `finally` below short.

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal due
        if callable(handler := before[number]):  # `stopping` uses SIGURG too.
            handler(number, frame)
        if time.monotonic() >= due and not ended.is_set():
            due = time.monotonic() + 1  # Again and again, since its cleaning up may hang too.
            raised.append(Late())
            raise raised[-1]

    def wake() -> None:
        while not ended.wait(min(max(due - time.monotonic(), 0.1), _YEAR)):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    before: dict[int, Any] = {n: signal.getsignal(n) for n in (signal.SIGURG, signal.SIGVTALRM)}
    try:
        for number in before:
            signal.signal(number, interrupt)
        signal.siginterrupt(signal.SIGVTALRM, False)  # A tick must not fail a system call of the user's.
        signal.setitimer(signal.ITIMER_VIRTUAL, min(seconds, 1), 1)
        threading.Thread(target=wake, daemon=True).start()
        yield
    finally:
        ended.set()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGURG, before[signal.SIGURG] or signal.SIG_DFL)
        signal.signal(signal.SIGVTALRM, before[signal.SIGVTALRM] or signal.SIG_IGN)  # A late one would kill.
        if raised:  # Also if the function caught it: what it then returned is no score.
            raise raised[0]


def _result(future: Future[Any], seconds: float) -> Any:
    """Not `future.result(seconds)`, whose TimeoutError looks like one that the function raised."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    if not done.wait(min(seconds, _YEAR)):
        raise Late
    return future.result()


@cache
def _bound_exit() -> None:
    """Python waits at exit for the threads and processes that a stuck call has started."""

    def leave() -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            print("Exiting without waiting for what a reward function left running.", file=sys.stderr)
        os._exit(2)

    def at_exit() -> None:
        if (left := list(_under_way)) or _failed.is_set():
            for future in left:
                future.cancel()
            timer.start()

    timer = threading.Timer(GRACE, leave)
    timer.daemon = True
    with suppress(RuntimeError):  # The public atexit runs only after that wait.
        threading._register_atexit(at_exit)  # type: ignore[attr-defined]


@cache
def _worker() -> queue.SimpleQueue[Any]:
    """One thread for all calls, since such things as an SQLite connection stay tied to theirs."""
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def work() -> None:
        while True:
            function, future = calls.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return calls


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole process, since an async client stays tied to the loop it first used."""
    loop = asyncio.new_event_loop()

    def work() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # They end a task, and must not end the loop.
                loop.run_forever()

    threading.Thread(target=work, daemon=True).start()
    return loop
