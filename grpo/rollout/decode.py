"""Decoding with one copy of each prompt's keys and values, and the plain decoding it must equal.

A decoder is built on the prompts and then asked, step by step, for the logits that follow one more
token in each row. `keep` drops the rows that have finished.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from grpo.model.attention import causal
from grpo.model.logprobs import last_logits

_CACHES = ("past_key_values", "cache_params", "state")
"""What attention, Mamba and RWKV models call theirs."""


class PlainDecoder:
    """One prompt, repeated for each completion, through the model's own forward and cache.

    Unless `cached`, every step reads the whole text again. That is slow, and right for any causal model.
    """

    def __init__(self, model: Any, prompts: Sequence[list[int]], size: int, *, cached: bool = True) -> None:
        (prompt,) = prompts
        self.model, self.cached = model, cached
        self.options: dict[str, Any] = {"use_cache": cached, **last_logits(model, 1)}
        self.unread = torch.tensor([prompt[:-1]] * size, dtype=torch.long, device=model.device)
        self.live = torch.arange(size, device=model.device)

    def step(self, tokens: Tensor) -> Tensor:
        column = tokens.new_zeros(len(self.unread), 1)
        column[self.live, 0] = tokens  # Finished rows run on, unread: not every cache can drop rows.
        self.unread = torch.cat([self.unread, column], 1)
        output = self.model(input_ids=self.unread, **self.options)
        if self.cached:
            self.options |= {name: output[name] for name in _CACHES if name in output}
            self.unread = self.unread[:, :0]
        return output.logits[self.live, -1]

    def keep(self, rows: Tensor) -> None:
        self.live = self.live[rows]


class SharedDecoder:
    """`size` completions for each of several prompts. All but a prompt's last token is read once."""

    def __init__(self, model: Any, prompts: Sequence[list[int]], size: int) -> None:
        self.model, self.groups, self.size = model, len(prompts), size
        device = model.device
        lengths = torch.tensor([len(prompt) - 1 for prompt in prompts], device=device)
        width = max(1, int(lengths.max()))
        self.seats = torch.arange(self.groups * size, device=device)
        """Each live row's place in the [groups, size] grid."""
        self.starts = lengths.repeat_interleave(size)
        self.padding = (torch.arange(width, device=device) >= lengths[:, None])[:, None, None]
        self.decoded = 0
        # By layer, keys and values: [groups or rows, key heads, length, size]. Their sizes may differ.
        self.shared: dict[nn.Module, list[Tensor]] = {}
        self.own: dict[nn.Module, list[Tensor]] = {}

        for group, prompt in enumerate(prompts):

            def store(
                layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float | None, group: int = group
            ) -> Tensor:
                if layer not in self.shared:
                    self.shared[layer] = [
                        x.new_zeros(self.groups, x.shape[1], width, x.shape[3]) for x in (k, v)
                    ]
                for kept, new in zip(self.shared[layer], (k, v), strict=True):
                    kept[group, :, : new.shape[2]] = new[0]
                return causal(layer, q, k, v, scale)

            ids = torch.tensor([prompt[:-1] or prompt], device=device)  # `padding` hides a lone token.
            model.base_model(input_ids=ids, attend=store, use_cache=False)

    def step(self, tokens: Tensor) -> Tensor:
        """[rows] -> [rows, vocabulary]."""
        hidden = self.model.base_model(
            input_ids=tokens[:, None],
            position_ids=(self.starts + self.decoded)[:, None],
            attend=self._attend,
            use_cache=False,
        ).last_hidden_state
        self.decoded += 1
        return self.model.get_output_embeddings()(hidden[:, 0])

    def keep(self, rows: Tensor) -> None:
        self.seats, self.starts = self.seats[rows], self.starts[rows]
        for layer, stores in self.own.items():
            self.own[layer] = [store[rows] for store in stores]

    def _attend(self, layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        rows, key_heads, _, head_size = k.shape
        own_k, own_v = self._append(layer, k, v)
        shared_k, shared_v = self.shared[layer]
        # Query heads that share a key head stand where the positions would: [rows, key heads, few, size].
        q = q.reshape(rows, key_heads, -1, head_size) * (scale or head_size**-0.5)

        on_prompt = (self._by_group(q) @ shared_k.mT).masked_fill_(self.padding, -torch.inf)
        scores = torch.cat([self._by_row(on_prompt), q @ own_k.mT], -1)
        weights = scores.softmax(-1, dtype=torch.float32).to(q.dtype)
        to_prompt, to_own = weights.split([shared_k.shape[2], own_k.shape[2]], -1)
        output = self._by_row(self._by_group(to_prompt) @ shared_v) + to_own @ own_v
        return output.reshape(rows, -1, 1, v.shape[3])

    def _append(self, layer: nn.Module, k: Tensor, v: Tensor) -> list[Tensor]:
        stores = self.own.get(layer, [k[:, :, :0], v[:, :, :0]])
        if stores[0].shape[2] == self.decoded:
            stores = self.own[layer] = [pad(store, (0, 0, 0, _GROWTH)) for store in stores]
        for store, new in zip(stores, (k, v), strict=True):
            store[:, :, self.decoded] = new[:, :, 0]
        return [store[:, :, : self.decoded + 1] for store in stores]

    def _by_group(self, x: Tensor) -> Tensor:
        """[rows, key heads, few, n] -> [groups, key heads, size * few, n], zeros for finished rows."""
        grid = x.new_zeros(self.groups * self.size, *x.shape[1:]).index_copy_(0, self.seats, x)
        return grid.unflatten(0, (self.groups, self.size)).transpose(1, 2).flatten(2, 3)

    def _by_row(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.size, -1)).transpose(1, 2).flatten(0, 1).index_select(0, self.seats)


_GROWTH = 64
"""Positions by which a completion's key-value store grows."""
