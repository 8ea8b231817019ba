"""Running out of memory gets the advice of the phase that it happened in."""

from pathlib import Path

import pytest
import torch

import grpo
from grpo.learner import Learner
from grpo.model import assemble
from grpo.model.policy import Policy
from grpo.rollout.local import LocalSampler
from grpo.run import checkpoint
from grpo.types import RunError
from tests.support.models import PROMPTS, letter_a, tiny_config


def exhausted(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.")


async def on_a_thread(completions):
    return letter_a(completions)


@pytest.mark.parametrize(
    ("owner", "name", "reward", "doing", "setting"),
    [
        (assemble, "load_policy", letter_a, "loading", "--cpu-offload"),
        (LocalSampler, "publish", letter_a, "sampling", "--vllm-memory"),
        (LocalSampler, "generate", letter_a, "sampling", "--vllm-memory"),
        (Policy, "adapter_off", letter_a, "running the reference", "--kl-penalty 0"),
        (Policy, "adapter_off", on_a_thread, "running the reference", "--kl-penalty 0"),
        (Learner, "backward", letter_a, "training", "--activation-checkpointing"),
        (checkpoint, "save", letter_a, "saving", "--cpu-offload"),
    ],
)
def test_each_phase_has_its_own_advice(tiny, monkeypatch, owner, name, reward, doing, setting):
    monkeypatch.setattr(owner, name, exhausted)

    with pytest.raises(RunError, match=f"^out of memory while {doing} .*{setting}"):
        grpo.train(tiny_config(tiny(), steps=1), PROMPTS, reward)


def test_a_reward_that_runs_out_is_named_and_the_finished_steps_are_saved(tiny):
    def large(completions, trainer_state):
        return exhausted() if trainer_state.global_step else letter_a(completions)

    with pytest.raises(RunError, match=r"^out of memory while scoring \(the reward function large"):
        grpo.train(tiny_config(tiny(), out="run"), PROMPTS, large)

    assert Path("run/checkpoints/step-000001").is_dir()
