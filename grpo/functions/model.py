"""A reward model, given by its name, as a reward function in TRL's form."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from grpo.config import Config
from grpo.types import RunError


class RewardModel:
    """Scores with a sequence classifier's one logit. Each rank holds a copy, from its first call on."""

    def __init__(self, name: str, config: Config) -> None:
        from transformers import AutoConfig, AutoTokenizer

        from grpo.model.tokens import unloadable
        from grpo.model.tokens.chat import Template

        self.name, self.__name__ = name, Path(name).name
        try:
            described, self.tokenizer = AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise unloadable(name, error) from error
        classifies = any(kind.endswith("ForSequenceClassification") for kind in described.architectures or ())
        if not classifies or described.num_labels != 1:
            raise RunError(
                f"{name} is not a reward model: that is a sequence classifier with one output. "
                "To use another kind of model, call it in a reward function."
            )
        self.as_text = Template(self.tokenizer, name, config).as_text
        context = getattr(described.get_text_config(), "max_position_embeddings", None) or math.inf
        self.limit = (
            context if self.tokenizer.chat_template else min(context, self.tokenizer.model_max_length)
        )

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any]) -> list[float]:
        """A text that is too long for the model is unscored, since its end could hold anything."""
        import torch

        values = []
        for inputs in map(self._encode, prompts, completions):
            if inputs["input_ids"].shape[1] > self.limit:
                values.append(math.nan)
                continue
            with torch.no_grad():
                values.append(self._model(**inputs.to(self._model.device)).logits.item())
        return values

    def _encode(self, prompt: Any, completion: Any) -> Any:
        completion = self.as_text(completion)  # A control token that the policy spells is text.
        if isinstance(prompt, str):
            return self.tokenizer(prompt + completion, return_tensors="pt")
        completion = [{**m, "content": str(m["content"])} for m in completion]  # A tool's may be a list.
        if self.tokenizer.chat_template:
            return self.tokenizer.apply_chat_template([*prompt, *completion], return_tensors="pt")
        asked, answered = ("\n".join(m["content"] for m in chat) for chat in (prompt, completion))
        return self.tokenizer(asked, answered, return_tensors="pt")  # A cross-encoder's pair.

    @cached_property
    def _model(self) -> Any:
        import torch
        from transformers import AutoModelForSequenceClassification

        device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
        return AutoModelForSequenceClassification.from_pretrained(self.name, dtype=dtype).to(device).eval()
