"""Decoding with one copy of each prompt's keys and values, and the plain decoding it must equal.

A decoder is built on the prompts and then asked, step by step, for the logits that follow one more
token in each row. `keep` drops the rows that have finished. `SharedDecoder` starts with one row a prompt, and
`keep` repeats a row where its completions part ways.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from grpo.model.attention import causal, shared_sdpa
from grpo.model.logprobs import last_logits
from grpo.model.packing import Packed, packed, stem
from grpo.rollout import Past

Store = dict[nn.Module, list[Tensor]]
"""By layer, keys and values: [groups or rows, key heads, length, size]. Their sizes may differ."""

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

    def __len__(self) -> int:
        return len(self.live)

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
    """Completions of several prompts. What the prompts begin with alike is read once."""

    def __init__(self, model: Any, prompts: Sequence[list[int]], size: int) -> None:
        """`size` is for `PlainDecoder`: here, `keep` makes the rows."""
        self.model, self.groups, device = model, len(prompts), model.device
        self._seat(list(range(self.groups)))
        self.starts = torch.tensor([len(prompt) - 1 for prompt in prompts], device=device)
        # `padding` hides a lone token.
        self.shared = _read_prompts(model, [prompt[:-1] or prompt for prompt in prompts])
        places = torch.arange(_length(self.shared), device=device)
        self.padding = (places >= self.starts[:, None])[:, None, None]
        self.decoded = 0
        self.own: Store = {}

    def __len__(self) -> int:
        return len(self.group_of)

    def _seat(self, group_of: list[int]) -> None:
        """Give each row a place in a grid of [groups, size]. `seats` is None if they fill it in order."""
        self.group_of, self.size = group_of, max(Counter(group_of).values(), default=1)
        free = [count(group * self.size) for group in range(self.groups)]
        seats = [next(free[group]) for group in group_of]
        in_order = seats == list(range(self.groups * self.size))
        self.seats = None if in_order else torch.tensor(seats, device=self.model.device)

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
        self._seat([self.group_of[row] for row in rows.tolist()])
        self.starts = self.starts[rows]
        for layer, stores in self.own.items():
            self.own[layer] = [store.index_select(0, rows) for store in stores]

    def _attend(self, layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        rows, key_heads, _, head_size = k.shape
        own_k, own_v = self._append(layer, k, v)
        shared_k, shared_v = self.shared[layer]
        # Query heads that share a key head stand where the positions would: [rows, key heads, few, size].
        q = q.reshape(rows, key_heads, -1, head_size) * (scale or head_size**-0.5)

        on_prompt = (self._by_group(q) @ shared_k.mT).masked_fill_(self.padding, -torch.inf)
        scores = torch.cat([self._by_row(on_prompt), self._on_own(q @ own_k.mT)], -1)
        weights = scores.softmax(-1, dtype=torch.float32).to(q.dtype)
        to_prompt, to_own = weights.split([shared_k.shape[2], own_k.shape[2]], -1)
        output = self._by_row(self._by_group(to_prompt) @ shared_v) + to_own @ own_v
        return output.reshape(rows, -1, 1, v.shape[3])

    def _on_own(self, scores: Tensor) -> Tensor:
        return scores

    def _append(self, layer: nn.Module, k: Tensor, v: Tensor) -> list[Tensor]:
        stores = self.own.get(layer, [k[:, :, :0], v[:, :, :0]])
        if stores[0].shape[2] == self.decoded:
            more = min(max(4, self.decoded), _GROWTH)
            stores = self.own[layer] = [pad(store, (0, 0, 0, more)) for store in stores]
        for store, new in zip(stores, (k, v), strict=True):
            store[:, :, self.decoded] = new[:, :, 0]
        return [store[:, :, : self.decoded + 1] for store in stores]

    def _by_group(self, x: Tensor) -> Tensor:
        """[rows, key heads, few, n] -> [groups, key heads, size * few, n], zeros for finished rows."""
        if self.seats is not None:
            x = x.new_zeros(self.groups * self.size, *x.shape[1:]).index_copy_(0, self.seats, x)
        return x.unflatten(0, (self.groups, self.size)).transpose(1, 2).flatten(2, 3)

    def _by_row(self, x: Tensor) -> Tensor:
        x = x.unflatten(2, (self.size, -1)).transpose(1, 2).flatten(0, 1)
        return x if self.seats is None else x.index_select(0, self.seats)


class EpisodeDecoder(SharedDecoder):
    """A turn for each of several episodes. It reads only the ids that their pasts do not hold yet.

    A row's own store begins with its earlier turns, padded on the left so that all rows end together.
    """

    def __init__(self, model: Any, texts: Sequence[list[int]], pasts: Sequence[Past]) -> None:
        groups: dict[int, list[int]] = {}
        for row, past in enumerate(pasts):
            groups.setdefault(id(past.prompt), []).append(row)
        new = [row for row, *_ in groups.values() if pasts[row].prompt_length and not pasts[row].prompt]
        if prompts := [texts[row][: pasts[row].prompt_length] for row in new]:
            for layer, stores in _read_prompts(model, prompts).items():
                for row, prompt, *own in zip(new, prompts, *stores, strict=True):
                    pasts[row].prompt[layer] = [x[None, :, : len(prompt)].clone() for x in own]
        for rows in groups.values():
            _read_turns(model, [pasts[row] for row in rows], [texts[row][:-1] for row in rows])

        self.model, self.pasts, device = model, list(pasts), model.device
        self.groups, numbers = len(groups), {key: number for number, key in enumerate(groups)}
        self._seat([numbers[id(past.prompt)] for past in pasts])
        self.shared, self.padding = _stacked([pasts[rows[0]].prompt for rows in groups.values()], device)
        self.own, self.own_padding = _stacked([past.own for past in pasts], device)
        self.decoded = self.own_padding.shape[3]
        self.starts = torch.tensor([len(text) - 1 - self.decoded for text in texts], device=device)
        for past in pasts:
            past.own.clear()

    def keep(self, rows: Tensor) -> None:
        """A row that is dropped leaves its keys and values in its past."""
        going = rows.tolist()
        for row in set(range(len(self.pasts))).difference(going):
            span = slice(int(self.own_padding[row].sum()), self.decoded)
            for layer, stores in self.own.items():
                self.pasts[row].own[layer] = [store[row : row + 1, :, span].clone() for store in stores]
        self.pasts, self.own_padding = [self.pasts[row] for row in going], self.own_padding[rows]
        super().keep(rows)

    def _on_own(self, scores: Tensor) -> Tensor:
        scores[..., : self.own_padding.shape[3]].masked_fill_(self.own_padding, -torch.inf)
        return scores


def _read_prompts(model: Any, texts: Sequence[list[int]]) -> Store:
    """The texts' keys and values, padded on the right. What they begin with alike is read once a pass."""
    tensor, width, kept = partial(torch.tensor, device=model.device), max(map(len, texts)), Store()

    def read(first: int, row: Packed) -> None:
        attend = shared_sdpa(row.layout, model.device)
        places = tensor([path + path[:1] * (width - len(path)) for path in row.paths])

        def store(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
            if layer not in kept:
                kept[layer] = [x.new_empty(len(texts), x.shape[1], width, x.shape[3]) for x in (k, v)]
            for whole, new in zip(kept[layer], (k, v), strict=True):
                whole[first : first + len(places)] = new[0][:, places].transpose(0, 1)
            return attend(layer, q, k, v, scale)

        ids, positions = tensor([row.ids]), tensor([row.positions])
        model.base_model(input_ids=ids, position_ids=positions, attend=store, use_cache=False)

    at_once = max(1, _READ_TOKENS // (width - stem(texts) + 1))
    for first in range(0, len(texts), at_once):
        read(first, packed(texts[first : first + at_once]))
    return kept


def _read_turns(model: Any, pasts: Sequence[Past], texts: Sequence[list[int]]) -> None:
    """In one pass over a group's episodes, add to each past what its text has beyond it."""
    shared, stores = pasts[0].prompt, [past.own for past in pasts]
    spans = [range(_length(shared) + _length(store), len(t)) for store, t in zip(stores, texts, strict=True)]

    def joined(old: Sequence[Tensor] | None, new: Sequence[Tensor]) -> list[Tensor]:
        return [torch.cat(both, 2) for both in zip(old, new, strict=True)] if old else list(new)

    def attend(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        outputs = []
        pieces = (x.split(list(map(len, spans)), 2) for x in (q, k, v))
        for store, queries, *new in zip(stores, *pieces, strict=True):
            if queries.shape[2]:
                store[layer] = joined(store.get(layer), new)
                keys, values = joined(shared.get(layer), store[layer])
                outputs.append(causal(layer, queries, keys, values, scale))
        return torch.cat(outputs, 2)

    if ids := [text[place] for text, span in zip(texts, spans, strict=True) for place in span]:
        model.base_model(
            input_ids=torch.tensor([ids], device=model.device),
            position_ids=torch.tensor([[place for span in spans for place in span]], device=model.device),
            attend=attend,
            use_cache=False,
        )


def _stacked(stores: Sequence[Store], device: torch.device) -> tuple[Store, Tensor]:
    """One store of all, padded on the left, and where the padding is: [stores, 1, 1, length]."""
    lengths = list(map(_length, stores))
    width, stacked = max(lengths), Store()
    for layer, longest in stores[lengths.index(width)].items():
        stacked[layer] = [x.new_zeros(len(stores), *x.shape[1:]) for x in longest]
        for row, store in enumerate(stores):
            for whole, part in zip(stacked[layer], store.get(layer, ()), strict=False):
                whole[row, :, width - lengths[row] :] = part[0]
    padding = torch.arange(width, device=device) < width - torch.tensor(lengths, device=device)[:, None]
    return stacked, padding[:, None, None]


def _length(store: Store) -> int:
    return next((keys.shape[2] for keys, _ in store.values()), 0)


_GROWTH = 64
"""At most how many positions a completion's key-value store grows by."""
_READ_TOKENS = 2048
"""About how many of the prompts' tokens one pass reads, beyond their common beginning."""
