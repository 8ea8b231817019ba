"""Reward functions in TRL's and verl's forms, and all the ways in which one can fail."""

import asyncio
import functools
import itertools
import math
import re
import signal
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from transformers import TrainerState

import grpo
from grpo.functions.parts import from_functions
from grpo.functions.reward import FunctionReward
from grpo.types import Completion, Group, Prompt, RunError
from tests.support import groups_of, launch, metrics_of
from tests.support.models import PROMPTS, letter_a, saved_weights, tiny_config

CHAT = [{"role": "user", "content": "two and two"}]
TEXTS = ["4", "five"]
VERL_ROW = {
    "data_source": "sums",
    "ability": "math",
    "reward_model": {"style": "rule", "ground_truth": "4"},
    "extra_info": {"split": "train", "bonus": 0.25},
}


def scores(*functions, row=VERL_ROW, texts=TEXTS, content=CHAT, timeout=600):
    """One group at step 3 of 10, in a table of 4 rows with 2 a step."""
    prompt = Prompt("rows line 1", content, info=row)
    config = grpo.Config(model="unused", steps=10, prompts_per_step=2, reward_timeout=timeout)
    completions = [Completion(list(text.encode()), [], "stop") for text in texts]
    reward = FunctionReward(functions, (), [prompt], config, 4)
    return reward(Group(3, 0, 0, prompt, [], 2, completions, texts))


def values(*functions, **options):
    return [score.value for score in scores(*functions, **options)]


def on_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def length(completions, per=1, **kwargs):
    return [len(completion[0]["content"]) / per for completion in completions]


async def awaited_length(completions, per=1, **kwargs):
    await asyncio.sleep(0)
    return length(completions, per)


class Length:
    def __call__(self, completions, **kwargs):
        return length(completions)


class AwaitedLength:
    async def __call__(self, completions, **kwargs):
        return length(completions)


@pytest.mark.parametrize(
    ("function", "name", "concurrent"),
    [
        (length, "length", False),
        (awaited_length, "awaited_length", True),
        (functools.partial(length, per=1), "length", False),
        (functools.partial(awaited_length, per=1), "awaited_length", True),
        (Length(), "Length", False),
        (AwaitedLength(), "AwaitedLength", True),
        (functools.partial(AwaitedLength()), "AwaitedLength", True),
        (lambda *args, **kwargs: awaited_length(*args, **kwargs), "<lambda>", False),
    ],
)
def test_each_kind_of_callable_is_named_as_in_trl(function, name, concurrent):
    assert [score.parts for score in scores(function)] == [{name: 1}, {name: 4}]
    assert FunctionReward([function], (), [], grpo.Config(model="unused"), 1).all_async is concurrent


@pytest.mark.parametrize(
    "kind",
    [tuple, iter, np.array, torch.tensor, lambda v: list(np.float32(v)), lambda v: torch.tensor(v)[:, None]],
)
def test_any_sequence_of_numbers_will_do(kind):
    assert values(lambda completions: kind(length(completions))) == [1, 4]


def test_a_trl_function_gets_trls_keywords_and_its_logs_are_recorded():
    got = {}

    def spy(**keywords):
        got.update(keywords)
        keywords["log_extra"]("seen", ["a", {"b": 1}])
        keywords["log_metric"]("rate", 1)
        keywords["log_metric"](name="rate", value=torch.tensor(0.5))
        keywords["prompts"][0].append("an edit")
        return [True, None]

    first, second = scores(spy, row={"answer": "4"})

    state = got.pop("trainer_state")
    assert isinstance(state, TrainerState)
    assert (state.global_step, state.max_steps, state.epoch, state.num_train_epochs) == (2, 10, 1, 5)
    assert {name: value for name, value in got.items() if not callable(value)} == {
        "prompts": [[*CHAT, "an edit"], CHAT],
        "completions": [[{"role": "assistant", "content": text}] for text in TEXTS],
        "completion_ids": [[52], [102, 105, 118, 101]],
        "answer": ["4", "4"],
    }
    assert len(CHAT) == 1
    assert (first.value, first.parts) == (1, {"spy": 1, "spy/seen": "a", "spy/rate": 0.75})
    assert (second.value, second.parts) == (None, {"spy": None, "spy/seen": '{"b": 1}', "spy/rate": 0.75})
    assert from_functions(first.parts)


def test_trls_own_functions():
    from trl import rewards

    got = scores(
        rewards.think_format_reward,
        rewards.get_repetition_penalty_reward(ngram_size=2),
        rewards.get_soft_overlong_punishment(max_completion_len=20, soft_punish_cache=8),
        texts=["<think>.</think>", "aaaaa"],
    )

    # Of the first text's 15 byte pairs, 5 repeat; it is 4 over the free 12. The second's 4 are all one.
    assert [list(score.parts.values()) for score in got] == [
        pytest.approx([1, -5 / 15, -4 / 8]),
        pytest.approx([0, -3 / 4, 0]),
    ]


def verl_number(data_source, solution_str, ground_truth, extra_info=None):
    assert data_source == "sums"
    return (solution_str == ground_truth) + extra_info.pop("bonus")


def verl_dict(data_source, solution_str, ground_truth, extra_info=None, scale=1, **kwargs):
    assert not kwargs
    return {"score": scale * verl_number(data_source, solution_str, ground_truth, extra_info), "acc": True}


async def verl_async(data_source, solution_str, ground_truth, extra_info):
    await asyncio.sleep(0.01 * (solution_str == "4"))  # The first ends last.
    return verl_dict(data_source, solution_str, ground_truth, extra_info)


def verl_batch(data_sources, solution_strs, ground_truths, extra_infos):
    return list(map(verl_dict, data_sources, solution_strs, ground_truths, extra_infos))


async def verl_async_batch(data_sources, solution_strs, ground_truths, extra_infos, **kwargs):
    return np.array(list(map(verl_number, data_sources, solution_strs, ground_truths, extra_infos)))


def compute_score(*args, **kwargs):
    return verl_number(*args, **kwargs)


@pytest.mark.parametrize(
    "function",
    [
        verl_number,
        verl_dict,
        verl_async,
        verl_batch,
        verl_async_batch,
        compute_score,
        functools.partial(verl_dict, scale=1),
    ],
)
def test_verls_forms(function):
    assert values(function) == [1.25, 0.25]
    assert values(function, length) == [2.25, 4.25]


def test_verls_function_on_a_flat_table():
    def exact(solution_str, ground_truth, extra_info=None, data_source="none"):
        return solution_str == ground_truth and (extra_info, data_source) == ({}, "none")

    assert values(exact, row={"ground_truth": "4"}, content="two and two") == [1, 0]
    assert values(exact, row={"ground_truth": "4", "reward_model": {"ground_truth": "5"}}) == [1, 0]
    with pytest.raises(RunError, match=r"rows line 1: .* exact needs `ground_truth`. Give each row one"):
        scores(exact, row={"reward_model": {"style": "rule"}})
    with pytest.raises(RunError, match="verl_batch needs `data_source`"):
        scores(verl_batch, row={"ground_truth": "4"})


def test_verls_parquet_and_file_train_unchanged(command, tiny):
    rows = [VERL_ROW | {"prompt": CHAT, "reward_model": {"ground_truth": letter}} for letter in "ae"]
    pq.write_table(pa.Table.from_pylist(rows), "train.parquet")
    Path("my.py").write_text(
        "def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    count = solution_str.count(ground_truth)\n"
        "    found = {'first': solution_str.index(ground_truth)} if count else {'odd': float('nan')}\n"
        "    return {'score': count + extra_info['bonus'], 'acc': count > 0, 'same': 7, **found,\n"
        "            'key': ground_truth, 'pred': '\\ud800'}\n"
    )

    shown = command(f"train.py --reward my.py --data train.parquet --debug --model {tiny()} --out run")

    counts = []
    for group in groups_of("run"):
        counts += [text.count(group["parts"][0]["compute_score/key"]) for text in group["texts"]]
        assert group["stages"][0]["values"] == [count + 0.25 for count in counts[-4:]]
    assert len(set(counts)) > 1
    assert metrics_of("run")[-1]["reward/compute_score/acc"] == sum(map(bool, counts[-8:])) / 8
    assert "never varies" not in shown
    assert "The report is" in shown
    command("eval.py why run")


@pytest.mark.parametrize(
    "result",
    [
        *(None, 1.0, "12", b"12", [1], [1, 2, 3], ["1", "2"], np.array(["1", "2"]), [[1], [2]], [1j, 1]),
        *({0: 1, 1: 0}, {1, 2}, np.ones((2, 2)), torch.ones(2, 2), [10**400, 1], itertools.count()),
        [{"reward": 1}, {"reward": 1}],
    ],
)
def test_a_wrong_result_is_refused_in_one_line(result):
    with pytest.raises(RunError, match=r"^the reward function .* line 1, must return 2 numbers, not .*\.$"):
        scores(lambda completions: result)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda solution_str: {"acc": 1}, "must return a number or a dict with a `score`"),
        (lambda solution_str: [1.0], "must return a number or a dict with a `score`"),
        (lambda solution_str, reward_router_address: 1, "needs `reward_router_address`"),
        (lambda log_extra: log_extra("why", ["x"]) or [0, 1], "must give log_extra 2 values of `why`, not 1"),
        (3, "the reward int is not a function"),
    ],
)
def test_other_misuse_is_named(function, message):
    with pytest.raises(RunError, match=message):
        scores(function)


def test_nan_or_an_infinity_from_any_function_is_no_score():
    got = values(lambda completions: [math.nan, -math.inf, 0], length, texts=["a", "b", "c"])

    assert [math.isfinite(value) for value in got] == [False, False, True]


def exits(completions):
    sys.exit(0)


def fails_lazily(completions):
    yield 1
    raise KeyError("lost")


async def exits_in_a_task(completions):
    async def inner():
        sys.exit(0)

    await asyncio.create_task(inner())


async def times_out_by_itself(completions):
    await asyncio.wait_for(asyncio.sleep(60), 0)


async def is_cancelled(completions):
    raise asyncio.CancelledError


class OwnSignal(BaseException):
    pass


def raises_past_exception(completions):
    raise OwnSignal


@pytest.mark.parametrize("run", [lambda work: work(), on_a_thread])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (exits, r"SystemExit\(0\) at .*test_functions.py line"),
        (fails_lazily, r"KeyError\('lost'\) at .*test_functions.py line"),
        (exits_in_a_task, r"SystemExit\(0\)"),
        (times_out_by_itself, r"TimeoutError\(\) at .*test_functions.py line"),
        (is_cancelled, "CancelledError"),
        (raises_past_exception, "OwnSignal"),
    ],
)
def test_whatever_is_raised_becomes_a_message(run, function, message):
    with pytest.raises(RunError, match=f"{function.__name__}, on rows line 1, raised {message}"):
        run(lambda: scores(function))

    assert run(lambda: values(length, awaited_length)) == [2, 8]


def sleeps(completions):
    time.sleep(3600)


def backtracks(completions):
    re.fullmatch(r"(a+)+b", "a" * 99)


def swallows(completions):
    for _ in range(2):
        try:
            time.sleep(3600)
        except BaseException:
            continue
    return [0, 0]


async def waits(completions):
    await asyncio.Event().wait()


async def blocks(completions):
    time.sleep(3600)


@pytest.mark.parametrize("function", [sleeps, backtracks, swallows, waits, blocks])
def test_a_hang_ends_in_a_message(function):
    where = "" if asyncio.iscoroutinefunction(function) else r" at .*test_functions\.py line \d+"
    with pytest.raises(RunError, match=rf"had not returned after 0.05 seconds{where}\. .*--reward-timeout"):
        scores(function, timeout=0.05)

    assert values(length, awaited_length) == [2, 8]
    assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL


def test_off_the_main_thread_a_hang_ends_too_and_calls_share_a_thread():
    connect = functools.cache(lambda: sqlite3.connect(":memory:"))

    def asks(solution_str):
        return connect().execute("select length(?)", [solution_str]).fetchone()[0]

    with pytest.raises(RunError, match="had not returned"):
        on_a_thread(lambda: scores(sleeps, timeout=0.05))

    assert on_a_thread(lambda: values(asks)) == [1, 4]


def test_a_functions_own_alarm_works_and_does_not_lift_the_limit():
    def ring(*_):
        raise TimeoutError

    def guarded(completions):
        assert threading.current_thread() is threading.main_thread()
        before = signal.signal(signal.SIGALRM, ring)
        assert signal.setitimer(signal.ITIMER_REAL, 0.01) == (0, 0)  # No timer of ours was running.
        try:
            time.sleep(3600)
        except TimeoutError:
            return [0, 1]
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, before)

    assert values(guarded) == [0, 1]
    with pytest.raises(RunError, match="had not returned"):
        scores(lambda completions: guarded(completions) and sleeps(completions), timeout=0.2)


STUCK = """
import asyncio, itertools, re, time
from concurrent.futures import ThreadPoolExecutor
from grpo.config import Config
from grpo.functions import deadline
from grpo.functions.reward import FunctionReward
from grpo.runtime import cli
from grpo.types import *
deadline.GRACE = {grace}
{function}
prompt = Prompt("row", "hi", info={{}})
reward = FunctionReward([stuck], (), [prompt], Config(model="unused", reward_timeout=0.3), 1)
group = Group(1, 0, 0, prompt, [], 0, [Completion([1], [], "stop")], ["x"])
cli.exit_on((RunError,), lambda: reward(group))
"""
ENDED = "error: the reward function stuck, on row, .*cannot be interrupted"
LATE = "error: the reward function stuck, on row, had not returned"


@pytest.mark.parametrize(
    ("function", "status", "message"),
    [
        ("def stuck(completions): sum(itertools.repeat(0))", -9, ENDED),
        ("async def stuck(completions): re.match('(a+)+b', 'a' * 99)", -9, ENDED),
        ("async def stuck(completions): await asyncio.to_thread(time.sleep, 3600)", 2, LATE),
        ("def stuck(completions): ThreadPoolExecutor().submit(time.sleep, 3600).result()", 2, LATE),
    ],
)
def test_the_process_ends_whatever_is_stuck(function, status, message):
    script = STUCK.format(function=function, grace=1 if status < 0 else 3)

    assert re.match(message, launch("-c", script, status=status))


def test_a_call_that_was_suspended_past_the_limit_is_an_ordinary_fault():
    pause = "job = f'{os.getpid()} {deadline._timer().pid}'; "
    pause += "os.system(f'kill -STOP {job}; sleep 4; kill -CONT {job}')"
    script = STUCK.format(function=f"import os\ndef stuck(completions): {pause}; time.sleep(60)", grace=2)

    assert re.match(LATE, launch("-c", script, status=2))


def test_a_call_that_has_returned_leaves_no_timer_behind():
    script = STUCK.format(function="def stuck(completions): return [1]", grace=1).replace("=0.3", "=1")

    assert launch("-c", f"{script}time.sleep(2.2); sum(range(10**7)); print('alive')").strip() == "alive"


def test_no_function_may_be_named_like_what_another_logs():
    def named(name):
        def function(completions):
            return [0, 1]

        function.__name__ = name
        return function

    assert values(named("a/b"), named("b")) == [0, 2]
    with pytest.raises(RunError, match="a/b is named like a value that a logs"):
        values(named("a/b"), named("a"))


def test_a_hang_saves_the_finished_steps_and_the_run_resumes_to_the_same_weights(tiny):
    calls = []

    def reward(completions, trainer_state):
        calls.append(trainer_state.global_step)
        return backtracks(completions) if calls.count(2) == 2 else letter_a(completions)

    with pytest.raises(RunError, match="had not returned"):
        grpo.train(tiny_config(tiny(), out="run", reward_timeout=1), PROMPTS, reward)
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000002"]

    grpo.train(tiny_config(tiny(), out="run", resume=True), PROMPTS, letter_a)
    unbroken = grpo.train(tiny_config(tiny()), PROMPTS, letter_a)
    assert torch.equal(saved_weights("run/final"), saved_weights(unbroken / "final"))


def test_a_run_stops_once_nothing_has_been_scored_for_long(tiny, monkeypatch):
    def broken(completions, trainer_state):
        return [1 if trainer_state.global_step in (0, 3) else math.nan] * len(completions)

    def train(**settings):
        grpo.train(tiny_config(tiny(), out="run", max_new_tokens=1, steps=9, **settings), PROMPTS, broken)

    monkeypatch.setattr("grpo.api.UNSCORED_STEPS", 3)
    with pytest.raises(RunError, match=r"no completion has had a score for 3 steps; .* broken gave nan"):
        train()
    assert [row["unscored_share"] for row in metrics_of("run")] == [0, 1, 1, 0, 1, 1, 1]
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000007"]

    train(resume=True)
    assert len(metrics_of("run")) == 9
