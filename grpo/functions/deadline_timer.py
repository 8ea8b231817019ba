"""The timer behind `deadline.py`, in a process of its own: C code can keep a thread from ever running.

faulthandler's timer would do without one, but it runs on while a job is suspended, and would end it unsaved.

It reads lines of JSON: `[key, seconds, grace, message]` when a call starts, and `[key]` when it ends.
"""

import json
import os
import signal
import sys
import threading
import time
from collections import Counter
from typing import Any

TICK = 0.2


def watch(parent: int, calls: dict[int, Any]) -> None:
    ticks: Counter[int] = Counter()  # Not the clock, which runs on while a job is suspended.
    while os.getppid() == parent:
        for key, (due, grace, message) in calls.copy().items():
            if time.monotonic() >= due:
                ticks[key] += 1
                if ticks[key] * TICK > grace:
                    print(f"error: {message}", file=sys.stderr, flush=True)
                    return os.kill(parent, signal.SIGKILL)
                os.kill(parent, signal.SIGURG)
        time.sleep(TICK)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The trainer may want to finish its step.
        signal.signal(number, signal.SIG_IGN)
    calls: dict[int, Any] = {}

    def read() -> None:
        for key, *start in map(json.loads, sys.stdin):
            if start:
                calls[key] = (time.monotonic() + start[0], *start[1:])
            else:
                calls.pop(key, None)
        os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    watch(int(sys.argv[1]), calls)
    os._exit(0)


if __name__ == "__main__":
    main()
