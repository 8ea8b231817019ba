"""Where a model's tokenizer, chat template and stop tokens come from."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, GenerationConfig
from transformers.utils import cached_file

from grpo.types import RunError

NEXT_TURN = "\nUser:"
PLAIN = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{{ eos_token if m.role == 'assistant' and eos_token else '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
"""The chat template that a model without one is given."""


def load_tokenizer(sources: list[str], config: Any) -> Any:
    """From the first source that has a vocabulary, with the first chat template and end token that one has.

    sources: an adapter before its base model, or a whole model alone.
    """
    files = ("tokenizer.json", "tokenizer.model", "vocab.json")
    own = next((name for name in sources[:-1] if any(_file(name, file) for file in files)), sources[-1])
    # Where mistral-common is installed, as beside vLLM, the default is a class that has no chat template.
    tokenizer: Any = AutoTokenizer.from_pretrained(own, config=config, mistral_format=False)
    if own != sources[0] and (end := _json(sources[0], "tokenizer_config.json").get("eos_token")):
        tokenizer.eos_token = end["content"] if isinstance(end, dict) else end
    found = ((name == own and tokenizer.chat_template) or _template(name) for name in sources)
    if template := next(filter(None, found), None):
        tokenizer.chat_template = template
    elif _file(own, "tekken.json") and not _file(own, "tokenizer_config.json"):
        raise RunError(f"{own} has its chat format only in tekken.json. Add a chat_template.jinja to a copy.")
    else:
        has_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        tokenizer.chat_template = "{{ bos_token }}" * has_bos + PLAIN
    return tokenizer


def listed_stops(sources: list[str], tokenizer: Any, architecture: Any) -> set[int]:
    """The end tokens that the tokenizer and the configs name."""
    stops = [tokenizer.eos_token_id, getattr(architecture, "eos_token_id", None)]
    for name in sources:
        with suppress(OSError):  # Not every model has a generation config.
            stops.append(GenerationConfig.from_pretrained(name).eos_token_id)
    lists = [stop if isinstance(stop, list) else [stop] for stop in stops if stop is not None]
    return {token for ids in lists for token in ids}


def _template(name: str) -> Any:
    """Some multimodal checkpoints have theirs only in the processor's chat_template.json."""
    if path := _file(name, "chat_template.jinja"):
        return Path(path).read_text(encoding="utf-8")
    files = ("tokenizer_config.json", "chat_template.json", "processor_config.json")
    found = next(filter(None, (_json(name, file).get("chat_template") for file in files)), None)
    return {entry["name"]: entry["template"] for entry in found} if isinstance(found, list) else found


def _json(name: str, file: str) -> Any:
    return json.loads(Path(path).read_bytes()) if (path := _file(name, file)) else {}


def _file(name: str, file: str) -> str | None:
    return cached_file(
        name, file, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
    )
