import os
from pathlib import Path

import pytest
import yaml

from judge.grading import Judge
from judge.spend.costs import Usage, tokens_in
from judge.spend.ledger import Ledger
from judge.spend.projection import TYPICAL_ITEMS, Work, typical_text
from judge.types import JudgeConfig, JudgeError, SpendCap
from tests.support.grading import ANSWERS, LONG, RUBRIC, grade, make, single
from tests.support.server import failure

ITEMS = [item.text for item in RUBRIC.items]
GROUP = Work.grading("q", LONG, ITEMS, purpose="reward", rubrics=6)
WRITING = Work.writing(
    "openai:gpt-5.2", [{"role": "user", "content": typical_text(996)}], 500, purpose="answers"
)


def dry(**settings):
    return Judge(JudgeConfig(**settings), dry=True)


def projected(*works, **settings):
    return dry(**settings).project(works).summary()


def test_a_projection_by_hand_needs_no_key_and_leaves_nothing():
    summary = projected(*[WRITING] * 1000)

    assert (summary["calls"], summary["input_tokens"], summary["output_tokens"]) == (1000, 10**6, 500_000)
    assert summary["dollars"] == 1.75 + 14 / 2
    assert summary["hours"] == round(1000 * (1 + 500 / 50) / 256 / 3600, 3)
    assert yaml.safe_load(yaml.safe_dump(summary))["by_purpose"]["answers"]["dollars"] == 8.75
    assert projected(GROUP, judge="azure:gpt-5.2") == projected(GROUP)
    assert not Path(os.environ["XDG_CACHE_HOME"]).exists()


def test_a_dry_judge_makes_no_call(server):
    with pytest.raises(JudgeError, match="dry run"):
        grade(dry())
    assert not server.requests


@pytest.mark.parametrize("mode", ["rubric", "criterion"])
def test_the_projection_is_near_the_ledger(server, mode):
    judge = make(judge="openai:gpt-5.2", judge_mode=mode, judge_schema=False)
    answers = [
        f"{n}. Take 2 a day. " + "Rest, drink water and see a doctor if it's no better. " * 100 for n in "ab"
    ]
    total = judge.project([Work.grading("q", answers, ["0"], purpose="reward", rubrics=6)]).total

    judge.scores_under_each("q", answers, [single(str(n)) for n in range(6)], "reward")

    paid = judge.account.ledger.totals()
    assert total.calls == paid["calls"] == (6 if mode == "rubric" else 12)
    assert (total.input_tokens, total.cached_tokens, total.dollars) == pytest.approx(
        (paid["input"], paid["cached"], paid["dollars"]), rel=0.15
    )


def test_a_prefix_is_cached_from_1024_tokens_and_not_between_repeats():
    long, short = projected(GROUP), projected(Work.grading("q", ANSWERS, ITEMS, purpose="reward", rubrics=6))
    repeated = projected(Work.grading("q", LONG, ITEMS, purpose="gold", repeats=6))

    assert long["cached_tokens"] == 5 * 1280
    assert short["cached_tokens"] == repeated["cached_tokens"] == 0
    assert long["dollars"] < long["dollars_without_prefix_cache"] == repeated["dollars"]


def test_effort_adds_output_and_limits_add_hours(monkeypatch):
    works = [GROUP] * 100
    plain = projected(*works)

    assert plain["output_tokens"] == 600 * 5 * (4 + 3 * 4)
    assert projected(*works, judge_effort="medium")["output_tokens"] == plain["output_tokens"] + 600 * 1000
    assert projected(*works, judge_tpm=1000)["hours"] == round((plain["input_tokens"] + 600 * 2198) / 6e4, 3)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert projected(*works, judge_rpm=5)["hours"] == 2
    assert projected(*works)["hours"] == pytest.approx(plain["hours"] / 2, abs=1e-3)


@pytest.mark.parametrize(("mode", "calls"), [("rubric", 1), ("criterion", 15)])
@pytest.mark.parametrize("refused", ["nothing", "response_format"])
def test_what_is_kept_or_planned_twice_is_free(server, monkeypatch, mode, calls, refused):
    server.script = lambda request: failure(400) if refused in request.body else None
    judge = make(judge_mode=mode)
    judge.check()
    grade(judge, purpose="gold")
    monkeypatch.delenv("OPENAI_API_KEY")

    def unpaid(purpose, known):
        work = Work.grading("q", ANSWERS, ITEMS, purpose=purpose, repeats=3, known=known)
        return projected(work, work, judge="openai:grader", judge_mode=mode)["calls"] / calls

    assert (unpaid("gold", True), unpaid("evaluation", True), unpaid("gold", False)) == (2, 3, 6)


def test_models_without_prices_are_named_and_local_ones_are_free():
    unpriced = dry(judge="openai:grader", max_cost=0)
    local = dry(judge="local:never-loaded").project(
        [GROUP, Work.grading("q", LONG, ITEMS, purpose="gold", repeats=3)]
    )

    unpriced.afford(unpriced.project([GROUP]))
    assert unpriced.project([GROUP]).summary()["dollars"] is None
    assert "$0.0088 of --max-cost 0, no prices for openai:grader" in str(unpriced.project([GROUP, WRITING]))
    assert (str(local), local.summary()["dollars"]) == ("Projected: 7 calls, none of them paid.", 0)


def test_work_that_would_pass_the_cap_is_refused():
    judge = dry(max_cost=10)
    projection = judge.project([WRITING] * 1000)
    Ledger(Path("spend")).add("openai:m", "gold", Usage(1, 1), 2.0, 1, True)

    judge.afford(projection)
    with pytest.raises(SpendCap, match=r"\$8.75 on top of the \$2.00 already spent, .* --max-cost 10"):
        judge.afford(projection, Path("spend"))


def test_a_typical_text_has_its_tokens():
    assert [tokens_in(typical_text(n)) for n in (0, 1, 25, 1000)] == [0, 1, 25, 1000]
    assert all(TYPICAL_ITEMS)


def test_verdicts_made_without_a_schema_are_free_with_one(server):
    work = Work.grading("q", ANSWERS, ["run"], purpose="gold", known=True)
    plain = make(judge_schema=False)
    plain.scores("q", ANSWERS, single("run"), "gold")

    assert (plain.project([work]).total.calls, make().project([work]).total.calls) == (0, 0)
    assert make().scores("q", ANSWERS, single("run"), "gold") == [0, 0, 0, 1, 0]
    assert len(server.requests) == 1
