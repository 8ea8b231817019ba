"""The bill: the provider's usage fields at the price list, and no model without a price."""

import json
from concurrent.futures import ThreadPoolExecutor

import genai_prices
import pytest

from judge.author import Author
from judge.spend.costs import Usage
from judge.spend.prices import listed_bill
from judge.spend.projection import Work
from judge.types import JudgeError, SpendCap
from tests.support.grading import ANSWERS, SCORES, entries, grade, make

HELLO = [{"role": "user", "content": "Hello"}]
PLAIN = {"prompt_tokens": 3000, "completion_tokens": 200, "total_tokens": 3200}
CACHED = PLAIN | {"prompt_tokens_details": {"cached_tokens": 2000}}
WRITTEN = PLAIN | {"prompt_tokens_details": {"cached_tokens": 1000, "cache_write_tokens": 1500}}
APART = PLAIN | {"prompt_tokens": 1000, "cache_read_input_tokens": 2000}
MOSTLY_FRESH = PLAIN | {"prompt_tokens": 2000, "cache_creation_input_tokens": 1000}

# The model that replies, its reply's fields, and the tokens that are billed.
BILLS = [
    ("gpt-4.1-2025-04-14", {"usage": CACHED}, {"cache_read_tokens": 2000}),
    ("gpt-5.2", {"usage": CACHED, "service_tier": "flex"}, {"cache_read_tokens": 2000}),
    ("gpt-5.6", {"usage": WRITTEN}, {"cache_read_tokens": 1000, "cache_write_tokens": 1500}),
    ("claude-sonnet-4-5", {"usage": PLAIN}, {}),
    ("claude-sonnet-4-5", {"usage": APART}, {"cache_read_tokens": 2000}),
    ("claude-sonnet-4-5", {"usage": MOSTLY_FRESH}, {"cache_write_tokens": 1000}),
    ("gemini-2.5-flash", {"usage": PLAIN | {"total_tokens": 4000}}, {"output_tokens": 1000}),
    ("deepseek-v4-pro", {"usage": PLAIN | {"prompt_cache_hit_tokens": 2000}}, {"cache_read_tokens": 2000}),
]


def billing(server, fields):
    server.script = lambda request: (200, {}, server.answer(request)[2] | fields)


@pytest.mark.parametrize(("model", "fields", "billed"), BILLS)
def test_the_ledger_is_the_price_list_and_the_cap_is_passed_only_by_calls_in_flight(
    server, model, fields, billed
):
    tokens = genai_prices.Usage(**{"input_tokens": 3000, "output_tokens": 200} | billed)
    context = {"service_tier": fields.get("service_tier", "default")}
    each = float(genai_prices.calc_price(tokens, model, price_context=context).total_price)
    server.model, server.delay = model, 0.01
    billing(server, fields)
    judge = make(judge="openai:deployment", max_cost=9.5 * each, judge_concurrency=4)

    with ThreadPoolExecutor(8) as pool, pytest.raises(SpendCap):
        list(pool.map(lambda n: grade(judge, str(n)), range(30)))

    assert [entry["dollars"] for entry in entries(judge)] == pytest.approx([each] * len(server.requests))
    assert 10 <= len(server.requests) < 10 + 4


def test_some_bills_by_hand():
    usage = Usage(3000, 200, cached=1000, cache_writes=1500)
    by_hand = (500 * 5 + 1000 * 0.5 + 1500 * 6.25 + 200 * 30) / 1e6

    assert listed_bill("gpt-5.6", "", usage) == usage.dollars((5, 0.5, 30)) == pytest.approx(by_hand)
    assert listed_bill("openai/gpt-5.2", "", Usage(1000, 0, tier="flex")) == pytest.approx(0.00175 / 2)
    assert listed_bill("qwen/qwen3-8b", "https://openrouter.ai/api/v1/", usage) > 0
    assert listed_bill("qwen/qwen3-8b", "http://127.0.0.1/v1/", usage) is None


def test_azures_tiers_have_openais_prices():
    tiers, address = ("flex", "default", "priority"), "https://mine.openai.azure.com/openai/v1/"
    bills = [listed_bill("gpt-5.2", address, Usage(1000, 0, tier=tier)) for tier in tiers]

    assert bills == pytest.approx([0.000875, 0.00175, 0.0035])


@pytest.mark.parametrize(("own_key", "dollars"), [(False, 0.02), (True, 0.00805)])
def test_openrouters_stated_cost_is_the_bill_unless_it_is_only_the_fee(server, own_key, dollars):
    stated = {"cost": 0.02, "is_byok": own_key, "cost_details": {"upstream_inference_cost": None}}
    billing(server, {"usage": PLAIN | stated})
    grade(judge := make())

    assert [entry["dollars"] for entry in entries(judge)] == pytest.approx([dollars])


def test_a_reply_without_prices_stops_the_calls_whatever_replies_after_it(server):
    judge = make()
    for model in ("gpt-5.2", "mine", "gpt-5.2"):  # Calls that were in flight together.
        judge.account.pay(judge.name, model, "reward", Usage(10**6, 0), 0, True)

    with pytest.raises(JudgeError, match="replies as 'mine'"):
        grade(judge)
    assert ([entry["dollars"] for entry in entries(judge)], server.requests) == ([1.75, None, 1.75], [])


def test_flex_is_asked_for_and_projected_and_billed_only_if_it_was_served(server):
    judge, plain = make(judge="openai:gpt-5.2", judge_tier="flex"), make(judge="openai:gpt-5.2")
    work = [Work.grading("q", ANSWERS, ["rest"], purpose="reward")]
    for tier in ("flex", "default"):
        billing(server, {"usage": PLAIN, "service_tier": tier})
        grade(judge, tier)

    assert [request.body["service_tier"] for request in server.requests] == ["flex"] * 2
    assert [entry["dollars"] for entry in entries(judge)] == pytest.approx([0.004025, 0.00805])
    assert judge.project(work).total.dollars == pytest.approx(plain.project(work).total.dollars / 2)
    assert (grade(plain, "flex"), len(server.requests)) == (SCORES, 2)


@pytest.mark.parametrize("name", ["openai:mine", "openai:gpt-5.2"])
def test_a_judge_without_prices_is_refused_after_the_trial_call(server, name):
    server.model = "mine"

    with pytest.raises(JudgeError, match=r"replies as 'mine'.* --judge-prices 0 0 0"):
        make(judge=name).check()
    assert len(server.requests) == 1

    free = make(judge=name, judge_prices=(0, 0, 0), max_cost=0)
    free.check()
    assert (grade(free), free.account.ledger.totals()["dollars"]) == (SCORES, 0)


def test_a_writing_model_without_prices_gets_one_call_and_not_the_judges_prices(server):
    server.model, settings = "mine", {"judge_prices": (1, 1, 1)}
    chats = [[{"role": "user", "content": str(n)}] for n in range(9)]

    with pytest.raises(JudgeError, match="--judge-prices openai:other=IN,CACHED,OUT"):
        Author("openai:other", make(**settings)).check()
    with pytest.raises(JudgeError, match="no known prices"):
        Author("openai:other", make(**settings)).write(chats, 9, "answers")

    assert (len(server.probes), len(server.requests)) == (1, 1)


def test_prices_are_given_for_each_model(server):
    billing(server, {"usage": {"prompt_tokens": 10**6, "completion_tokens": 10**6}})
    judge = make(judge_prices=("1", "0", "2", "openai:a=4,0,1", "b:7b=0.5,0.5,0"))

    for name in ("openai:grader", "openai:a", "openai:b:7b"):
        judge.writer(name).write(HELLO, 9, "answers")

    assert [entry["dollars"] for entry in entries(judge)] == [3, 5, 0.5]
    assert json.dumps(judge.config.judge_prices[:4]) == '[1.0, 0.0, 2.0, "openai:a=4,0,1"]'
