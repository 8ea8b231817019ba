"""Loading a model shard by shard: each rank reads only its own rows of each tensor.

The result must equal `loading.load_model`, which serves one process and the checkpoints that fail here.
"""

from collections.abc import Iterator
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any

import torch
from peft import PeftConfig, PeftModel, load_peft_weights
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from transformers import AutoConfig, GenerationConfig

from grpo.model.layout import places, weight_files
from grpo.model.loading import cannot_load, model_class, round_at_random
from grpo.model.tokens import adapter_base


class NeedsPlainLoad(Exception):
    """The message completes "the model ..."."""


class ShardLoader:
    """Gives a `model` without weights. Add adapters to it, `release`, shard it, then `fill`."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        try:
            base = adapter_base(name)
            if base and adapter_base(base):
                raise NeedsPlainLoad("is an adapter on an adapter")
            self.model = _hollow(base or name, dtype)
            self.stored = _locate(self.model, weight_files(base or name))
            self.adapted = _adapted_layers(base, name) if base else None
        except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
            raise cannot_load(name, error) from error
        for key, tensor in self.model.state_dict(keep_vars=True).items():
            if not isinstance(tensor, nn.Parameter):
                tensor.copy_(_read(*self.stored[key]))

    def release(self) -> None:
        """Move the placeholders to the meta device, where FSDP2 shards them without allocating."""
        for _, parameter in self._parameters():
            empty = torch.empty(parameter.shape, dtype=parameter.dtype, device="meta")
            torch.utils.swap_tensors(parameter, nn.Parameter(empty, parameter.requires_grad))

    def fill(self, root: nn.Module, device: torch.device) -> None:
        shards, generator = {}, torch.Generator().manual_seed(0)
        for key, parameter in self._parameters():
            mesh = parameter.device_mesh
            size = -(-len(parameter) // mesh.size())  # As torch.chunk cuts: the last ranks may get none.
            rows = slice(*(min(len(parameter), size * (mesh.get_local_rank() + i)) for i in (0, 1)))
            if self.adapted is None:
                own = _read(*self.stored[key])[rows]
            else:  # Whole, because the rounding's random numbers must not depend on the rank count.
                merged = _read(*self.stored[key]).float()
                if key in self.adapted:
                    merged = merged + self.adapted[key].get_delta_weight("default")
                own = (round_at_random(merged, generator) if parameter.dtype.itemsize == 2 else merged)[rows]
            shard = DTensor.from_local(
                own.to(parameter.dtype, copy=True),  # A view would keep the file mapped.
                mesh,
                parameter.placements,
                shape=parameter.shape,
                stride=parameter.stride(),
            )
            shards[id(parameter)] = nn.Parameter(shard.to(device), parameter.requires_grad)
        # By identity, so that tied weights stay tied.
        named = root.named_parameters(remove_duplicate=False)
        root.load_state_dict({n: shards[id(p)] for n, p in named if p.is_meta}, strict=False, assign=True)

    def _parameters(self) -> Iterator[tuple[str, Any]]:
        """All but a fresh adapter's."""
        for name, parameter in self.model.named_parameters():
            if (key := name.replace(".base_layer.", ".")) in self.stored:
                yield key, parameter


def _hollow(name: str, dtype: torch.dtype) -> Any:
    """The model with real buffers, and for each weight one zero, repeated by a stride of 0.

    On meta weights peft would put meta adapters, and their initial values would be lost.
    """
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if getattr(config, "quantization_config", None) or getattr(config, "transformers_weights", None):
        raise NeedsPlainLoad("is quantised, or names its own weights file")
    with torch.device("meta"):
        model = model_class(config).from_config(config, dtype=dtype, trust_remote_code=False)
    if dtype != torch.float32 and model._keep_in_fp32_modules_strict:
        raise NeedsPlainLoad("keeps some weights in float32")
    for module in model.modules():
        for key, buffer in module.named_buffers(recurse=False):
            setattr(module, key, torch.zeros_like(buffer, device="cpu"))
    model.initialize_weights()  # As from_pretrained computes what no file holds: rotary frequencies.
    for parameter in model.parameters():
        zeros = torch.zeros((), dtype=parameter.dtype).expand(parameter.shape)
        torch.utils.swap_tensors(parameter, nn.Parameter(zeros))
    with suppress(OSError):  # Not every model has one.
        model.generation_config = GenerationConfig.from_pretrained(name)
    model.name_or_path = name
    return model.eval()


def _locate(model: Any, files: list[str]) -> dict[str, tuple[str, str]]:
    """For each of the model's tensors, its file and its name there."""
    if not (files and files[0].endswith(".safetensors")):
        raise NeedsPlainLoad("has no safetensors files")
    wanted = model.state_dict(keep_vars=True)
    found: dict[int, tuple[str, str]] = {}
    for path in files:
        with safe_open(path, "pt") as file:
            shapes = {key: tuple(file.get_slice(key).get_shape()) for key in file.offset_keys()}
        for key, (name, converted) in places(model, shapes).items():
            if converted or shapes[key] != wanted[name].shape:
                raise NeedsPlainLoad(f"stores {name} in another layout")
            twin = found.setdefault(id(wanted[name]), (path, key))
            if twin != (path, key) and not torch.equal(_read(*twin), _read(path, key)):
                raise NeedsPlainLoad(f"ties {key} to {twin[1]}, but stores two values")
    if missing := [name for name, tensor in wanted.items() if id(tensor) not in found]:
        raise NeedsPlainLoad(f"stores nothing under the name {missing[0]}")
    return {name: found[id(tensor)] for name, tensor in wanted.items()}


def _adapted_layers(base: str, name: str) -> dict[str, Any]:
    """The adapter's layers, by the name of the weight that each adds to."""
    config = PeftConfig.from_pretrained(name)
    if (
        config.peft_type == "LORA"
        and config.init_lora_weights in (True, False, "gaussian")  # The others also alter the base.
        and not (config.target_parameters or config.layer_replication or config.revision)
        and all(key.endswith(("lora_A.weight", "lora_B.weight")) for key in load_peft_weights(name, "cpu"))
    ):
        model = _hollow(base, torch.float32)
        head = model.get_output_embeddings()  # Merging into it would change the embedding tied to it.
        try:
            PeftModel.from_pretrained(model, name, torch_device="cpu", strict_adapter_check="error")
        except (RuntimeError, ValueError):
            raise NeedsPlainLoad("has other names or shapes than its base") from None
        layers = {f"{n}.weight": m for n, m in model.named_modules() if isinstance(m, LoraLayer)}
        if not any(layer.lora_variant or layer.base_layer is head for layer in layers.values()):
            return layers
    raise NeedsPlainLoad("is not a plain LoRA adapter")


def _read(path: str, key: str) -> Tensor:
    """A view of the mapped file: only the rows that are then used are read."""
    with safe_open(path, "pt") as file:
        return file.get_tensor(key)
