"""Work ahead: warm-up calls, and gradings that go out together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from judge.spend.projection import Work
from judge.types import SpendCap
from tests.support.grading import ANSWERS, LONG, SCORES, entries, grade, make, single
from tests.support.server import failure

RUBRICS = [single(word) for word in ("rest", "water", "whisky", "run", "with", "tea")]


def cached(requests):
    return [request.usage["prompt_tokens_details"]["cached_tokens"] for request in requests]


def test_a_gold_scores_repeats_go_out_together(server):
    server.barrier = threading.Barrier(3, timeout=30)

    assert grade(make(judge="openai:gpt-5.2"), answers=LONG, purpose="gold", repeats=3) == SCORES


def test_after_a_warm_up_a_group_needs_no_leader_and_scores_the_same(server):
    plain = make(cache_dir="plain").scores_under_each("q", LONG, RUBRICS, "reward")
    server.prefixes.clear()
    server.requests.clear()
    judge = make()

    judge.warm("q", LONG)
    judge.warm("q", LONG)
    server.barrier = threading.Barrier(6, timeout=30)

    assert judge.scores_under_each("q", LONG, RUBRICS, "reward") == plain
    assert cached(server.requests) == [0] + [1408] * 6
    assert [entry["purpose"] for entry in entries(judge)] == ["warm-up"] + ["reward"] * 6


def test_by_default_a_whole_step_and_its_work_ahead_are_in_flight_at_once(server):
    judge = make(judge="openai:gpt-5.2")
    server.barrier = threading.Barrier(24 * (6 + 3 + 1), timeout=60)

    with ThreadPoolExecutor(3 * 24) as pool:
        calls = [pool.submit(grade, judge, str(n), purpose="gold", repeats=3) for n in range(24)]
        calls += [pool.submit(judge.warm, str(n), LONG) for n in range(24)]
        calls += [pool.submit(judge.scores_under_each, str(n), ANSWERS, RUBRICS, "reward") for n in range(24)]

    assert [call.result() for call in calls][:24] == [SCORES] * 24
    assert server.most_busy == len(server.requests) == 240


@pytest.mark.parametrize("what", ["fails", "lapses"])
def test_without_a_good_warm_up_a_grading_leads(server, what):
    judge = make()
    server.first(*[failure(500)] * (what == "fails"))
    judge.warm("q", LONG)
    server.prefixes.clear()
    for prefix in judge.backend.prefixes.warmed:
        prefix.read_at -= 301
    server.delay = 0.1

    judge.scores_under_each("q", LONG, RUBRICS, "reward")

    assert cached(server.requests[1:]) == [0] + [1408] * 5
    assert judge.counters()["judge/failures"] == 0


def test_a_short_prefix_and_a_local_judge_are_not_warmed_and_the_cap_holds(server):
    make().warm("q", ANSWERS)
    make(judge="local:never-loaded").warm("q", LONG)
    with pytest.raises(SpendCap):
        make(judge="openai:gpt-5.2", max_cost=0).warm("q", LONG)

    assert not server.requests


@pytest.mark.parametrize("mode", ["rubric", "criterion"])
def test_the_projection_counts_the_warm_up(server, mode):
    judge = make(judge="openai:gpt-5.2", judge_mode=mode, judge_schema=False)
    answers = [f"{n}. " + "Rest, drink water and see a doctor if it's no better. " * 100 for n in "ab"]
    total = judge.project([Work.grading("q", answers, ["0"], purpose="reward", rubrics=6, warmed=True)]).total

    judge.warm("q", answers)
    judge.scores_under_each("q", answers, RUBRICS, "reward")

    paid = judge.account.ledger.totals()
    assert total.calls == paid["calls"] == (7 if mode == "rubric" else 14)
    assert (total.cached_tokens, total.dollars) == pytest.approx((paid["cached"], paid["dollars"]), rel=0.15)


def test_a_provider_that_caches_nothing_gets_no_more_warm_ups(server):
    judge, answers = make(), [2 * answer for answer in LONG]
    server.script = lambda request: server.prefixes.clear()

    for question in "abcd":
        judge.warm(question, answers)
        judge.scores_under_each(question, answers, RUBRICS, "reward")

    assert [entry["purpose"] for entry in entries(judge)].count("warm-up") == 2
