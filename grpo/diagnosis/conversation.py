"""A group's prompt and episodes as messages, for `why` and the report alike."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from grpo.diagnosis.wording import counted
from grpo.run.record import Record

Episode = Mapping[str, Any]

ENDINGS = {
    "done": "Done",
    "turn limit": "Stopped by --max-turns",
    "token limit": "Stopped by the token limit",
    "environment failed": "The environment failed",
}


@dataclass(frozen=True)
class Message:
    speaker: str
    text: str
    sampled: int = 0
    """How many of its tokens the policy sampled: all of a turn's, and none of a reply's."""
    facts: list[str] = field(default_factory=list)
    faulty: bool = False


def prompt(record: Record) -> list[tuple[str, str]]:
    """Each message's role and text. A plain prompt has no role."""
    if isinstance(record["prompt"], str):
        return [("", record["prompt"])]
    return [(message["role"], _content(message)) for message in record["prompt"]]


def _content(message: Mapping[str, Any]) -> str:
    pieces = filter(None, (message.get("content"), message.get("tool_calls")))
    return "\n".join(p if isinstance(p, str) else json.dumps(p, ensure_ascii=False) for p in pieces)


def messages(episode: Episode) -> Iterator[Message]:
    for number, turn in enumerate(episode["turns"], 1):
        is_last = number == len(episode["turns"])
        faults = ["cut off"] if turn["finish"] == "length" else []
        if turn["malformed"]:
            faults.append("malformed call")
        if errors := turn.get("errors"):
            faults.append(counted(errors, "failed call"))
        facts = [counted(turn["tokens"], "token")]
        if turn["calls"]:
            unanswered = " (not run)" if is_last and episode["end"] == "turn limit" else ""
            facts.append(f"calls {' and '.join(turn['calls'])}{unanswered}")
        reward = [] if turn["reward"] is None else [f"reward {turn['reward']:.4g}"]
        yield Message(f"turn {number}", turn["text"], turn["tokens"], facts + faults + reward, bool(faults))
        for reply in turn["replies"]:
            speaker = "tool" if reply["role"] == "tool" else "environment"
            yield Message(speaker, reply["content"], facts=["not read by the model"] if is_last else [])
    if episode.get("failure"):
        yield Message("failure", episode["failure"], faulty=True)


def ending(episode: Episode) -> str:
    return f"{ENDINGS.get(episode['end'], episode['end'])} after {counted(len(episode['turns']), 'turn')}"


def rows(record: Record) -> list[tuple[str, list[Any]]]:
    """For the group's table: a label, and a value for each episode."""
    if not (episodes := record.get("episodes")):
        return []
    turns = [episode["turns"] for episode in episodes]
    ends = [("turns", list(map(len, turns))), ("end", [episode["end"] for episode in episodes])]
    calls = [
        ("tool calls", [sum(len(turn["calls"]) for turn in own) for own in turns]),
        ("malformed calls", [sum(turn["malformed"] for turn in own) for own in turns]),
        ("failed calls", [sum(turn.get("errors", 0) for turn in own) for own in turns]),
    ]
    return ends + calls if record.get("tools") else ends
