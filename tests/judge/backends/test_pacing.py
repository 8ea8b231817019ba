"""Limits, Retry-After and the leading call. Where waits matter, the clock is one that only sleeping moves."""

import signal
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from judge.backends.client import MOST_WAITING, retry_after
from judge.backends.pacing import Pacer
from judge.spend.costs import chat_tokens
from tests.support import ROOT
from tests.support.grading import LONG, SCORES, grade, make, single
from tests.support.server import failure


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("judge.backends.pacing.time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Pacer, "sleep", lambda self, seconds: setattr(clock, "now", clock.now + seconds))
    return clock


def wait(seconds, status=429):
    return failure(status, headers={"retry-after": seconds})


@pytest.mark.parametrize("ranks", [1, 4])
def test_ranks_share_the_requests_a_minute(server, clock, monkeypatch, ranks):
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    server.first(failure(200))  # A retry is a request too.

    make(judge_rpm=20).scores_under_each("q", ["a"], [single(str(n)) for n in range(5)], "reward")

    assert clock.now == 5 * 3 * ranks  # Five gaps between six requests.


def test_a_replys_whole_limit_counts_against_the_tokens_a_minute(server, clock):
    grade(make(judge_tpm=6000, judge_max_tokens=1000), repeats=2)

    assert clock.now == pytest.approx((chat_tokens(server.requests[0].body["messages"]) + 1000) / 100)


def test_J2_retry_after_is_honoured_within_a_bound(server, clock):
    server.first(wait(7), failure(429, headers={"retry-after-ms": "1500", "retry-after": "9"}), wait(86400))

    assert grade(make()) is None
    assert clock.now == 7 + 1.5
    assert retry_after({"retry-after": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=5)
    assert retry_after({"retry-after": "soon"}) is None


@pytest.mark.parametrize(("status", "held"), [(429, 30), (503, 0)])
def test_a_rate_limit_holds_back_the_other_calls(server, clock, status, held):
    server.first(wait(30, status))
    judge = make(judge_attempts=1)

    assert (grade(judge), clock.now) == (None, 0)
    assert (grade(judge, "other"), clock.now) == (SCORES, held)


def test_J2_one_gradings_waiting_is_bounded_whatever_the_attempts(server, clock):
    server.script = lambda request: wait(100)

    assert grade(make(judge_attempts=1000)) is None
    assert clock.now == 300 <= MOST_WAITING


@pytest.mark.parametrize("first", ["sent", "kept", "failing"])
def test_one_call_leads_a_group_and_the_rest_follow_together(server, first):
    judge, rubrics = make(judge_attempts=1), [single(str(n)) for n in range(6)]
    if first == "kept":
        grade(judge, answers=LONG, rubric=rubrics[0])
    judge.check()
    server.requests.clear()
    server.prefixes.clear()
    server.first(*[failure(500)] * (first == "failing"))
    server.delay = 0.2

    judge.scores_under_each("q", LONG, rubrics, "reward")

    answered = [request.usage for request in server.requests if hasattr(request, "usage")]
    cached = [usage["prompt_tokens_details"]["cached_tokens"] for usage in answered]
    assert cached == [0] + [1408] * (5 if first == "sent" else 4)
    assert judge.counters()["judge/cached_tokens"] == sum(cached)
    assert server.most_busy > 1
    assert len({request.body["prompt_cache_key"] for request in server.requests}) == 1


def test_ctrl_c_ends_the_waits_of_other_threads(server):
    program = """
import signal
from tests.support.grading import ANSWERS, RUBRIC, make
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
judge = make()
judge.check()
judge.scores_under_each("q", ANSWERS, [RUBRIC], "reward")
"""
    asked = threading.Event()
    server.script = lambda request: None if request.trial else asked.set() or wait(120)

    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, stderr=subprocess.PIPE) as process:
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert len(server.requests) == 2
