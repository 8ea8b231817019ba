"""A CPU that passes for a GPU, so that the CUDA-only branches run with real numbers.

It tests our calls, layouts and placements. It says nothing about CUDA's kernels, NCCL or memory.
"""

import sys
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.fsdp._fully_shard._fsdp_state import FSDPState
from torch.distributed.utils import _to_kwargs
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from grpo.runtime.world import World
from tests.support import ROOT

HOST = World()
"""The one world that stays a CPU, for the numbers to compare with."""
GIB = 2**30


def weights_of(q, k, scale):
    """Causal attention's weights by their definition, with the mask aligned to the end of the keys."""
    scores = torch.einsum("qhd,khd->hqk", q, k) * (scale or q.shape[2] ** -0.5)
    later = torch.ones(len(q), len(k), dtype=torch.bool).triu(len(k) - len(q) + 1)
    return scores.masked_fill(later, -torch.inf).softmax(-1)


def _sequences(q, k, v, q_ends, k_ends, longest_q, longest_k, dropout, causal):
    """Each sequence's rows and tensors, after the checks that CUDA's kernel makes."""
    assert (q.dtype, k.dtype, v.dtype) == (torch.bfloat16,) * 3
    assert (q_ends.dtype, k_ends.dtype, dropout, causal) == (torch.int32, torch.int32, 0, True)
    assert (q.stride(2), k.stride(2), v.stride(2), q.shape[2] % 8, v.shape) == (1, 1, 1, 0, k.shape)
    assert (q_ends[-1], k_ends[-1]) == (len(q), len(k))
    assert (longest_q, longest_k) == (q_ends.diff().max(), k_ends.diff().max())
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    for (a, b), (c, d) in zip(pairwise(q_ends.tolist()), pairwise(k_ends.tolist()), strict=True):
        yield slice(a, b), q[a:b].float(), k[c:d].float(), v[c:d].float()


def _flash_forward(q, k, v, *rest, scale=None, **_):
    outputs = [
        torch.einsum("hqk,khd->qhd", weights_of(own_q, own_k, scale), own_v)
        for _, own_q, own_k, own_v in _sequences(q, k, v, *rest[:6])
    ]
    return torch.cat(outputs).to(q.dtype), torch.zeros(q.shape[1], len(q)), *torch.zeros(3, 2)


def _flash_backward(gradient, q, k, v, output, log_sums, *rest, scale=None, **_):
    parts = []
    for rows, own_q, own_k, own_v in _sequences(q, k, v, *rest[:6]):
        weights, of_output = weights_of(own_q, own_k, scale), gradient[rows].float()
        of_weights = torch.einsum("qhd,khd->hqk", of_output, own_v)
        of_scores = torch._softmax_backward_data(of_weights, weights, -1, torch.float32)
        of_scores *= scale or q.shape[2] ** -0.5
        parts.append(
            (
                torch.einsum("hqk,khd->qhd", of_scores, own_k),
                torch.einsum("hqk,qhd->khd", of_scores, own_q),
                torch.einsum("hqk,qhd->khd", weights, of_output),
            )
        )
    return tuple(
        torch.cat(pieces).unflatten(1, (x.shape[1], -1)).sum(2).to(x.dtype)  # Over a key head's copies.
        for pieces, x in zip(zip(*parts, strict=True), (q, k, v), strict=True)
    )


class Misplaced(BaseException):
    """No Exception, so that nothing on the way takes it for a fault of its own."""


class Trap(TorchFunctionMode):
    """Marks what our code makes without `device=`, or moves to the host. Such a tensor may meet no other.

    As on a GPU, it may still be copied, be an index, or be a single number.
    """

    MAKERS = frozenset(
        getattr(torch, name)
        for name in ("tensor", "zeros", "ones", "full", "empty", "arange", "rand", "randn")
    )
    CROSSING = ("copy_", "__getitem__", "__setitem__")

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = keywords or {}, getattr(function, "__name__", "")
        given = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, torch.Tensor)]
        places = {"on_host" in vars(x) for x in given if x.dim()}
        if len(places) == 2 and name not in self.CROSSING:
            raise Misplaced(f"{name} was given tensors on two devices")
        result = function(*arguments, **keywords)

        ours = sys._getframe(1).f_code.co_filename.startswith(str(ROOT / "grpo"))
        made = function in self.MAKERS and keywords.get("device") is None
        moved = name == "to" and any(isinstance(x, str | torch.device) for x in tree_leaves(arguments))
        if name in ("cpu", "to") and result is arguments[0] and (moved or name == "cpu"):
            result = result.view_as(result)  # The mark must not reach, or leave, the original.
        if (ours and (made or name == "cpu")) or (places == {True} and not moved):
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor):
                    tensor.on_host = True
        return result


def _over_gloo(real, wanted):
    def call(*arguments, **keywords):
        backend = arguments[0] if arguments else keywords.pop("backend")
        assert backend == wanted
        return real(backend="gloo", **keywords)

    return call


def _moving_inputs(real):
    """On a GPU, FSDP2 rebuilds the arguments of the root's forward while it looks for tensors to move."""

    def call(state, module, arguments, keywords):
        (arguments,), (keywords,) = _to_kwargs(arguments, keywords, state._device, False)
        return real(state, module, arguments, keywords)

    return call


@contextmanager
def rehearsed():
    """Every world but `HOST` is on an idle H100."""
    card = {
        "is_bf16_supported": True,
        "get_device_capability": (9, 0),
        "mem_get_info": (79 * GIB, 80 * GIB),
        "max_memory_allocated": 0,
        "synchronize": None,
    }
    stand_ins = [
        *(patch.object(torch.cuda, name, return_value=value) for name, value in card.items()),
        patch.object(World, "on_gpu", property(lambda world: world is not HOST)),
        patch.object(torch.Tensor, "pin_memory", lambda tensor, *_, **__: tensor),
        patch.object(dist, "init_process_group", _over_gloo(dist.init_process_group, "nccl")),
        patch.object(dist, "new_group", _over_gloo(dist.new_group, "cpu:gloo,cuda:nccl")),
        patch.object(FSDPState, "_root_pre_forward", _moving_inputs(FSDPState._root_pre_forward)),
        patch("torch.optim.adam._default_to_fused_or_foreach", return_value=(False, True)),
    ]
    with ExitStack() as stack:
        for stand_in in stand_ins:
            stack.enter_context(stand_in)
        # torch's own varlen_attn runs, with these two in the place of its CUDA kernels.
        kernels = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        kernels.impl("_flash_attention_forward", _flash_forward, "CPU")
        kernels.impl("_flash_attention_backward", _flash_backward, "CPU")
        yield
