"""Colocated vLLM on a GPU: how it is started, and when it sleeps."""

import os
import sys
from importlib.util import find_spec
from unittest.mock import MagicMock, call

import pytest
import torch

from grpo.model.tokens import Codec
from grpo.rollout import awake, colocated
from grpo.runtime import memory
from grpo.runtime.memory import GIB
from tests.support import launch, metrics_of
from tests.support.engines import CPU_ENGINE, SIZES
from tests.support.models import make_learner, save_tiny

WAKING = [call.wake_up(tags=["weights"]), call.wake_up(tags=["kv_cache"])]


@pytest.fixture
def start(model, world, monkeypatch):
    """A sampler whose engine only notes its calls, on a GPU of 80 GiB with so many free."""

    def start(free, trains=True, **settings):
        learner, vllm = make_learner(model, world, rollout="vllm", **settings), MagicMock(__spec__=object())
        for name in ("vllm", "vllm.lora.request"):
            monkeypatch.setitem(sys.modules, name, vllm)
        monkeypatch.setattr(os, "environ", dict(os.environ))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free * GIB, 80 * GIB))
        codec = Codec(learner.config)
        context = codec.limit + codec.config.max_new_tokens
        sampler = colocated.VllmSampler(learner.policy, context, codec.config, world, trains=trains)
        return sampler, vllm.LLM.call_args.kwargs, codec

    return start


@pytest.mark.parametrize(
    ("free", "settings", "level"),
    [
        (79, {}, None),
        (10, {}, 1),  # Something else holds most of the GPU.
        (79, {"vllm_memory": 0.9, "lora_rank": 0}, 2),
    ],
)
def test_the_engine_sleeps_only_if_memory_requires_it(start, free, settings, level):
    sampler, options, _ = start(free, **settings)
    for version in range(2):
        with awake(sampler, version):
            pass

    calls = [each for each in sampler.engine.method_calls if each[0] in ("sleep", "wake_up")]
    asleep = call.sleep(level=level)
    assert calls == ([asleep, *WAKING, asleep, *WAKING, asleep] if level else [])
    assert options["enable_sleep_mode"] is bool(level)
    assert sampler.engine.reset_prefix_cache.call_count == 2  # Awake, it would keep old weights' keys.


@pytest.mark.parametrize("settings", [{}, {"vllm_memory": 0.9}, {"eval_every": 1, "eval_prompts": 99}])
def test_the_engine_is_started_as_the_dry_run_says(start, settings):
    _, options, codec = start(79, **settings)

    shown, _ = memory.describe(codec, "grpo", gpus=1, gib=80)

    assert shown["sampler"] == round(80 * options["gpu_memory_utilization"], 1)
    assert f"decodes {options['max_num_seqs']} completions" in shown["vLLM"]
    assert ("sleeps" in shown["vLLM"]) == options["enable_sleep_mode"]
    assert options["max_num_seqs"] == settings.get("eval_prompts", 64)


def test_an_engine_that_only_writes_takes_many_prompts(start):
    assert start(79, trains=False)[1]["max_num_seqs"] == 256


RUN = """
import sys, grpo
from grpo.runtime import memory
from tests.support.engines import varied
from tests.support.models import PROMPTS, tiny_config

rank, memory.USABLE = int(sys.argv[1]), 0  # No room beside the trainer.
settings = {"lora_rank": rank, "lr": 0.01 if rank else 0.002, "steps": 4, "max_prompt_tokens": 200}
config = tiny_config("model", out="run", rollout="vllm", dtype="bfloat16", eval_every=2, **settings)
grpo.train(config, [f"{prompt} " * 8 for prompt in PROMPTS], varied, dev_prompts=["a bird"])
"""


@pytest.mark.vllm
@pytest.mark.long
@pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")
@pytest.mark.parametrize("lora_rank", [4, 0])
def test_a_real_engine_that_sleeps_follows_large_updates(monkeypatch, lora_rank):
    """The step benchmark has an engine that stays awake. So does a CPU, whose engine cannot sleep."""
    save_tiny("model", "llama", **SIZES)
    for name, value in () if torch.cuda.is_available() else CPU_ENGINE.items():
        monkeypatch.setenv(name, value)

    output = launch("-c", RUN, lora_rank)

    rows = metrics_of("run")
    assert ("sleeps while" in output) == torch.cuda.is_available()
    assert max(row["logprob_gap"] for row in rows) < 0.05
    assert rows[-1]["kl"] > 0.01  # The policy moved, so an engine that stayed behind would have shown.
