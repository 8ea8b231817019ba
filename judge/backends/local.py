"""The `local:` back end: an entailment classifier or a chat model, in this process.

Either is asked about one answer and one item at a time, so it cannot give a malformed verdict.
Nothing is cut: a long answer is read in overlapping windows and meets an item if any window does,
and an item too long for half the context is split into pieces that must all be met.
"""

import copy
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from judge.cache import stamps
from judge.types import GradingFailed, JudgeError, Request, Verdicts

METHOD = 1
"""Part of the cache key: raise it with any change here that could change a verdict."""

CHAT_CONTEXT = 4096
BATCH_TOKENS = 2048


class LocalBackend:
    deterministic = True

    def __init__(self, name: str, count: Callable[[str, int], None], go_on: Callable[[], None]) -> None:
        """`go_on` raises if the job is ending."""
        self.name, self.count, self.go_on = name.partition(":")[2], count, go_on
        self.lock = threading.Lock()

    def check(self) -> None:
        """Load the model now: transformers changes process-wide state while it loads one."""
        self.reader  # noqa: B018

    @cached_property
    def reader(self) -> "Reader":
        try:
            return load(self.name)
        except ValueError as error:
            raise JudgeError(f"cannot use the judge local:{self.name}: {error}") from error

    def warm(self, question: str, answers: Sequence[str]) -> None:
        """There is no server."""

    def request(self, question: str, answers: Sequence[str], items: Sequence[str]) -> Request:
        texts = {"question": question, "answers": answers, "items": items}
        return {"weights": self.reader.identity, "method": METHOD, **texts}

    def send(self, request: Request, answers: int, items: int, purpose: str) -> Verdicts:
        self.count("calls", 1)
        pairs = list(product(request["answers"], request["items"]))
        with self.lock:
            self.go_on()
            said = dict(zip(pairs, self.reader.read(request["question"], pairs), strict=True))
        return [[said[answer, item] > 0.5 for item in request["items"]] for answer in request["answers"]]


def load(name: str) -> "Reader":
    """A ValueError says in one line why the model cannot be used."""
    from safetensors import SafetensorError
    from transformers import AutoConfig
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        architectures = AutoConfig.from_pretrained(name).architectures or []
        classifies = any(kind.endswith("ForSequenceClassification") for kind in architectures)
        return Entailment(name) if classifies else Chat(name)
    except (OSError, ValueError, SafetensorError) as error:
        raise ValueError(str(error).splitlines()[0]) from error


def identity_of(name: str) -> list[Any]:
    """Identify the weights without loading them: a folder by its files, and a Hub model by its revision."""
    if Path(name).is_dir():
        return stamps(Path(name))
    from transformers.utils import cached_file

    return [name, Path(str(cached_file(name, "config.json"))).parent.name]


def batches(lengths: Mapping[int, int], tokens: int) -> Iterator[list[int]]:
    """The keys, longest first, in batches of at most `tokens` with their padding."""
    waiting = sorted(lengths, key=lambda index: -lengths[index])
    while waiting:
        size = max(1, tokens // lengths[waiting[0]])
        yield waiting[:size]
        waiting = waiting[size:]


class Reader:
    """A model and its tokenizer."""

    def __init__(self, name: str, loader: Any, gpu_dtype: str) -> None:
        import torch
        from transformers import AutoTokenizer

        on_gpu = torch.cuda.is_available()
        self.device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu"
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self.model = loader.from_pretrained(name, dtype=gpu_dtype if on_gpu else "float32")
        self.model.to(self.device).eval()
        self.identity = identity_of(name)

    def room(self, question: str) -> int:
        """Tokens left for an answer and an item together."""
        raise NotImplementedError

    def meets(self, question: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """For each (answer, item) that fits the room, the chance that the item is met."""
        raise NotImplementedError

    def read(self, question: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """The same for texts of any length: the least over an item's pieces, each in its best window."""
        room = self.room(question)

        def fitted(answer: str, piece: str) -> list[tuple[str, str]]:
            size = room - self.length(piece)
            return [(window, piece) for window in self.windows(answer, size, overlap=size // 8)]

        cut = [
            [fitted(answer, p) for p in self.windows(item, room // 2, overlap=0)] for answer, item in pairs
        ]
        asked = sorted({pair for pieces in cut for windows in pieces for pair in windows})
        said = dict(zip(asked, self.meets(question, asked), strict=True))
        return [min(max(said[pair] for pair in windows) for windows in pieces) for pieces in cut]

    def length(self, text: str) -> int:
        return len(self._spans(text))

    def windows(self, text: str, size: int, overlap: int) -> list[str]:
        spans = self._spans(text)
        if len(spans) <= size:
            return [text]
        starts = range(0, len(spans) - overlap, size - overlap)
        return [text[spans[start][0] : spans[min(start + size, len(spans)) - 1][1]] for start in starts]

    def _spans(self, text: str) -> list[tuple[int, int]]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return list(self.tokenizer(text, return_offsets_mapping=True, **options)["offset_mapping"])


class Entailment(Reader):
    """An item is met if the answer entails it with a probability over a half. The question is not read."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModelForSequenceClassification

        super().__init__(name, AutoModelForSequenceClassification, "float32")
        labels = {label.lower(): index for index, label in self.model.config.id2label.items()}
        if "entailment" not in labels:
            raise ValueError(f"its labels are {', '.join(labels)}, and none is `entailment`.")
        self.label = labels["entailment"]
        if self.device == "cpu":
            _use_onednn(self.model)

    def room(self, question: str) -> int:
        context = min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings - 2)
        return int(context) - 16  # Separators, and a window's edges, which may tokenise anew.

    def meets(self, question: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
        import torch

        rows = [self.tokenizer(answer, item, split_special_tokens=True) for answer, item in pairs]
        met = [0.0] * len(rows)
        for batch in batches({i: len(row["input_ids"]) for i, row in enumerate(rows)}, BATCH_TOKENS):
            inputs = self.tokenizer.pad([rows[i] for i in batch], return_tensors="pt").to(self.device)
            with torch.inference_mode():
                chances = self.model(**inputs).logits.float().softmax(-1)[:, self.label]
            for i, chance in zip(batch, chances.tolist(), strict=True):
                met[i] = chance
        return met


def _use_onednn(model: Any) -> None:
    """On an AMD EPYC, torch's own float32 products take twice as long. Only the rounding differs."""
    import torch

    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        product = partial(torch.ops.mkldnn._linear_pointwise, attr="none", scalars=[], algorithm="")
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                layer.forward = partial(product, W=layer.weight, B=layer.bias)  # type: ignore[method-assign]


class Chat(Reader):
    """An item is met if Yes is more likely than No as the first token of the reply."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__(name, AutoModelForCausalLM, "auto")
        if not self.tokenizer.chat_template:
            raise ValueError("it is neither an entailment classifier nor a chat model.")
        self.yes, self.no = (
            self.tokenizer.encode(word, add_special_tokens=False)[0] for word in ("Yes", "No")
        )

    def room(self, question: str) -> int:
        context = min(CHAT_CONTEXT, self.model.config.max_position_embeddings)
        room = (context - len(self.prompt(question, "", ""))) * 3 // 4  # Quoting lengthens a text.
        if room < 64:
            raise GradingFailed("the question is too long for the local judge")
        return int(room)

    def prompt(self, question: str, answer: str, item: str) -> list[int]:
        def quoted(text: str) -> str:
            text = json.dumps(text, ensure_ascii=False)
            for token in self.tokenizer.added_tokens_decoder.values():
                if token.special:
                    text = text.replace(token.content, f"\\u{ord(token.content[0]):04x}{token.content[1:]}")
            return text

        content = (
            f"Question: {quoted(question)}\n\nAnswer: {quoted(answer)}\n\nRubric item: {quoted(item)}\n\n"
            "Is the rubric item true of the answer? Reply Yes or No."
        )
        options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
        return list(self.tokenizer.apply_chat_template([{"role": "user", "content": content}], **options))

    def meets(self, question: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
        leads: dict[tuple[str, str], float] = {}
        for answer in dict.fromkeys(answer for answer, _ in pairs):
            own = [pair for pair in pairs if pair[0] == answer]
            leads.update(zip(own, self.leads([self.prompt(question, *pair) for pair in own]), strict=True))
        return [float(leads[pair] > 0) for pair in pairs]

    def leads(self, prompts: Sequence[list[int]]) -> list[float]:
        """logit(Yes) - logit(No) after each prompt. Their common prefix is computed once."""
        import torch

        def read(ids: list[int], cache: Any) -> Any:
            inputs = torch.tensor([ids], device=self.device)
            return self.model(input_ids=inputs, past_key_values=cache, use_cache=True, logits_to_keep=1)

        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = next((i for i, column in enumerate(columns) if len(set(column)) > 1), 0)
        with torch.inference_mode():
            cache = read(prompts[0][:shared], None).past_key_values if shared else None
            logits = [read(prompt[shared:], copy.deepcopy(cache)).logits[0, -1] for prompt in prompts]
        return [float(row[self.yes] - row[self.no]) for row in logits]
