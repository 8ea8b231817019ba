"""Whole runs on a tiny model, through `grpo.train`."""

import asyncio
import math
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch

import grpo
from grpo.model.policy import Policy
from grpo.rollout.local import LocalSampler
from grpo.runtime.clock import PHASES
from grpo.types import RunError
from tests.support import groups_of, metrics_of
from tests.support.models import PROMPTS, QUICK_TO_STOP, VOCABULARY, letter_a, tiny_config


def train(model, reward=letter_a, prompts=PROMPTS, **settings):
    return grpo.train(tiny_config(model, **settings), prompts, reward)


@pytest.mark.parametrize(
    "settings", [{}, {"lora_rank": 0, "lr": 0.003}, {"updates_per_batch": 2, "ratio": "sequence"}]
)
def test_reward_rises(tiny, settings):
    def letter_z(completions):
        return [text.count("z") / 12 for text in completions]

    run = train(tiny(), letter_z, steps=40, num_generations=8, **settings)

    rewards = [row["reward"] for row in metrics_of(run)]
    assert fmean(rewards[:5]) < 0.2
    assert fmean(rewards[-5:]) > 0.6


def test_the_records_hold_every_stage(tiny):
    run = train(tiny())

    required = "step reward reward_std zero_std_share kl entropy clip_share grad_norm logprob_gap seconds"
    assert all(row[name] is not None for row in metrics_of(run) for name in required.split())
    groups = groups_of(run)
    assert [(g["step"], g["slot"], g["policy_version"]) for g in groups] == [
        (s, i, s - 1) for s in (1, 2, 3) for i in (0, 1)
    ]
    assert sorted(group["prompt"] for group in groups) == sorted(PROMPTS)
    for group in groups:
        rewards = letter_a(group["texts"])
        assert group["stages"] == [{"name": "raw", "values": rewards}]
        assert group["advantages"]["values"] == grpo.advantages.group_advantages(rewards).values
    assert metrics_of(run)[0]["reward"] == pytest.approx(
        fmean(letter_a(groups[0]["texts"] + groups[1]["texts"]))
    )


@pytest.mark.parametrize("lora_rank", [4, 0])
@pytest.mark.parametrize(
    ("kind", "rates"), [("llama", ["attention_dropout"]), ("gpt2", ["attn_pdrop", "resid_pdrop"])]
)
def test_L6_dropout_is_off_so_the_first_step_has_no_kl(tiny, kind, rates, lora_rank):
    run = train(tiny(kind, **dict.fromkeys(rates, 0.3)), lora_rank=lora_rank, steps=2)

    first, second = metrics_of(run)
    assert first["kl"] < 1e-10 < 1e-5 < second["kl"]
    assert first["logprob_gap"] < 1e-5
    assert {passed["ratio"] for passed in groups_of(run)[0]["passes"]} == {1.0}


def test_the_entropy_bonus_raises_entropy(tiny):
    def entropies(bonus):
        run = train(tiny(), steps=10, entropy_bonus=bonus)
        return [row["entropy"] for row in metrics_of(run)]

    without, with_it = entropies(0), entropies(1)

    assert with_it[0] == without[0]
    assert fmean(with_it[-3:]) > max(fmean(without[-3:]), with_it[0]) + 0.1


def test_minimum_new_tokens_hold_in_a_run(tiny):
    def lengths(least):
        run = train(tiny(generation=QUICK_TO_STOP), steps=2, min_new_tokens=least)
        assert all(row["logprob_gap"] < 1e-5 for row in metrics_of(run))  # The trainer masks alike.
        return [length for group in groups_of(run) for length in group["tokens"]]

    assert min(lengths(0)) < 3
    assert min(lengths(6)) == 6 + 1  # With the stop token.


def test_the_parts_of_a_steps_time_add_up(tiny, monkeypatch):
    now = [0.0]

    def slow(completions):
        now[0] += 100
        return letter_a(completions)

    def tick():
        now[0] += 0.001
        return now[0]

    monkeypatch.setattr("grpo.runtime.clock.time", SimpleNamespace(perf_counter=tick))
    (row,) = metrics_of(train(tiny(), slow, steps=1))

    parts = [row[f"{phase}_seconds"] for phase in PHASES]
    assert min(parts) > 0
    assert (row["score_seconds"], sum(parts), row["seconds"]) == pytest.approx((200, 200, 200), abs=0.1)


def test_L9_a_step_with_every_completion_masked_is_harmless(tiny, capsys):
    (row,) = metrics_of(train(tiny(), steps=1, max_new_tokens=1, min_new_tokens=1, mask_cut_off=True))

    assert (row["loss"], row["grad_norm"], row["updates"], row["cut_off_share"]) == (0, 0, 0, 1)
    assert all(math.isfinite(value) for value in row.values())
    assert "100% of the completions were cut off" in capsys.readouterr().out


def test_L10_the_sampled_ids_are_trained_not_their_text(tiny, monkeypatch):
    sampled, trained, forward = [], [], Policy.forward

    def spy(self, pairs, sampling, **options):
        trained.extend(completion for _, completion in pairs if torch.is_grad_enabled())
        return forward(self, pairs, sampling, **options)

    def reward(completions, completion_ids):
        sampled.extend(completion_ids)
        return letter_a(completions)

    monkeypatch.setattr(Policy, "forward", spy)
    train(tiny(), reward, steps=1, num_generations=200, max_new_tokens=30)

    a, b = VOCABULARY.index("a"), VOCABULARY.index("b")  # "ab" is also one token.
    assert any(ids[i : i + 2] == [a, b] for ids in sampled for i in range(len(ids)))
    assert trained == sampled


def test_R5_seeds_repeat_a_run_and_separate_everything_else(tiny):
    def texts(seed):
        run = train(tiny(), prompts=["same"], seed=seed, steps=2, num_generations=8, min_new_tokens=12, lr=0)
        return [text for group in groups_of(run) for text in group["texts"]]

    first, again, other = texts(0), texts(0), texts(1)

    assert first == again
    assert len(set(first + other)) == 64


def test_R1_a_sampler_with_an_old_version_is_refused(tiny, monkeypatch):
    publish = LocalSampler.publish
    monkeypatch.setattr(LocalSampler, "publish", lambda self, version: publish(self, 0))
    with pytest.raises(RunError, match="step 2: the sampler holds policy 0, not 1"):
        train(tiny())


def test_resample_replaces_dead_groups_a_bounded_number_of_times(tiny):
    def reward(prompts, completion_ids):
        return [i * (prompt == "red") for i, prompt in enumerate(prompts)]

    run = train(tiny(), reward, zero_std="resample", max_resamples=2, steps=1, prompts_per_step=6)

    slots = [[group for group in groups_of(run) if group["slot"] == slot] for slot in range(6)]
    for *earlier, last in slots:
        assert all(group["fate"] == "replaced" and group["prompt"] != "red" for group in earlier)
        assert last["fate"] == "used"
        assert last["prompt"] == "red" or last["attempt"] == 2
    assert sum(tries[-1]["prompt"] == "red" for tries in slots) > 1
    assert metrics_of(run)[0]["zero_std_share"] == pytest.approx(5 / 6)  # First draws only.


def test_several_functions_with_weights_columns_and_chat(tiny):
    rows = [{"prompt": [{"role": "user", "content": "hi"}], "bonus": 2}]

    def plain(completions, bonus, completion_ids):
        assert completions[0][0]["role"] == "assistant"
        completion_ids[0].clear()  # Must not reach the trainer.
        return [bonus[0], None, None, math.nan]

    async def waiting(**arguments):
        await asyncio.sleep(0)
        return [1, torch.tensor(3.0), None, 1]

    run = grpo.train(tiny_config(tiny(), steps=1), rows, [plain, waiting], reward_weights=[1, 0.5])

    group = groups_of(run)[0]
    assert group["stages"][0]["values"] == [2.5, 1.5, None, None]
    assert group["parts"][3] == {"plain": None, "waiting": 1.0}
    assert metrics_of(run)[0]["unscored_share"] == 0.5


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda completions: [1.0], "must return 4 numbers"),
        (lambda completions: ["1"] * 4, "must return 4 numbers"),
        (lambda completions: 1 / 0, r"raised ZeroDivisionError.* at .*test_loop\.py line"),
        (lambda completions, answer: [], "needs `answer`"),
    ],
)
def test_a_faulty_reward_function_is_named(tiny, reward, message):
    with pytest.raises(RunError, match=message):
        train(tiny(), reward)


def test_a_fault_saves_the_finished_steps(tiny):
    def reward(completions, trainer_state):
        return letter_a(completions) if trainer_state.global_step < 2 else None

    with pytest.raises(RunError):
        train(tiny(), reward, out="run")

    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000002"]
