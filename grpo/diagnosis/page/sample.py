"""The groups that the page can hold, and the form in which it holds them."""

import heapq
import json
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from grpo.diagnosis import conversation
from grpo.diagnosis.figures import unrecorded, without_pass
from grpo.diagnosis.page import tokens
from grpo.diagnosis.sums import Weights, by_name, sum_of
from grpo.run import token_record
from grpo.run.history import History
from grpo.run.record import Record

HEAD, TAIL = 4500, 1500
"""Characters that a longer text keeps. The end matters: that is where answers and cut-offs are."""
SHORTEST = 600
"""An episode's messages share twice that room, but each keeps at least this many characters."""
CELL = 300


def embedded(value: Any) -> str:
    """JSON in which no text can end the script element around it, and which can be saved as UTF-8."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="backslashreplace").decode()


def kind_of(record: Record) -> str:
    if "advantages" not in record:
        return "demonstration"
    if record["cause"]:
        return str(record["cause"]["cause"])
    return "live, near the threshold" if record["near"] else "live"


@dataclass
class _Kind:
    recorded: int = 0
    size: int = 0
    cutoff: float = 1.0
    kept: list[tuple[float, int, int, str]] = field(default_factory=list)
    """A heap of (minus the group's random number, its place in the run, its bytes, its JSON)."""


class Sample:
    """Holds groups up to a size in bytes, in one pass.

    Each group draws a random number. When room runs out, the largest (task, cause) drops its highest one.
    So a rare cause keeps all its groups, and a common one a uniform sample. Where the run recorded its
    tokens, a third of the room is for their figures.
    """

    def __init__(self, history: History, run: int, room: int) -> None:
        """`run` is the run's place among those of the page."""
        self._history, self._with_tokens = history, token_record.steps(history.run)
        self._token_room = room // 3 if self._with_tokens else 0
        self.run, self.room, self.seen = run, room - self._token_room, 0
        self._weights = Weights.of(history.description["settings"], history.hints)
        self._kinds: defaultdict[tuple[str, str], _Kind] = defaultdict(_Kind)
        self._lots = random.Random(0)

    def add(self, record: Record) -> None:
        kind, lot = self._kinds[record["task"], kind_of(record)], self._lots.random()
        kind.recorded += 1
        self.seen += 1
        if lot >= kind.cutoff:
            return
        text = embedded({"run": self.run} | shown(record, self._weights) | self._lacking(record))
        size = len(text.encode()) + 1
        heapq.heappush(kind.kept, (-lot, self.seen, size, text))
        kind.size += size
        self.room -= size
        while self.room < 0:
            largest = max(self._kinds.values(), key=lambda one: (len(one.kept) > 1, one.size))
            minus_lot, _, size, _ = heapq.heappop(largest.kept)
            largest.cutoff = -minus_lot
            largest.size -= size
            self.room += size

    def _lacking(self, record: Record) -> dict[str, Any]:
        """Why the group, or some of its completions, has no figures for each token."""
        if record["step"] not in self._with_tokens:
            return {"unrecorded": unrecorded(self._history, record["step"], self._with_tokens)}
        reasons = [without_pass(record, i, self._history.config) for i in range(len(record["texts"]))]
        return {"skipped": reasons} if any(reasons) else {}

    def groups(self) -> list[dict[str, Any]]:
        kept = sorted((place, text) for kind in self._kinds.values() for _, place, _, text in kind.kept)
        groups, room = [json.loads(text) for _, text in kept], self._token_room
        for group in tokens.in_turn(groups):
            figures = tokens.figures(self._history, group)
            if (room := room - len(embedded(figures).encode())) < 0:
                break
            group |= figures
        return groups

    def counts(self) -> list[dict[str, Any]]:
        return [
            {"task": task, "kind": name, "recorded": kind.recorded, "shown": len(kind.kept)}
            for (task, name), kind in sorted(self._kinds.items())
        ]


def shown(record: Record, weights: Weights) -> dict[str, Any]:
    """A group as the page shows it."""
    advantages, state = record.get("advantages", {}), record.get("normaliser") or {}
    return {
        **{name: record.get(name) for name in ("step", "slot", "attempt", "id", "task", "stratum", "fate")},
        "kind": kind_of(record),
        "cause": record.get("cause"),
        "stage": record["stages"][-1]["name"] if advantages else None,
        "mean": _cell(advantages.get("mean")),
        "std": _cell(advantages.get("std")),
        "normaliser": ", ".join(f"{name} {_brief(value)}" for name, value in state.items()),
        "prompt": [(role, _passage(text)) for role, text in conversation.prompt(record)],
        **(
            {"tools": record.get("tools", []), "episodes": list(map(_episode, record["episodes"]))}
            if "episodes" in record
            else {"texts": list(map(_passage, record["texts"]))}
        ),
        "rows": {
            block: cells
            for block, rows in _table(record, weights).items()
            if (cells := [(name, list(map(_cell, values))) for name, values in rows if values])
        },
    }


def _table(record: Record, weights: Weights) -> dict[str, Iterable[tuple[str, Any]]]:
    """By block, the rows: a label, and a value for each completion."""
    total = sum_of(record, weights)
    stages = [(f"reward: {stage['name']}", stage["values"]) for stage in record.get("stages", [])]
    length = [("tokens", record["tokens"]), ("finish", record.get("finish_reasons"))]
    return {
        "length": [*length, *conversation.rows(record)],
        "parts": total.paid.items(),
        "terms": total.terms.items(),
        "stages": [*stages, ("advantage", record.get("advantages", {}).get("values"))],
        "passes": by_name(record["passes"]).items(),
        "logged": total.logged.items(),
    }


def _episode(episode: Mapping[str, Any]) -> dict[str, Any]:
    messages = list(conversation.messages(episode))
    room = max(SHORTEST, 2 * (HEAD + TAIL) // max(2, len(messages)))
    kept = [asdict(message) | {"text": _passage(message.text, room)} for message in messages]
    return {"end": episode["end"], "ending": conversation.ending(episode), "messages": kept}


def _passage(text: str, room: int = HEAD + TAIL) -> str | dict[str, Any]:
    omitted, head = len(text) - room, room * HEAD // (HEAD + TAIL)
    return {"head": text[:head], "omitted": omitted, "tail": text[head - room :]} if omitted > 0 else text


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = _brief(value)
    return text if len(text) <= CELL else f"{text[:CELL]} [shortened from {len(text):,} characters]"


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
