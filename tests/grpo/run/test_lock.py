"""Who may use a folder: real holders that live, are suspended or were killed."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from grpo.run import lock
from grpo.types import RunError
from tests.support import ROOT

RUN = Path("run")

HOLDER = """
import fcntl, socket, sys, time
from pathlib import Path
if sys.argv[1] == "elsewhere":  # Its flock does not reach us, and we cannot see its process.
    fcntl.flock, socket.gethostname = lambda *_: None, lambda: "elsewhere"
from grpo.run import lock
lock.DEAD_SECONDS = 2.0
with lock.held(Path("run")):
    print(flush=True)
    time.sleep(3600)
"""


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(lock, "DEAD_SECONDS", 2.0)


@contextmanager
def holder(machine):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, machine], env=environment, stdout=subprocess.PIPE
    ) as job:
        try:
            assert job.stdout.readline() == b"\n"
            yield job
        finally:
            job.kill()


def assert_taken():
    with pytest.raises(RunError, match="another job is training"), lock.held(RUN):
        pass


def assert_free():
    with lock.held(RUN):
        (RUN / "mine").touch()
    assert sorted(os.listdir(RUN)) == [".lock", "mine"]


def test_a_job_on_another_machine_holds_the_folder_only_while_it_lives():
    with holder("elsewhere"):
        assert_taken()
    assert_free()


def test_a_job_on_this_machine_holds_it_also_while_suspended_and_no_longer_once_killed(monkeypatch, capsys):
    with holder("here") as job:
        job.send_signal(signal.SIGSTOP)
        assert_taken()
    monkeypatch.setattr(lock, "DEAD_SECONDS", 200.0)
    assert_free()
    assert "Waiting" not in capsys.readouterr().out


def test_a_lease_that_a_power_cut_left_empty_lapses(monkeypatch):
    monkeypatch.setattr(lock, "DEAD_SECONDS", 0.2)
    RUN.mkdir()
    (RUN / f"{lock.CLAIM}lease").touch()

    assert_free()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_flock_will_do(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)

    assert_free()


def test_a_start_that_wrote_nothing_leaves_no_folder():
    with lock.held(RUN):
        assert RUN.is_dir()
    assert not RUN.exists()


def test_a_place_that_cannot_be_written_is_named():
    RUN.touch()

    with pytest.raises(RunError, match="cannot write to run/inner"), lock.held(RUN / "inner"):
        pass
