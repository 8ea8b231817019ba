"""A time limit on a call of the user's code, which stays in this process with all its state.

On the main thread the call is interrupted with SIGURG, which leaves SIGALRM to the user and does no harm
if it comes late. Anywhere else it runs on a daemon thread, which is left behind. If neither gives control
back, `deadline_timer.py` says so and kills the process.
"""

import asyncio
import ctypes
import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

GRACE = 20.0
"""Seconds that a late call gets to unwind, and that what it left behind may hold up the exit."""

_lock = threading.Lock()
_keys = itertools.count()
_unfinished: dict[int, Future[Any]] = {}
"""The calls that are under way, and those that failed."""


class Late(BaseException):
    """Not an `Exception`, which the user's code would be likely to catch."""


Thread = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
"""A daemon thread's calls. None ends it."""
_USUAL = "--reward-timeout"


def call(
    function: Callable[[], Any], seconds: float, what: str, flag: str = _USUAL, thread: Thread | None = None
) -> Any:
    with _timed(seconds, what, flag) as future:
        if thread:
            return _on(thread, function, future, seconds)
        if threading.current_thread() is threading.main_thread():
            with _interrupted_after(seconds):
                return function()
        with _lock:
            _worker().put((function, future))
        try:
            return _result(future, seconds)
        except Late:
            _worker.cache_clear()
            raise


def wait_for(coroutine: Coroutine[Any, Any, Any], seconds: float, what: str, flag: str = _USUAL) -> Any:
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
        with _timed(seconds, what, flag) as future:  # First: once it runs, this thread may never run again.
            running = asyncio.run_coroutine_threadsafe(deliver(future), loop)
            future.add_done_callback(lambda _: running.cancel())
            return _result(future, seconds)
    except Late:
        free = threading.Event()
        loop.call_soon_threadsafe(free.set)
        if not free.wait(1):  # Something blocks it, so a later run needs another.
            _event_loop.cache_clear()
        raise


def new_thread() -> Thread:
    calls: Thread = queue.SimpleQueue()

    def work() -> None:
        for function, future in iter(calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return calls


def in_background(function: Callable[[], Any]) -> Future[Any]:
    """Unlike a pool's, this thread does not hold up the exit."""
    thread, future = new_thread(), Future[Any]()
    thread.put((function, future))
    thread.put(None)
    return future


@contextmanager
def _timed(seconds: float, what: str, flag: str) -> Iterator[Future[Any]]:
    key = next(_keys)
    last_words = (
        f"{what} passed {flag} {seconds:g} and cannot be interrupted: it is stuck in C code, or "
        "catches every exception. The process is killed; --resume continues from the last checkpoint."
    )
    _tell(key, seconds, GRACE, last_words)
    _unfinished[key] = Future()
    try:
        yield _unfinished[key]
    except BaseException:
        _unfinished[key].cancel()
        _unfinished[key] = Future()  # Only a mark: the error's frames hold the model.
        raise
    finally:
        _tell(key)
    del _unfinished[key]


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    due, raised = time.monotonic() + seconds, list[Late]()

    def interrupt(*given: Any) -> None:
        nonlocal due
        if callable(before):  # `stopping` uses the same signal.
            before(*given)
        if time.monotonic() >= due:
            due = time.monotonic() + 1  # Again and again, since its cleaning up may hang too.
            raised.append(Late())
            raise raised[-1]

    before = signal.getsignal(signal.SIGURG)
    signal.signal(signal.SIGURG, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGURG, before or signal.SIG_DFL)
        if raised:  # Also if the function caught it: what it then returned is not a valid score.
            raise raised[0]


def _on(thread: Thread, function: Callable[[], Any], future: Future[Any], seconds: float) -> Any:
    """A late call is stopped: the run goes on, and an endless loop would compete with it for the GIL."""
    running: list[int] = []

    def marked() -> Any:
        running.append(threading.get_ident())
        try:
            return function()
        finally:
            running.clear()

    thread.put((marked, future))
    try:
        return _result(future, seconds)
    except Late:
        for ident in running:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(Late))
        raise


def _result(future: Future[Any], seconds: float) -> Any:
    """Not `future.result(seconds)`, whose TimeoutError looks like one that the function raised."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    if not done.wait(min(seconds, threading.TIMEOUT_MAX)):
        raise Late
    return future.result()


def _tell(*words: object) -> None:
    with _lock:
        if _timer().poll() is not None:
            _timer.cache_clear()
        pipe: Any = _timer().stdin
        with suppress(BrokenPipeError):
            pipe.write(json.dumps(words).encode() + b"\n")


@cache
def _timer() -> subprocess.Popen[bytes]:
    # The public atexit runs only after all threads have been joined, which is the wait to be bounded.
    with suppress(RuntimeError):
        threading._register_atexit(_bound_exit)  # type: ignore[attr-defined]
    script = Path(__file__).with_name("deadline_timer.py")
    command = [sys.executable, "-I", "-S", str(script), str(os.getpid())]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0)


def _bound_exit() -> None:
    """Python waits at exit for the threads and processes that a stuck call has started."""

    def leave() -> None:
        time.sleep(GRACE)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            print("Exiting without waiting for what a reward function left running.", file=sys.stderr)
        os._exit(2)

    if left := list(_unfinished.values()):
        for future in left:
            future.cancel()
        threading.Thread(target=leave, daemon=True).start()


@cache
def _worker() -> Thread:
    """One thread for all calls, since such things as an SQLite connection stay tied to theirs."""
    return new_thread()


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
