from itertools import accumulate

import pytest
import torch
import yaml
from torch.profiler import ProfilerActivity, profile
from transformers import AutoConfig

import grpo
from grpo.config import Config
from grpo.learner import Learner
from grpo.model import assemble
from grpo.rollout.local import LocalSampler
from grpo.runtime import memory
from grpo.runtime.clock import explaining_memory
from grpo.types import RunError
from tests.support import write_lines
from tests.support.models import PROMPTS, letter_a, make_groups, make_learner, tiny_config

GIB = 2**30
WIDE = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 6, "head_dim": 32}
QWEN3_8B = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "head_dim": 128}
QWEN3_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 151936}


def peak_bytes(work):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


@pytest.mark.parametrize(
    ("kind", "vocabulary", "rank", "recompute"),
    [("qwen3", 40, 4, True), ("qwen3", 40, 0, False), ("llama", 20000, 0, True), ("llama", 20000, 4, False)],
)
def test_the_activations_are_within_a_fifth_of_what_a_pass_allocates(tiny, kind, vocabulary, rank, recompute):
    model = tiny(kind, vocab_size=vocabulary, **WIDE)
    settings = {"lora_rank": rank, "activation_checkpointing": recompute, "max_new_tokens": 128}
    learner = make_learner(model, kl_penalty=0, **settings)
    batches, _ = learner.micro_batches(make_groups(learner.config, (512, [128] * 4, [0, 1, 2, 3])))
    learner.backward(batches)  # The gradients are then there, and do not count as activations.
    sizes = memory.Sizes.of(model)

    expected = memory.activations(sizes, learner.config, 512, width=4, group=4, device="cpu")

    assert expected == pytest.approx(peak_bytes(lambda: learner.backward(batches)), rel=0.2)
    assert (sizes.adapter_per_rank * rank or sizes.parameters) == sum(p.numel() for p in learner.parameters)


def test_an_8b_model_worked_by_hand(tmp_path):
    AutoConfig.for_model("qwen3", **QWEN3_8B).save_pretrained(tmp_path)
    sizes = memory.Sizes.of(str(tmp_path))

    def needs(sampler="vllm", **settings):
        config = Config(model="m", max_new_tokens=1536, **settings)
        return {k: v / GIB for k, v in memory.estimate(sizes, config, 4096, sampler, 8, 80 * GIB).items()}

    assert sizes.parameters == 8_190_735_360
    whole = needs(lora_rank=0)
    assert whole["optimiser"] == pytest.approx(8.19e9 * 12 / 8 / GIB, rel=1e-3)
    assert whole["weights"] - needs(lora_rank=0, kl_penalty=0)["weights"] == pytest.approx(1.907, rel=1e-3)
    # One group a GPU: a prompt, and 8 completions with two blocks to spare. A token's cache is 144 KiB.
    assert whole["sampler"] == pytest.approx(15.256 + (4096 + 8 * 1568) * 144 / 2**20 + 4, rel=1e-4)
    assert needs(lora_rank=0, cpu_offload=True)["optimiser"] == needs("server")["sampler"] == 0
    assert needs(lora_rank=64)["optimiser"] == pytest.approx(174_587_904 * 12 / 8 / GIB)


# 16 GiB of weights in bfloat16, no adapter to speak of, and 1/4096 GiB of cache a token.
ROUND = memory.Sizes(2**33, 2**30, 1, 32, 4096, 8192, 4096, 2048, vocabulary=1000)
STEP = {"model": "m", "max_new_tokens": 480}  # A group: 4096 + 8 * (480 + 32) = 8192 tokens, or 2 GiB.
LONGEST = (4096 + 480 + 16) / 4096
"""The cache of one sequence, in GiB."""


@pytest.fixture
def lean_trainer(monkeypatch):
    """It holds 5 GiB while idle and 20 at its peak. So 80 GiB leave vLLM 72 - 5 = 67, or 72 - 20 = 52."""
    monkeypatch.setattr(memory, "trainer_needs", lambda *_: memory.Trainer(2 * GIB, 15 * GIB))


@pytest.mark.parametrize(
    ("settings", "machine", "expected"),
    [
        ({}, {}, (16 + 2 + 4, 8, False)),
        ({"prompts_per_step": 9}, {}, (16 + 4 + 4, 16, False)),  # The first rank has two groups.
        ({"tensor_parallel": 4}, {}, ((16 + 8) / 4 + 4, 32, False)),
        ({"tensor_parallel": 4}, {"gpus": 2}, ((16 + 16) / 2 + 4, 64, False)),
        ({"prompts_per_step": 15}, {"gpus": 1}, (16 + 30 + 4, 120, False)),
        ({"prompts_per_step": 17}, {"gpus": 1}, (16 + 34 + 4, 136, True)),
        ({"prompts_per_step": 99}, {"gpus": 1}, (67, 256, True)),
        ({}, {"gpu": 40 * GIB}, (22, 8, True)),  # 36 - 20 is too little.
        ({}, {"taken": 31 * GIB}, (22, 8, True)),  # So is 52 - 31.
        ({}, {"gpu": 24 * GIB}, (16 + LONGEST + 4, 8, True)),  # It does not fit, and this is the least.
        ({"vllm_memory": 0.5}, {}, (40, 8, False)),
        ({"vllm_memory": 0.75}, {}, (60, 8, True)),
        ({"eval_every": 5, "eval_prompts": 128}, {}, (16 + 16 * LONGEST + 4, 16, False)),
        ({"eval_every": 5, "eval_prompts": 999}, {}, (52, 125, False)),  # No reason to sleep at every step.
        ({}, {"trains": False}, (52, 256, False)),
    ],
)
def test_vllms_plan_worked_by_hand(lean_trainer, settings, machine, expected):
    plan = memory.engine_plan(
        ROUND, Config(**STEP | settings), 4096, **{"gpus": 8, "gpu": 80 * GIB} | machine
    )

    assert (plan.memory / GIB, plan.sequences, plan.sleeps) == pytest.approx(expected)


@pytest.mark.parametrize(("gpu", "training"), [(80, 20 + 22), (40, 20)])
def test_the_estimate_counts_vllm_during_training_only_if_it_stays_awake(lean_trainer, gpu, training):
    needs = memory.estimate(ROUND, Config(**STEP), 4096, "vllm", 8, gpu * GIB)

    found = [needs[row] / GIB for row in ("sampler", "peak while sampling", "peak while training")]
    assert found == pytest.approx([22, 5 + 22, training])


def test_a_model_that_only_writes_holds_nothing_for_an_update():
    trainer = memory.trainer_needs(ROUND, Config(**STEP, lora_rank=0), 4096, 8, method="")

    # Its float32 shard; the embeddings and 2 of 32 blocks in bfloat16; the reserve.
    assert trainer.peak / GIB == 32 / 8 + (2 + 14 / 16) + 3


def test_a_dry_run_warns_only_of_what_will_not_fit(tiny, command):
    write_lines("rows.jsonl", [{"prompt": "hi"}])
    with open("my.py", "w") as file:
        file.write("def pay(completions): return [0.0] * len(completions)")
    line = f"train.py --reward my.py:pay --data rows.jsonl --model {tiny()} --dry-run --gpus 2"

    roomy, tight = command(f"{line} --gpu-memory 80"), command(f"{line} --gpu-memory 2")

    assert 3 <= yaml.safe_load(roomy)["GiB a GPU"]["peak while training"] < 4
    assert "will probably not fit" not in roomy
    assert "not fit 2 GPUs of 2 GiB: training takes about 3 GiB of each. Lower --micro-batch-tokens" in tight
    assert "above 0" in command(f"{line} --gpus 0", fails=True)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ((Learner, "backward"), "while training .*--micro-batch-tokens"),
        ((LocalSampler, "generate"), "while sampling .*--tensor-parallel"),
        ((assemble, "choose_pass"), "while loading .*--cpu-offload"),
    ],
)
def test_running_out_of_memory_names_the_settings(tiny, monkeypatch, place, message):
    monkeypatch.setattr(*place, lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))

    with pytest.raises(RunError, match=f"out of memory {message}"):
        grpo.train(tiny_config(tiny()), PROMPTS, letter_a)


def test_the_message_of_cuda_is_cut_to_its_figures():
    text = "CUDA out of memory. Tried to allocate 2 GiB. GPU 0 has 1 GiB free. If reserved but unallocated..."

    with (
        pytest.raises(RunError, match=r"allocate 2 GiB. GPU 0 has 1 GiB free\)"),
        explaining_memory("update"),
    ):
        raise torch.OutOfMemoryError(text)
