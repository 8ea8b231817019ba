"""A server's chat completion, as plain values. Any field may be missing."""

import re
from dataclasses import dataclass
from typing import Any

from judge.spend.costs import Chat, Usage, chat_tokens, tokens_in

_PIECE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|[^\W\d_]+|\d{1,3}|[^\w\s]+(?=\s)")
"""What tokenizers split a text into before they split it further."""


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    filtered: bool
    model: str
    usage: Usage


def error_in(body: Any) -> Any:
    """The error that a 200 holds, as OpenRouter's may, in place of a completion or within one."""
    return _at(body, "error") or _at(body, "choices", 0, "error")


def reply_of(body: Any, chat: Chat) -> Reply | None:
    """None if it is no chat completion. `chat` stands in for input tokens that are not reported."""
    if not (choice := _at(body, "choices", 0)) and not _count(body, "prompt_tokens"):
        return None
    finish, content = _at(choice, "finish_reason"), _at(choice, "message", "content")
    text = content if isinstance(content, str) else ""
    read, written = _count(body, "prompt_tokens"), _count(body, "completion_tokens")
    # Gemini counts its thinking only in the total.
    unlisted = max(0, _count(body, "total_tokens") - read - written) if read else 0
    reasoning = max(unlisted, _count(body, "completion_tokens_details", "reasoning_tokens"))
    cached = _count(body, "prompt_tokens_details", "cached_tokens") or _count(body, "prompt_cache_hit_tokens")
    cached = min(cached, read)
    usage = Usage(
        input=read or chat_tokens(chat),
        output=written + unlisted or tokens_in(text) + reasoning,
        cached=cached,
        reasoning=reasoning,
        estimated=not read or bool(text and not written + unlisted),
        cache_writes=min(_count(body, "prompt_tokens_details", "cache_write_tokens"), read - cached),
        tier=str(_at(body, "service_tier") or "default")[:20],
    )
    filtered = finish == "content_filter" or bool(_at(choice, "message", "refusal"))
    return Reply(text, finish == "length", filtered, str(_at(body, "model") or "")[:200], usage)


def input_was_cut(usage: Usage, chat: Chat) -> bool:
    """Whether the server read fewer tokens than any tokenizer makes of the chat.

    The bound is low on purpose: our estimate is far too high for a text such as "!!!!".
    """
    fewest = sum(len(_PIECE.findall(message["content"])) for message in chat)
    if usage.estimated or usage.input >= fewest:
        return False
    return usage.input % 1024 == 0 or usage.input < min(0.75 * fewest, fewest - 256)  # A context's size.


def _count(body: Any, *path: str) -> int:
    value = _at(body, "usage", *path)
    return value if isinstance(value, int) and value > 0 else 0


def _at(value: Any, *path: str | int) -> Any:
    try:
        for name in path:
            value = value[name]
    except (LookupError, TypeError):
        return None
    return value
