"""No answer stalls the verifier, from whatever thread, and its workers do not outlive their parent."""

import fcntl
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from grpo.types import RunError
from rewards.verify import Verdict, check_math
from rewards.verify import worker as verify_worker
from tests.support import launch


def outcome(answer, gold):
    return check_math(completion=rf"\boxed{{{answer}}}", gold=gold).outcome


def test_V1_every_thread_gets_its_own_verdict_and_no_handler_is_set(monkeypatch):
    monkeypatch.setattr(verify_worker, "_places", threading.Semaphore(2))
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    pairs = [("1/2", "0.5")] + [(rf"\sqrt{{{n * n}}}", str(n + n % 2)) for n in range(1, 40)]

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda pair: outcome(*pair), pairs))

    assert outcomes == ["right", "wrong"] * 20
    assert [signal.getsignal(number) for number in signal.valid_signals()] == handlers


@pytest.mark.parametrize(
    "answer",
    ["9^{9^{9^{9}}}", "(10^{9})!", "{" * 5000 + "3" + "}" * 5000, "(" * 400 + "3" + ")" * 400, "9" * 5000],
    ids=["tower", "factorial", "braces", "brackets", "digits"],
)
def test_V2_what_is_too_large_is_not_worked_on(answer, monkeypatch):
    monkeypatch.setattr(verify_worker, "CPU_SECONDS", 3600)

    assert check_math(completion=rf"\boxed{{{answer}}}", gold="3") == Verdict("timed out", answer)


def test_V2_a_computation_that_passes_the_bounds_is_killed_and_the_next_one_works(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(verify_worker, "CPU_SECONDS", 0.2)
        assert outcome(r"\binom{10^{12}}{10^{11}}", "3") == "timed out"

    assert outcome(r"\binom{3}{2}", "3") == "right"


@pytest.mark.parametrize(
    "piece", [r"\boxed{", r"\boxed{1} ", "Answer: ", "the answer is so ", " ", "1,", "$$"]
)
def test_V2_a_long_repetition_gives_no_right_answer(piece):
    assert check_math(completion=piece * 5000, gold="3").outcome != "right"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
def test_V2_a_worker_cannot_take_more_than_a_gibibyte():
    verify_worker.start()

    assert resource.prlimit(verify_worker._idle[-1].pid, resource.RLIMIT_AS) == (2**30, 2**30)


def test_a_worker_that_was_killed_while_idle_costs_no_verdict():
    verify_worker.start()
    worker = verify_worker._idle[-1]
    worker.kill()
    worker.wait()

    assert verify_worker.equal("2^3", "8") is True


def test_a_worker_that_cannot_start_is_an_error_and_not_a_wrong_answer(monkeypatch):
    monkeypatch.setattr(verify_worker, "_idle", [])
    monkeypatch.setattr(verify_worker, "SCRIPT", Path("missing.py"))

    with pytest.raises(RunError, match="the maths verifier does not start"):
        verify_worker.equal("2^3", "8")


def test_a_worker_does_not_run_the_callers_script_and_ends_with_a_killed_parent():
    # The worker inherits the lock, so taking it waits for the worker to end.
    Path("caller.py").write_text(
        "import fcntl, functools, os, signal, subprocess, sys\n"
        "from rewards.verify import math_correct\n"
        "lock = open('lock', 'w')\n"
        "fcntl.flock(lock, fcntl.LOCK_EX)\n"
        "subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[lock.fileno()])\n"
        "print(math_correct(completion='2^3', gold='8'), {'sympy', 'torch'} & set(sys.modules), flush=True)\n"
        "os.kill(os.getpid(), signal.SIGKILL)\n"
    )

    assert launch("caller.py", status=-signal.SIGKILL) == "True set()\n"
    with open("lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
