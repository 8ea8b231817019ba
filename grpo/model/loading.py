"""Loading a language model's weights, and merging an adapter into them."""

from pickle import UnpicklingError
from typing import Any

import torch
from peft import PeftModel
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoModelForCausalLM

from grpo.model.tokens import adapter_base, unloadable
from grpo.types import RunError


def load_model(name: str, dtype: torch.dtype, base: str | None = None) -> Any:
    """A causal language model on the CPU. An adapter comes merged into `base`, or the one that it names.

    No code from the model's folder runs: transformers and peft unpickle nothing but tensors.
    """
    try:
        if not (named := adapter_base(name)):
            return AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False).eval()
        bare = load_model(base or named, torch.float32)
        adapted = PeftModel.from_pretrained(bare, name, torch_device="cpu")
    except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
        raise cannot_load(name, error) from error
    model = adapted.merge_and_unload().eval()
    if dtype == torch.bfloat16:
        generator = torch.Generator().manual_seed(0)  # Every rank must get the same weights.
        for parameter in model.parameters():
            parameter.data = round_at_random(parameter.data, generator)
        model.config.dtype = dtype
    return model


def cannot_load(name: str, error: Exception) -> RunError:
    if isinstance(error, UnpicklingError):  # Its own message advises switching the protection off.
        return RunError(f"{name} holds a pickle of more than tensors. Use a copy in safetensors.")
    return error if isinstance(error, RunError) else unloadable(name, error)


def round_at_random(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """float32 -> bfloat16, up or down with the chances that make it right on average.

    Most of an adapter's changes are smaller than bfloat16's spacing, so rounding to the nearest
    value would undo them. A value that bfloat16 holds exactly stays as it is.
    """
    bits = tensor.contiguous().view(torch.int32)
    noise = torch.randint(2**16, bits.shape, generator=generator, dtype=torch.int32)
    return ((bits + noise) & -(2**16)).view(torch.float32).to(torch.bfloat16)
