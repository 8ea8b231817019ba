"""A real vLLM server as the judge. One start serves both tests."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer

import data
from judge.backends.messages import conversation
from judge.calls import parts_of
from judge.grading import Judge
from judge.rubric import Item, Rubric
from judge.spend.costs import SHORTEST_PREFIX, Usage
from judge.types import JudgeConfig
from tests.support import ROOT, SMOL, launch, metrics_of
from tests.support.engines import serving

pytestmark = [pytest.mark.vllm, pytest.mark.long]

GROUP = 6
GPT_5_2 = (1.75, 0.175, 14.0)


@pytest.fixture(scope="module")
def address(engine_environment, tmp_path_factory):
    flags = ["--max-model-len", "4096", "--enable-prompt-tokens-details", "--structured-outputs-config"]
    flags += [json.dumps({"backend": "xgrammar", "disable_any_whitespace": True})]
    with serving(SMOL, tmp_path_factory.mktemp("vllm") / "server.log", *flags) as (url, _):
        yield f"{url}/v1"


@pytest.fixture(autouse=True)
def judge_server(address, isolated, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", address)


def shortest_groups(samples, count):
    """(shared tokens, example, rubrics) for the shortest questions whose prefix a provider would cache."""
    tokenizer, groups = AutoTokenizer.from_pretrained(SMOL), []
    for example in data.load("healthbench", str(samples / "healthbench/oss_eval.jsonl.gz")):
        items = sorted({item.text for item in example.rubric.items}, key=lambda text: (len(text), text))[
            :GROUP
        ]
        if len(items) == GROUP and len(example.answers) >= 4 and sum(map(len, example.answers)) < 8000:
            (part,) = parts_of(example.question, example.answers, 1, 0, singly=False, as_gold=False)
            chats = [
                conversation(example.question, [example.answers[i] for i in part.answers], [i]) for i in items
            ]
            columns = zip(*tokenizer.apply_chat_template(chats, return_dict=False), strict=False)
            shared = next(place for place, column in enumerate(columns) if len(set(column)) > 1)
            if shared >= SHORTEST_PREFIX:
                groups.append((shared, example, [Rubric((Item(1, item),)) for item in items]))
    return sorted(groups, key=lambda group: group[0])[:count]


def cached_share(groups):
    """Grade the groups at once, as a step does. Returns the cached tokens' share of their ceiling."""
    judge = Judge(JudgeConfig(judge=f"openai:{SMOL}", judge_prices=GPT_5_2, judge_timeout=600))
    judge.check()
    judge.backend.schema = "exact"  # As it is once so small a model has been misread twice.
    before = judge.counters()
    with ThreadPoolExecutor(len(groups)) as pool:
        scores = pool.map(
            lambda g: judge.scores_under_each(g[1].question, g[1].answers, g[2], "reward"), groups
        )
    assert all(None not in group for group in scores)
    used = {name.removeprefix("judge/"): count - before[name] for name, count in judge.counters().items()}
    assert used["calls"] == GROUP * len(groups)

    ceiling = (GROUP - 1) * sum(shared for shared, _, _ in groups)
    full = Usage(used["input_tokens"], used["output_tokens"]).dollars(GPT_5_2)
    print(f"{used['cached_tokens']} of {used['input_tokens']} input tokens cached, of at most {ceiling}.")
    print(f"${used['microdollars'] / 1e6:.4f} at gpt-5.2's prices, and ${full:.4f} with none cached.")
    return used["cached_tokens"] / ceiling


def test_a_groups_prefix_is_read_once(samples):
    # No other test shows the server these questions, so their prefixes are cold.
    assert 0.9 <= cached_share(shortest_groups(samples, 2)) <= 1.05


def test_a_vllm_server_as_the_judge(samples):
    train = [ROOT / "train.py", "--reward", "functional", "--model", SMOL, "--lora-rank", 16, "--out", "run"]
    short = ["--steps", 1, "--prompts-per-step", 1, "--num-generations", 4, "--max-new-tokens", 24]
    medmcqa = f"medmcqa={samples / 'medmcqa/dev.json'}"
    judge = ["--judge", f"openai:{SMOL}", "--judge-prices", 0, 0, 0]

    launch(*train, *short, "--rollout", "local", *judge, "--data", medmcqa)

    (row,) = metrics_of("run")
    assert row["judge/gradings"] >= 3
    assert (row["judge/failures"], row["unscored_share"]) == (0, 0)
    assert row["judge/output_tokens"] > 10 * row["judge/calls"]
