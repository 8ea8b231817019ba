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
    assert whole["sampler"] == 28  # 0.35 of the GPU, which is more than the weights plus 8 GiB.
    assert needs(lora_rank=0, cpu_offload=True)["optimiser"] == needs("server")["sampler"] == 0
    assert needs(lora_rank=64)["optimiser"] == pytest.approx(174_587_904 * 12 / 8 / GIB)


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
