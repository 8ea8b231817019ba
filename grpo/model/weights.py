"""Trained weights on disk, in the layout that peft, transformers and vLLM read.

Tensors are stored whole and as safetensors. So a folder does not depend on the number of ranks
that wrote it, and opening one runs no code.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from grpo.model.policy import Policy, whole
from grpo.types import RunError

FILE_BYTES = 4 * 2**30
"""A file's size limit, which also bounds the host memory that saving takes."""


def named_weights(policy: Policy) -> dict[str, Tensor]:
    """The trained parameters under the names that they have on disk."""
    if not policy.lora:
        return dict(policy.trainable)
    return {f"base_model.model.{n.replace('.default.', '.')}": p for n, p in policy.trainable.items()}


def export(policy: Policy, folder: Path, *, writes: bool) -> None:
    """Save the adapter, or all weights. Every rank calls it; those with `writes` write."""
    weights = named_weights(policy).items()
    if policy.lora:
        tensors = {name: whole(tensor).cpu() for name, tensor in weights}
        if writes:
            replace(policy.lora, inference_mode=True).save_pretrained(str(folder))
            save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
        return
    files = write_tensors(weights, folder, "model", writes=writes)
    if writes:
        index = {"metadata": {}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))
        policy.empty_copy().config.save_pretrained(folder)
        generation = policy.model.generation_config
        generation.to_json_file(folder / "generation_config.json")


def restore(policy: Policy, folder: Path) -> None:
    """Load what `export` wrote."""
    missing = named_weights(policy)
    for name, tensor in read_tensors(folder, "adapter_model" if policy.lora else "model"):
        if name not in missing or missing[name].shape != tensor.shape:
            raise RunError(f"{folder} does not fit {policy.source}: it holds another {name}.")
        parameter = missing.pop(name)
        with torch.no_grad():
            parameter.copy_(placed_like(parameter, tensor))
    if missing:
        raise RunError(f"{folder} is incomplete: it lacks {next(iter(missing))}.")


def write_tensors(
    tensors: Iterable[tuple[str, Tensor]], folder: Path, stem: str, *, writes: bool
) -> dict[str, str]:
    """Gather tensors one by one into numbered files. Returns each name's file."""
    files: dict[str, str] = {}
    pending: dict[str, Tensor] = {}

    def flush() -> None:
        name = f"{stem}-{len(set(files.values())) + 1:05d}.safetensors"
        folder.mkdir(parents=True, exist_ok=True)
        save_file(pending, folder / name, {"format": "pt"})
        files.update(dict.fromkeys(pending, name))
        pending.clear()

    gathered = ((name, whole(tensor)) for name, tensor in tensors)
    try:
        for name, tensor in gathered:
            if writes:
                pending[name] = tensor.cpu().contiguous()
                if sum(held.nbytes for held in pending.values()) >= FILE_BYTES:
                    flush()
    except (OSError, SafetensorError):
        deque(gathered, maxlen=0)  # The other ranks know nothing of a full disk, and go on gathering.
        raise
    if pending:
        flush()
    return files


def read_tensors(folder: Path, stem: str) -> Iterator[tuple[str, Tensor]]:
    for path in sorted(folder.glob(f"{stem}*.safetensors")):
        try:
            with safe_open(path, "pt") as file:
                names = file.keys()
                yield from ((name, file.get_tensor(name)) for name in names)
        except SafetensorError as error:
            raise RunError(f"{path} is damaged: {error}") from error


def placed_like(parameter: Tensor, tensor: Tensor) -> Tensor:
    """A whole tensor, cut to this rank's shard if the parameter is sharded."""
    if isinstance(parameter, DTensor):  # This moves it to the GPU, though an offloaded shard is not there.
        tensor = distribute_tensor(tensor, parameter.device_mesh, parameter.placements, src_data_rank=None)
    return tensor.to(parameter.device, copy=True)
