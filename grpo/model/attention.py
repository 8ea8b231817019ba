"""Attention over a packed row in which each group's prompt stands once.

    prompt | completion 1 | completion 2 | next prompt | completion 1 | ...

A prompt attends to itself, and a completion to its prompt and to itself. No mask over the whole
row is built. The model's own layers do everything else: transformers lets us register an attention
function, and ours calls whatever was passed to the model as `attend`.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "glass"

Attend = Callable[[nn.Module, Tensor, Tensor, Tensor, float | None], Tensor]
"""(layer, q, k, v, scale) -> output. All are [batch, heads, length, size]; k and v may have fewer heads."""

Layout = Sequence[tuple[int, Sequence[int]]]
"""For each group in a row: the length of its prompt less the last token, and of each completion."""


def causal(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
    """Causal attention in which the queries are the last positions of the keys."""
    attend = partial(scaled_dot_product_attention, key=k, value=v, scale=scale, enable_gqa=True)
    queries, keys = q.shape[2], k.shape[2]
    if queries == keys:
        return attend(q, is_causal=True)
    if q.is_cuda:
        return attend(q, attn_mask=causal_lower_right(queries, keys))
    # A CPU would build that mask whole. With the queries reversed, query i sees key j if i + j < keys,
    # and so each row of the mask is a window on one vector.
    edge = pad(q.new_zeros(keys), (0, queries - 1), value=-torch.inf)
    return attend(q.flip(2), attn_mask=edge.unfold(0, keys, 1)).flip(2)


def shared_sdpa(layout: Layout) -> Attend:
    """Shared-prompt attention from torch's own kernels, one call a prompt or completion."""
    sizes = [size for prompt, completions in layout for size in (prompt, *completions)]

    def attend(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        pieces = zip(q.split(sizes, 2), k.split(sizes, 2), v.split(sizes, 2), strict=True)
        outputs = []
        for prompt, completions in layout:
            prompt_q, prompt_k, prompt_v = next(pieces)
            if prompt:
                outputs.append(causal(layer, prompt_q, prompt_k, prompt_v, scale))
            for _ in completions:
                own_q, own_k, own_v = next(pieces)
                keys, values = torch.cat([prompt_k, own_k], 2), torch.cat([prompt_v, own_v], 2)
                outputs.append(causal(layer, own_q, keys, values, scale))
        return torch.cat(outputs, 2)

    return attend


def shared_varlen(layout: Layout, device: torch.device, kernel: Callable[..., Tensor]) -> Attend:
    """The same in one call of flash-attn's variable-length kernel.

    Each prompt and completion is one of its sequences; a completion's keys are gathered behind a
    copy of its prompt's. The kernel aligns its causal mask to the end of the keys.
    """
    q_sizes, keys, start = [], [], 0
    for prompt, completions in layout:
        shared = list(range(start, start + prompt))
        start += prompt
        if prompt:
            q_sizes.append(prompt)
            keys.append(shared)
        for size in completions:
            q_sizes.append(size)
            keys.append([*shared, *range(start, start + size)])
            start += size
    k_sizes = [len(places) for places in keys]
    index = torch.tensor([place for places in keys for place in places], device=device)
    q_ends, k_ends = (
        torch.tensor([0, *accumulate(sizes)], dtype=torch.int32, device=device)
        for sizes in (q_sizes, k_sizes)
    )

    def attend(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))  # [length, heads, size]
        bounds = q_ends, k_ends, max(q_sizes), max(k_sizes)
        output = kernel(q, k[index], v[index], *bounds, softmax_scale=scale, causal=True)
        return output.transpose(0, 1)[None]

    return attend


@cache
def flash_kernel(device: torch.device, dtype: torch.dtype) -> Callable[..., Tensor] | None:
    """flash-attn's kernel, where it is installed and serves this device and dtype."""
    if device.type != "cuda" or dtype != torch.bfloat16 or torch.cuda.get_device_capability(device)[0] < 8:
        return None
    try:
        from flash_attn import flash_attn_varlen_func
    except ImportError:
        return None
    return flash_attn_varlen_func


def _dispatch(
    layer: nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *,
    scaling: float | None = None,
    attend: Attend = causal,
    **_: Any,
) -> tuple[Tensor, None]:
    # A model that does not hand `attend` down gets `causal`, and so fails the start-up check.
    return attend(layer, q, k, v, scaling).transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _dispatch)
