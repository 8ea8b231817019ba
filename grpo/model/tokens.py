"""The border between text and token ids. A prompt crosses it once, and a completion never back."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.utils import find_adapter_config_file, logging

from grpo.config import Config
from grpo.runtime.display import say
from grpo.types import Completion, Prompt, RunError

DEFAULT_PROMPT_TOKENS = 4096
_TOKENS_AROUND_A_MESSAGE = 64


def adapter_base(name: str) -> str | None:
    """The model that `name` is an adapter for; None if it is a whole model."""
    path = find_adapter_config_file(name)
    return json.loads(Path(path).read_text())["base_model_name_or_path"] if path else None


def unloadable(name: str, error: Exception) -> RunError:
    reason = (str(error) or repr(error)).strip().splitlines()[0].rstrip(" .:")
    if Path(name).is_absolute() and not Path(name).exists():
        reason = "there is no such folder"
    return RunError(f"cannot load the model {name}: {reason}. Give a Hugging Face id or a folder.")


class Codec:
    """A model's tokenizer, stop tokens and length limits. Loads no weights."""

    def __init__(self, config: Config, name: str = "") -> None:
        logging.disable_progress_bar()
        self.config = config
        self.name = name or config.start_model
        try:
            source = adapter_base(self.name) or self.name
            architecture = AutoConfig.from_pretrained(source).get_text_config()
            self.tokenizer: Any = AutoTokenizer.from_pretrained(source)
        except (OSError, ValueError) as error:
            raise unloadable(self.name, error) from error

        stops = [self.tokenizer.eos_token_id, getattr(architecture, "eos_token_id", None)]
        with suppress(OSError):  # Not every model has a generation config.
            stops.append(GenerationConfig.from_pretrained(source).eos_token_id)
        lists = [stop if isinstance(stop, list) else [stop] for stop in stops if stop is not None]
        self.stop_ids: tuple[int, ...] = tuple(sorted({token for ids in lists for token in ids}))

        context = getattr(architecture, "max_position_embeddings", None) or 10**9
        room = context - config.max_new_tokens
        self.limit: int = config.max_prompt_tokens or min(DEFAULT_PROMPT_TOKENS, room)
        if not 0 < self.limit <= room:
            raise RunError(
                f"{self.name} has a context of {context} tokens, too few for --max-new-tokens "
                f"{config.max_new_tokens} after a prompt of {max(self.limit, 1)}. "
                "Lower that or --max-prompt-tokens."
            )

    def encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt.content, str):
            text = prompt.content
            bos = self.tokenizer.bos_token
            ids = self.tokenizer.encode(text, add_special_tokens=not (bos and text.startswith(bos)))
        else:
            ids = self.tokenizer.encode(self._render(prompt), add_special_tokens=False)
        if not ids:
            raise RunError(f"prompt {prompt.id} is empty.")
        return list(ids)

    def encode_target(self, text: str) -> list[int]:
        """A completion that is given, not sampled, with the token that ends it."""
        ids = self.tokenizer.encode(self._controls.sub(_defuse, text), add_special_tokens=False)
        return [*ids, self._end_of_turn]

    def decode(self, completion: Completion) -> str:
        tokens = completion.tokens[:-1] if completion.finish == "stop" else completion.tokens
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def fits(self, prompt: Prompt) -> bool:
        # A token covers at least a byte, which spares tokenising most rows of a large data set.
        if isinstance(prompt.content, str):
            most = len(prompt.content.encode()) + _TOKENS_AROUND_A_MESSAGE
        else:
            sizes = (
                len(message["content"].encode()) + _TOKENS_AROUND_A_MESSAGE for message in prompt.content
            )
            most = self._template_tokens + sum(sizes)
        return most <= self.limit or len(self.encode(prompt)) <= self.limit

    def screen(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """The prompts within the limit. `--long-prompts` decides about the others."""
        kept: list[Prompt] = []
        long: list[Prompt] = []
        for prompt in prompts:
            (kept if self.fits(prompt) else long).append(prompt)
        if begun := sum(map(_is_begun, kept)):
            say(f"note: {begun} of {len(kept)} prompts end in an assistant message, which is continued.")
        if not long:
            return kept
        finding = (
            f"{len(long)} of {len(prompts)} prompts are over the limit of {self.limit} tokens "
            f"({long[0].id} has {len(self.encode(long[0]))})"
        )
        if not kept:
            raise RunError(f"{finding}. Raise --max-prompt-tokens.")
        if self.config.long_prompts == "refuse":
            raise RunError(f"{finding}. Raise --max-prompt-tokens, or use --long-prompts drop.")
        say(f"note: {finding} and are left out.")
        return kept

    @cached_property
    def prefilled(self) -> bool:
        """Whether a chat prompt ends inside a think block, so that a completion has no opening tag."""
        text = self._render(Prompt("of one letter", [{"role": "user", "content": "a"}]))
        return text.rfind("<think>") > text.rfind("</think>")

    def _render(self, prompt: Prompt) -> str:
        messages: Any = prompt.content
        # A control token typed in a message must not end the turn: a zero-width space splits it.
        messages = [
            {**message, "content": self._controls.sub(_defuse, message["content"])} for message in messages
        ]
        if not self.tokenizer.chat_template:
            raise RunError(f"{self.name} has no chat template. Use a chat model, or plain prompts.")
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    messages,
                    tokenize=False,
                    add_generation_prompt=not _is_begun(prompt),
                    continue_final_message=_is_begun(prompt),
                    enable_thinking=self.config.thinking,
                )
            )
        except (TemplateError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise RunError(f"{self.name}'s chat template refuses prompt {prompt.id}: {reason}") from error

    @cached_property
    def _controls(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        return re.compile("|".join(re.escape(token.content) for token in added if token.special) or "$^.")

    @cached_property
    def _end_of_turn(self) -> int:
        """The stop token that the chat template puts after a reply. It need not be the tokenizer's EOS."""
        after = []
        if self.tokenizer.chat_template:
            turns = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Welcome."}]
            text = self.tokenizer.apply_chat_template(turns, tokenize=False)
            after = self.tokenizer.encode(text.rpartition("Welcome.")[2], add_special_tokens=False)
        for token in (*after, self.tokenizer.eos_token_id, *self.stop_ids):
            if token in self.stop_ids:
                return int(token)
        raise RunError(f"{self.name} has no stop token to end a target with. Use another --model.")

    @cached_property
    def _template_tokens(self) -> int:
        return len(self.encode(Prompt("of one letter", [{"role": "user", "content": "a"}])))


def _is_begun(prompt: Prompt) -> bool:
    """Whether the prompt gives the start of the reply."""
    return not isinstance(prompt.content, str) and prompt.content[-1]["role"] == "assistant"


def _defuse(match: re.Match[str]) -> str:
    return f"{match[0][0]}\u200b{match[0][1:]}"
