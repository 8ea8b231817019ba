from pathlib import Path

import pytest

from grpo.learner import Learner
from grpo.model import attention
from grpo.run import checkpoint
from tests.support import ROOT, launch, write_lines
from tests.support.recipes import dishes

SIZES = "--prompts-per-step 2 --num-generations 3 --max-prompt-tokens 400 --max-new-tokens 20"
PARTS = ("collectives", "run folder", "reward", "model", "attention", "the longest step", "save and resume")


@pytest.fixture
def own(tiny):
    write_lines("rows.jsonl", [{"prompt": "hi"}])
    Path("my.py").write_text("def pay(completions): return [0.0] * 3\ndef bad(completions): return 1 / 0\n")
    return f"train.py --check --data rows.jsonl --model {tiny()} {SIZES} --reward my.py"


@pytest.mark.long
def test_two_ranks_try_every_part_and_leave_nothing(tiny, server):
    recipe = f"--reward functional --debug --data {dishes(4)} --judge openai:m --max-prompt-tokens 1900"
    line = f"--check --model {tiny()} {SIZES} {recipe} --lora-rank 0"

    output = launch(ROOT / "train.py", *line.split(), ranks=2)

    assert [part for part in (*PARTS, "sync") if f"ok  {part}: " not in output] == []
    assert "2 x 3 completions of 20 tokens, after prompts of 1900" in output
    assert "Peak memory of a rank" in output
    assert len(server.requests) == 2  # A trial call from each rank, and no grading.
    assert list(Path("runs").iterdir()) == []


def test_the_longest_step_is_as_long_as_the_settings_allow(own, command, monkeypatch):
    seen, learn = [], Learner.learn

    def watched(self, step, groups, ref_logp):
        seen.append({(len(g.prompt_tokens), len(c.tokens)) for g in groups for c in g.completions})
        return learn(self, step, groups, ref_logp)

    monkeypatch.setattr(Learner, "learn", watched)

    assert "your functions scored a group" in command(f"{own}:pay")
    assert seen == [{(8, 8)}, {(400, 20)}]


def test_supervised_training_is_checked_too(tiny, command):
    output = command(
        f"train.py sft --check --reward functional --debug --data {dishes(4)} --model {tiny()} "
        "--max-new-tokens 200"
    )

    assert [part for part in PARTS if f"ok  {part}: " not in output] == []


def test_a_reward_that_raises_fails_the_check(own, command):
    assert "ZeroDivisionError" in command(f"{own}:bad", fails=True)
    assert list(Path("runs").iterdir()) == []


def test_a_kernel_that_is_wrong_only_on_long_rows_fails_the_check(own, command, monkeypatch):
    causal = attention.causal
    monkeypatch.setattr(
        attention, "causal", lambda m, q, k, v, s: causal(m, q, k, v, s) * (1 if k.shape[2] < 128 else 2)
    )

    assert "differs from transformers" in command(f"{own}:pay", fails=True)


def test_a_checkpoint_that_does_not_come_back_fails_the_check(own, command, monkeypatch):
    monkeypatch.setattr(checkpoint, "restore", lambda *_: [])

    assert "not those that were saved" in command(f"{own}:pay", fails=True)


def test_a_reward_that_fails_only_on_the_dev_prompts_fails_the_check(own, command):
    Path("my.py").write_text("def pay(completions): return [1 / (len(completions) - 1)] * len(completions)")

    assert "ZeroDivisionError" in command(f"{own}:pay --eval-data rows.jsonl --eval-every 1", fails=True)
