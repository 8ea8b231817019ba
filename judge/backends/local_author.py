"""A `local:` chat model that writes in this process: greedy, in batches, with thinking off."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from judge.backends.local import batches, identity_of
from judge.rubric import after_reasoning
from judge.spend.costs import Chat
from judge.types import JudgeError

METHOD = 1
"""Part of the cache key: raise it with any change here that could change a text."""

BATCH_TOKENS = 16384
"""Prompts and replies together, padding included."""


class LocalAuthor:
    def __init__(self, name: str) -> None:
        self.name = os.path.expanduser(name)
        self.model: Any = None
        self.tokenizer: Any = None

    @cached_property
    def identity(self) -> list[Any]:
        with self._explained():
            return [METHOD, *identity_of(self.name)]

    def check(self) -> None:
        """Load it. Best done before other threads start: transformers changes global state meanwhile."""
        if self.model is not None:
            return
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
        from transformers.utils import logging

        logging.disable_progress_bar()
        on_gpu = torch.cuda.is_available()
        with self._explained():
            self.tokenizer = AutoTokenizer.from_pretrained(self.name)
            if not self.tokenizer.chat_template:
                raise ValueError("it has no chat template")
            model = AutoModelForCausalLM.from_pretrained(self.name, dtype="auto" if on_gpu else torch.float32)
        stops = [self.tokenizer.eos_token_id, model.generation_config.eos_token_id]
        lists = [stop if isinstance(stop, list) else [stop] for stop in stops if stop is not None]
        self.stops = sorted({token for ids in lists for token in ids})
        # Replace the model's generation config, or its penalties and top-k/top-p would apply as defaults.
        model.generation_config = GenerationConfig(
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            eos_token_id=self.stops or None,
            pad_token_id=next(iter(self.stops), 0),
        )
        self.model = model.to(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu").eval()

    def write(self, chats: Sequence[Chat], max_tokens: int) -> Iterator[tuple[int, tuple[str, bool] | None]]:
        """(index, (text, cut off)) as each batch ends; None for a chat that exceeds the context."""
        if not chats:
            return
        self.check()
        prompts = [self.encode(chat) for chat in chats]
        context = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or 10**9
        lengths = {index: len(prompt) + max_tokens for index, prompt in enumerate(prompts)}
        yield from ((index, None) for index, length in lengths.items() if length > context)
        for batch in batches({i: length for i, length in lengths.items() if length <= context}, BATCH_TOKENS):
            yield from zip(batch, self._generate([prompts[i] for i in batch], max_tokens), strict=True)

    def encode(self, chat: Chat) -> list[int]:
        from jinja2 import TemplateError

        # A control token typed in a message must not end the turn: a zero-width space splits it.
        added = self.tokenizer.added_tokens_decoder.values()
        controls = re.compile("|".join(re.escape(token.content) for token in added if token.special) or "$^.")
        messages = [
            {**message, "content": controls.sub(lambda m: f"{m[0][0]}\u200b{m[0][1:]}", message["content"])}
            for message in chat
        ]
        options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
        try:
            return list(self.tokenizer.apply_chat_template(messages, **options))
        except TemplateError as error:
            raise JudgeError(f"the chat template of {self.name} refuses a prompt: {error}") from error

    def _generate(self, prompts: Sequence[list[int]], max_tokens: int) -> Iterator[tuple[str, bool]]:
        import torch

        width = max(map(len, prompts))
        ids = [[self.model.generation_config.pad_token_id] * (width - len(row)) + row for row in prompts]
        mask = [[0] * (width - len(row)) + [1] * len(row) for row in prompts]
        with torch.inference_mode():
            rows = self.model.generate(
                torch.tensor(ids, device=self.model.device),
                attention_mask=torch.tensor(mask, device=self.model.device),
                max_new_tokens=max_tokens,
            )
        for row in rows[:, width:].tolist():
            end = next((place for place, token in enumerate(row) if token in self.stops), None)
            yield after_reasoning(self.tokenizer.decode(row[:end], skip_special_tokens=True)), end is None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from safetensors import SafetensorError

        try:
            yield
        except (OSError, ValueError, SafetensorError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(" .:")
            raise JudgeError(
                f"cannot write with local:{self.name}: {reason}. Give a chat model's id or folder."
            ) from error
