"""What a replay changes: which groups come alive, which die, and whether any advantage moves."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from grpo.diagnosis.hints import Hints
from grpo.diagnosis.replay import Replay
from grpo.diagnosis.survey import Survey
from grpo.diagnosis.wording import counted, percent, spelled
from grpo.run.record import Record
from grpo.runtime.output import Cell, Table
from grpo.types import flag

MOST_PLACES = 6


class Comparison:
    def __init__(self, hints: Hints) -> None:
        self.before, self.after = Survey(hints), Survey(hints)
        self.turned: dict[str, list[dict[str, Any]]] = {"come alive": [], "die": []}
        """First draws, each with the cause that it had while it was dead."""
        self.draws = self.moved = 0
        self.largest_move = 0.0

    def add(self, step: int, recorded: Sequence[Record], replayed: Sequence[Record]) -> None:
        self.before.add(step, recorded)
        self.after.add(step, replayed)
        for old, new in zip(recorded, replayed, strict=True):
            pairs = zip(old["advantages"]["values"], new["advantages"]["values"], strict=True)
            move = max(abs(one - other) for one, other in pairs)
            self.draws, self.moved = self.draws + 1, self.moved + (move > 0)
            self.largest_move = max(self.largest_move, move)
            if old["attempt"] == 0 and bool(old["cause"]) != bool(new["cause"]):
                place = {name: old[name] for name in ("step", "slot", "id", "task")}
                cause = (old["cause"] or new["cause"])["cause"]
                self.turned["come alive" if old["cause"] else "die"].append(place | {"cause": cause})


def verdict(comparison: Comparison) -> list[tuple[str, str]]:
    before, after = comparison.before, comparison.after
    dead, (revived, killed) = before.health.causes.total(), map(len, comparison.turned.values())
    live = before.health.groups - dead
    text = f"{revived:,} of {counted(dead, 'dead group')} would come alive, and {killed:,} of "
    rows = [("Replay", f"{text}{counted(live, 'live one')} would die.")]
    changes = before.changes()
    for task in sorted(before.tallies):
        since = changes.get(task, 0)
        (groups, old), (_, new) = before.between([task], since), after.between([task], since)
        text = f"{task}: {percent(old.total() / groups)} -> {percent(new.total() / groups)} dead"
        rows.append(("", text + (f" since step {since}." if since else ".")))
    if comparison.moved:
        moves = f"{comparison.moved:,} of {counted(comparison.draws, 'draw')}"
        rows.append(("", f"Advantages change in {moves}, by at most {comparison.largest_move:.2g}."))
    else:
        rows.append(("", "Every advantage is exactly the recorded one."))
    return rows


def settings(replay: Replay) -> Table:
    lines = [f"{flag(n)} {spelled(new)} (was {spelled(old)})" for n, (old, new) in replay.changed.items()]
    if replay.edited:
        lines.append(f"--advantage {replay.config.advantage} as it is today (its file was edited)")
    lines = lines or ["No setting that can be replayed differs from the run's."]
    if left := [f"{flag(name)} {spelled(value)}" for name, value in replay.not_replayed.items()]:
        lines.append(f"NOT replayed, as only a new run can show what they do: {', '.join(left)}.")
    return Table("Settings", [""], [], lines)


def cause_table(comparison: Comparison) -> Table:
    old, new = comparison.before.health.causes, comparison.after.health.causes
    revived, killed = (Counter(group["cause"] for group in groups) for groups in comparison.turned.values())
    rows: list[list[Cell]] = [
        [cause, old[cause], revived[cause], killed[cause], new[cause]]
        for cause, _ in (old + new).most_common()
    ]
    notes = []
    for turn, groups in comparison.turned.items():
        places = ", ".join(f"{group['step']}/{group['slot']}" for group in groups[-MOST_PLACES:])
        if (more := len(groups) - MOST_PLACES) > 0:
            places += f" and {more:,} earlier ones, which --output FILE.json lists"
        notes += [f"Would {turn}, as step/slot: {places}."] * bool(groups)
    header = ["cause", "recorded", "come alive", "newly dead", "replayed"]
    return Table("Dead groups", header, rows, notes or ["None, before or after."] * (not rows))
