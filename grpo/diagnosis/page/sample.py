"""The groups that the page can hold, and the form in which it holds them."""

import heapq
import json
import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from grpo.run.record import Record

HEAD, TAIL = 4500, 1500
"""Characters that a longer text keeps. The end matters: that is where answers and cut-offs are."""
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
    """A heap of (minus the group's lot, its place in the run, its bytes, its JSON)."""


class Sample:
    """Holds groups up to a size in bytes, in one pass.

    Each group draws a lot. When room runs out, the (task, cause) that takes most gives up its highest lot.
    So a rare cause stays whole, and of a common one a uniform sample remains.
    """

    def __init__(self, run: int, room: int) -> None:
        self.run, self.room, self.seen = run, room, 0
        self._kinds: defaultdict[tuple[str, str], _Kind] = defaultdict(_Kind)
        self._lots = random.Random(0)

    def add(self, record: Record) -> None:
        kind, lot = self._kinds[record["task"], kind_of(record)], self._lots.random()
        kind.recorded += 1
        self.seen += 1
        if lot >= kind.cutoff:
            return
        text = embedded({"run": self.run} | shown(record))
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

    def groups(self) -> list[str]:
        kept = sorted((place, text) for kind in self._kinds.values() for _, place, _, text in kind.kept)
        return [text for _, text in kept]

    def counts(self) -> list[dict[str, Any]]:
        return [
            {"task": task, "kind": name, "recorded": kind.recorded, "shown": len(kind.kept)}
            for (task, name), kind in sorted(self._kinds.items())
        ]


def shown(record: Record) -> dict[str, Any]:
    """A group as the page shows it. `rows` is its table: a label, and a value for each completion."""
    prompt, advantages = record["prompt"], record.get("advantages", {})
    messages = [{"role": "", "content": prompt}] if isinstance(prompt, str) else prompt
    rows = [
        ("tokens", record["tokens"]),
        ("finish", record.get("finish_reasons")),
        *_rows("part", record.get("parts", [])),
        *((f"reward: {stage['name']}", stage["values"]) for stage in record.get("stages", [])),
        ("advantage", advantages.get("values")),
        *_rows("per token", record["passes"]),
    ]
    state = record.get("normaliser") or {}
    return {
        **{name: record.get(name) for name in ("step", "slot", "attempt", "id", "task", "stratum", "fate")},
        "kind": kind_of(record),
        "cause": record.get("cause"),
        "stage": record["stages"][-1]["name"] if advantages else None,
        "mean": _cell(advantages.get("mean")),
        "std": _cell(advantages.get("std")),
        "normaliser": ", ".join(f"{name} {_brief(value)}" for name, value in state.items()),
        "prompt": [(message["role"], _passage(message["content"])) for message in messages],
        "texts": [_passage(text) for text in record["texts"]],
        "rows": [(name, [_cell(value) for value in values]) for name, values in rows if values],
    }


def _rows(prefix: str, columns: Sequence[Mapping[str, Any] | None]) -> list[tuple[str, list[Any]]]:
    names = dict.fromkeys(name for column in columns for name in column or {})
    return [(f"{prefix}: {name}", [(column or {}).get(name) for column in columns]) for name in names]


def _passage(text: str) -> str | dict[str, Any]:
    omitted = len(text) - HEAD - TAIL
    return {"head": text[:HEAD], "omitted": omitted, "tail": text[-TAIL:]} if omitted > 0 else text


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = _brief(value)
    return text if len(text) <= CELL else f"{text[:CELL]} [shortened from {len(text):,} characters]"


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
