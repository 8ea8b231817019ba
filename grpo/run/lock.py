"""One job to a run folder. No torch here.

flock would do, but some cluster file systems lack it, and others apply it on one machine only. So a job
also keeps a file of its own there, and changes it every second for as long as it lives.
"""

import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from grpo.runtime.display import say
from grpo.types import RunError

CLAIM = ".job-"
BEAT_SECONDS, DEAD_SECONDS = 1.0, 20.0


@contextmanager
def held(run: Path) -> Iterator[None]:
    """Create the folder and keep other jobs out. A start that fails leaves no folder behind."""
    taken = RunError(f"another job is training in {run}. Stop it, or change --out.")
    here, ended = f"{CLAIM}{socket.gethostname()}-", threading.Event()
    claim = run / f"{here}{uuid.uuid4().hex}"
    with ExitStack() as stack:
        try:
            run.mkdir(parents=True, exist_ok=True)
            lock = os.open(run / ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            stack.callback(os.close, lock)
            locked = _flock(lock)
            stack.callback(_leave, claim)
            claim.write_text("0")
        except BlockingIOError:
            raise taken from None
        except OSError as error:
            raise RunError(f"cannot write to {run}: {error.strerror}. Change --out.") from error
        threading.Thread(target=_beat, args=(claim, ended), daemon=True).start()
        stack.callback(ended.set)
        for other in set(run.glob(f"{CLAIM}*")) - {claim}:
            if not (locked and other.name[:-32] == here) and _lives(other):
                raise taken
            other.unlink(missing_ok=True)
        yield


def _flock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _beat(claim: Path, ended: threading.Event) -> None:
    while not ended.wait(BEAT_SECONDS):
        with suppress(OSError), claim.open("r+") as file:  # In place, so that a full disk does not stop it.
            file.write(uuid.uuid4().hex)


def _lives(claim: Path) -> bool:
    """By the content, because two machines' clocks need not agree."""
    with suppress(FileNotFoundError):
        first, end = claim.read_bytes(), time.monotonic() + DEAD_SECONDS
        say(f"Waiting up to {DEAD_SECONDS:.0f} s to see whether the job that left {claim} still runs.")
        while time.monotonic() < end:
            time.sleep(BEAT_SECONDS / 4)
            if claim.read_bytes() != first:
                return True
    return False


def _leave(claim: Path) -> None:
    run = claim.parent
    with suppress(OSError):
        claim.unlink(missing_ok=True)
        if [path.name for path in run.iterdir()] == [".lock"]:
            (run / ".lock").unlink()
            run.rmdir()
