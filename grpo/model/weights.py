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

from grpo.model.policy import Policy, whole, whole_at_once
from grpo.runtime.world import CPU
from grpo.types import RunError

FILE_BYTES = 2 * 2**30
"""The size at which a file is closed. A writer holds one file's tensors at a time."""

Turn = tuple[int, int]
"""A rank's place among those that write into one folder, and how many they are."""


def named_weights(policy: Policy) -> dict[str, Tensor]:
    """The trained parameters under the names that they have on disk."""
    if not policy.lora:
        return dict(policy.trainable)
    return {f"base_model.model.{n.replace('.default.', '.')}": p for n, p in policy.trainable.items()}


def export(policy: Policy, folder: Path, *, writes: bool, turn: Turn = (0, 1)) -> None:
    """Save the adapter, or all weights. Every rank calls it; those with `writes` write."""
    weights, first = named_weights(policy), writes and turn[0] == 0
    if policy.lora:
        tensors = whole_at_once(weights, CPU)
        if first:
            replace(policy.lora, inference_mode=True).save_pretrained(str(folder))
            save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
        return
    files = write_tensors(weights.items(), folder, "model", writes=writes, turn=turn)
    if first:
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
    tensors: Iterable[tuple[str, Tensor]], folder: Path, stem: str, *, writes: bool, turn: Turn = (0, 1)
) -> dict[str, str]:
    """Gather tensors one by one into numbered files. Returns each name's file, whoever wrote it.

    Each tensor goes to the writer that holds least. Once all hold a file's worth, all write at one time.
    """
    place, writers = turn
    files: dict[str, str] = {}
    pending: dict[str, Tensor] = {}
    held, before = [0] * writers, 0

    def flush() -> None:
        if pending:
            folder.mkdir(parents=True, exist_ok=True)
            on_host = {name: tensor.cpu().contiguous() for name, tensor in pending.items()}
            save_file(on_host, folder / files[next(iter(pending))], {"format": "pt"})
            pending.clear()

    gathered = ((name, whole(tensor)) for name, tensor in tensors)
    try:
        for name, tensor in gathered:
            writer = held.index(min(held))
            held[writer] += tensor.nbytes
            files[name] = f"{stem}-{before + writer + 1:05d}.safetensors"
            if writes and writer == place:
                pending[name] = tensor
            if min(held) >= FILE_BYTES:
                flush()
                held, before = [0] * writers, before + writers
    except (OSError, SafetensorError):
        deque(gathered, maxlen=0)  # The other ranks know nothing of a full disk, and go on gathering.
        raise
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
