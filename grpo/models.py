"""Loading a language model's weights, and merging an adapter into them."""

from typing import Any

import torch
from peft import PeftModel
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoModelForCausalLM

from grpo.tokens import adapter_base, unloadable


def load_model(name: str, dtype: torch.dtype) -> Any:
    """A causal language model on the CPU. An adapter comes merged into its base."""
    try:
        if not (base := adapter_base(name)):
            return AutoModelForCausalLM.from_pretrained(name, dtype=dtype).eval()
        adapted = PeftModel.from_pretrained(load_model(base, torch.float32), name, torch_device="cpu")
    except (OSError, SafetensorError) as error:
        raise unloadable(name, error) from error
    model = adapted.merge_and_unload().eval()
    if dtype == torch.bfloat16:
        generator = torch.Generator().manual_seed(0)  # Every rank must get the same weights.
        for parameter in model.parameters():
            parameter.data = round_at_random(parameter.data, generator)
        model.config.dtype = dtype
    return model


def round_at_random(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """float32 -> bfloat16, up or down with the chances that make it right on average.

    Most of an adapter's changes are smaller than bfloat16's spacing, so rounding to the nearest
    value would undo them. A value that bfloat16 holds exactly stays as it is.
    """
    bits = tensor.contiguous().view(torch.int32)
    noise = torch.randint(2**16, bits.shape, generator=generator, dtype=torch.int32)
    return ((bits + noise) & -(2**16)).view(torch.float32).to(torch.bfloat16)
