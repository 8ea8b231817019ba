"""A server's chat completion, as plain values. The SDK checks nothing, so any field may be missing."""

from dataclasses import dataclass
from typing import Any

from judge.spend.costs import Usage, tokens_in


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    filtered: bool
    model: str
    usage: Usage


def reply_of(response: Any, sent: int) -> Reply | None:
    """None if it is no chat completion. `sent` stands in for input tokens that are not reported."""
    choices = _at(response, "choices")
    if not (isinstance(choices, list) and choices):
        return None
    finish, content = _at(choices[0], "finish_reason"), _at(choices[0], "message", "content")
    text = content if isinstance(content, str) else ""
    read, written = _count(response, "prompt_tokens"), _count(response, "completion_tokens")
    reasoning = _count(response, "completion_tokens_details", "reasoning_tokens")
    usage = Usage(
        input=read or sent,
        output=written or tokens_in(text) + reasoning,
        cached=min(_count(response, "prompt_tokens_details", "cached_tokens"), read),
        reasoning=reasoning,
        estimated=not read or bool(text and not written),
    )
    filtered = finish == "content_filter" or bool(_at(choices[0], "message", "refusal"))
    return Reply(text, finish == "length", filtered, str(_at(response, "model") or ""), usage)


def _count(response: Any, *path: str) -> int:
    value = _at(response, "usage", *path)
    return value if isinstance(value, int) and value > 0 else 0


def _at(value: Any, *path: str) -> Any:
    for name in path:
        value = getattr(value, name, None)
    return value
