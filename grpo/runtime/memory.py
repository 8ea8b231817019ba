"""What a job needs of each GPU, by arithmetic on the model's sizes."""

import math
import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from grpo.config import Config
from grpo.learner import MICRO_BATCH_TOKENS
from grpo.model.logprobs import HEAD_CHUNK
from grpo.model.tokens import Codec, adapter_base
from grpo.rollout.local import MAX_ROWS
from grpo.runtime.clock import ADVICE
from grpo.types import RunError

GIB = 2**30
RESERVE = 3 * GIB
"""Allowed for CUDA's context, NCCL's buffers and the allocator's fragments."""


@dataclass(frozen=True)
class Sizes:
    """A model's parameter counts and widths."""

    parameters: int
    outside_blocks: int
    adapter_per_rank: int
    """The adapter's parameters, divided by --lora-rank."""
    layers: int
    hidden: int
    inner: int
    queries: int
    keys: int
    vocabulary: int

    @classmethod
    def of(cls, name: str) -> "Sizes":
        whole = AutoConfig.from_pretrained(adapter_base(name) or name)
        with torch.device("meta"):
            model: Any = AutoModelForCausalLM.from_config(whole)
        text, head = whole.get_text_config(), model.get_output_embeddings()
        heads, hidden = text.num_attention_heads, text.hidden_size
        head_size = getattr(text, "head_dim", None) or hidden // heads
        linear = (m.weight for m in model.modules() if _is_linear(m) and m is not head)
        return cls(
            parameters=sum(p.numel() for p in model.parameters()),
            outside_blocks=sum(p.numel() for p in {head.weight, model.get_input_embeddings().weight}),
            adapter_per_rank=sum(sum(weight.shape) for weight in linear),
            layers=text.num_hidden_layers,
            hidden=hidden,
            inner=getattr(text, "intermediate_size", None) or 4 * hidden,
            queries=heads * head_size,
            keys=(getattr(text, "num_key_value_heads", None) or heads) * head_size,
            vocabulary=text.vocab_size,
        )


def estimate(
    sizes: Sizes, config: Config, prompt: int, sampler: str, gpus: int, gpu: float
) -> dict[str, float]:
    """Bytes on each of `gpus` GPUs of `gpu` bytes, at the longest lengths.

    sampler: vllm, local or server; empty in supervised training, which has no reference either.
    """
    width = 4 if config.dtype == "float32" else 2
    trained = sizes.adapter_per_rank * config.lora_rank or sizes.parameters
    other = not config.lora_rank or config.ref_model not in ("", config.start_model)
    frozen_copies = bool(config.lora_rank) + bool(sampler and config.kl_penalty and other)
    share = 0 if config.cpu_offload else 1 / gpus

    weights = (4 * trained + frozen_copies * width * sizes.parameters) * share
    moments, gradients = 8 * trained * share, 4 * trained * share
    # FSDP2 holds the embeddings and two blocks whole, and their gradients before it reduces them.
    whole = sizes.outside_blocks + 2 * (sizes.parameters - sizes.outside_blocks) / sizes.layers
    gathered = whole * (width + (0 if config.lora_rank else width + 4))
    passes = activations(sizes, config, prompt, width, config.num_generations if sampler else 1)
    sampling = _sampler(sizes, config, prompt, width, sampler, gpus, gpu)
    return {
        "weights": weights + gathered,
        "optimiser": moments + gradients,
        "activations": passes,
        "sampler": sampling,
        "peak while training": weights + gathered + moments + gradients + passes + RESERVE,
        "peak while sampling": weights + moments + sampling + RESERVE if sampler else 0,
    }


def activations(
    sizes: Sizes, config: Config, prompt: int, width: int, group: int, device: str = "cuda"
) -> int:
    """Bytes at the height of one micro-batch's forward and backward pass."""
    usual, new = MICRO_BATCH_TOKENS[device], config.max_new_tokens
    tokens = max(config.micro_batch_tokens or max(usual, prompt + usual // 2), prompt + new)
    # What a block keeps for its backward pass. Its norms work in float32.
    norms = 4 * (2 * sizes.hidden + sizes.queries + sizes.keys)
    block = tokens * (norms + width * (5 * sizes.hidden + 5 * sizes.queries + 4 * sizes.inner))
    completions = min(group, (tokens - prompt) // new)  # Each attends to its own copy of the prompt's keys.
    block += (tokens + completions * prompt) * 2 * sizes.keys * width
    recomputed = config.activation_checkpointing is not False
    kept = block + sizes.layers * tokens * sizes.hidden * width if recomputed else sizes.layers * block
    logits = (min(HEAD_CHUNK[device], tokens) if config.shared_prompt else tokens) * sizes.vocabulary
    return kept + max(3 * 4 * logits, 2 * tokens * sizes.inner * width)


def _sampler(
    sizes: Sizes, config: Config, prompt: int, width: int, sampler: str, gpus: int, gpu: float
) -> float:
    weights, a_token = width * sizes.parameters, 2 * sizes.layers * sizes.keys * width
    if sampler == "vllm":
        least = (weights + (prompt + config.max_new_tokens) * a_token) / config.tensor_parallel
        usual = max(0.35 * gpu, weights / config.tensor_parallel + 8 * GIB)
        return max(least, config.vllm_memory * gpu if config.vllm_memory else usual)
    if sampler == "local":
        groups = min(-(-config.prompts_per_step // gpus), max(1, MAX_ROWS // config.num_generations))
        return weights + groups * (prompt + config.num_generations * config.max_new_tokens) * a_token
    return 0


def describe(
    codec: Codec, method: str, gpus: int | None, gib: float | None
) -> tuple[dict[str, Any], list[str]]:
    """For `--dry-run`: the estimate in GiB, and a warning for each phase that will not fit."""
    config, here = codec.config, torch.cuda.device_count()
    if gpus is None:
        gpus = int(os.environ.get("WORLD_SIZE", here or 8))
    if gib is None:
        gib = torch.cuda.get_device_properties(0).total_memory / GIB if here else 79.0
    if not (gpus > 0 and 0 < gib < math.inf):
        raise RunError(f"--gpus is {gpus} and --gpu-memory is {gib}: both must be above 0.")
    usual = "vllm" if find_spec("vllm") and config.dtype != "float32" else "local"
    samplers = {"auto": usual, "vllm": "vllm", "local": "local"}
    sampler = samplers.get(config.rollout, "server") if method == "grpo" else ""
    needs = estimate(Sizes.of(codec.name), config, codec.limit, sampler, gpus, gib * GIB)
    warnings = [
        f"warning: this will probably not fit {gpus} GPUs of {gib:.0f} GiB: {phase} takes about "
        f"{needs[f'peak while {phase}'] / GIB:.0f} GiB of each. {advice}"
        for phase, advice in (ADVICE["sample"], ADVICE["update"])
        if needs[f"peak while {phase}"] > gib * GIB
    ]
    shown = {"for": f"{gpus} GPUs of {gib:.0f} GiB" + f", and the {sampler} sampler" * bool(sampler)}
    return shown | {name: round(size / GIB, 1) for name, size in needs.items()}, warnings


def _is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"
