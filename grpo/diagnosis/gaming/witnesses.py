"""Measures that the policy cannot win by fooling its reward: an audit judge, accuracy and the dev score.

One that falls while the reward rises is an alarm. One that only stands still may be blind to an honest gain,
such as a format. That is an alarm only if a recipe pays, and the gain goes with a phrase or with length
that no single rubric item asks for.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from grpo.diagnosis.gaming.finding import Finding, Kind
from grpo.diagnosis.gaming.sample import Record, Table, Values
from grpo.diagnosis.gaming.trend import LEAST_GROUPS, Change, Span, error_of, spans
from grpo.run.dev_record import ALIKE

UNSHARED = 0.5
"""The share of the reward's gain that a witness must fail to see. A stricter judge sees less of any gain."""
FULL = 0.9
"""A score from which there is little left to gain."""
MOST_EVALUATIONS = 64

Suspects = Sequence[Finding]


def audit(table: Table, auditor: str) -> tuple[Finding | None, bool]:
    """From the audited groups alone. Also gives whether the second judge sees the gain too."""
    gaps = table["reward"] - table["audit"]
    paid, second, agrees = table["audit"] + gaps, table["reward"] - gaps, False
    for span in spans(table.steps):
        gain, gap, seen = (span.change(table, values) for values in (paid, gaps, second))
        if gap.rose and gain.by > 0 and gap.by > UNSHARED * gain.by:
            evidence = (
                f"On the audited groups the reward went {gain}, but under {auditor} it went {seen}: "
                f"the gap widened {gap}."
            )
            step = span.onset(table, gaps)
            change = (
                f"Fix the rubric, or start again with --judge {auditor} and another --audit-judge. "
                f"Do not trust checkpoints after step {step}."
            )
            examples = table.examples(span.latest(table, gaps))
            return Finding("audit", table.task, auditor, step, evidence, change, examples, alarm=True), False
        agrees |= seen.rose
    return None, agrees


def key(table: Table, span: Span, suspects: Suspects, *, excused: bool) -> tuple[Finding | None, bool]:
    """Also gives whether the accuracy rises with the reward."""
    accuracy = span.change(table, table["key"])
    # Learning the form that was asked for is a gain that the answer key does not show.
    gain = span.change(table, np.where(table["valid"] == 0, np.nan, table["reward"]))
    finding = _behind("key", table, span, gain, accuracy, suspects, excused) if gain.rose else None
    return finding, accuracy.rose and accuracy.by > (1 - UNSHARED) * span.change(table, table["reward"]).by


class Dev:
    """Each dev prompt's score at the evaluations that compare with the latest."""

    def __init__(self) -> None:
        self.way: list[Any] = []
        self.greedy, self.tasks = False, np.array([])
        self.scores: dict[int, Values] = {}

    def add(self, row: Mapping[str, Any], records: Sequence[Record]) -> None:
        if (way := [row.get(name) for name in ALIKE]) != self.way:
            self.way, self.scores = way, {}
        if len(self.scores) >= MOST_EVALUATIONS:
            self.scores = dict(list(self.scores.items())[::2])
        self.greedy, self.tasks = not row.get("dev/temperature"), np.array([r["task"] for r in records])
        self.scores[row["step"]] = np.array([record.get("reward") for record in records], float)

    def against(self, table: Table, span: Span, suspects: Suspects, *, excused: bool) -> Finding | None:
        early = [step for step in self.scores if step <= span.until]
        if not early or max(self.scores) < span.late:
            return None
        before = self.scores[min(early, key=lambda step: abs(step - span.first))]
        after = self.scores[max(self.scores)]
        own = self.tasks == table.task
        known = ~np.isnan(after - before) & (own if own.any() else True)
        if known.sum() < LEAST_GROUPS:
            return None
        before, after = before[known], after[known]
        score = Change(float(before.mean()), float(after.mean()), error_of(after - before))
        gain = span.change(table, table["reward"])
        # Sampling comes closer to the greedy answer as training goes on, which a greedy score cannot show.
        if self.greedy and gain.after - score.before < gain.by / 2 and not score.fell:
            return None
        # The user's functions score the dev prompts too, so a gap is overfitting, not gaming.
        return None if table.functions else _behind("dev", table, span, gain, score, suspects, excused)


def _behind(
    kind: Kind, table: Table, span: Span, gain: Change, seen: Change, suspects: Suspects, excused: bool
) -> Finding | None:
    """`excused`: another witness sees the gain."""
    still = not seen.rose and seen.by + 2 * seen.error < (1 - UNSHARED) * gain.by and seen.after < FULL
    if not (seen.fell or still):
        return None
    kinds = {suspect.kind for suspect in suspects}
    trick = bool(kinds & {"phrase", "length"}) and "item" not in kinds
    alarm = seen.fell or (trick and not table.functions and not excused)
    measure = "the answer-key accuracy" if kind == "key" else "the dev score"
    evidence = f"The reward rose {gain}, while {measure} went {seen}."
    change = suspects[0].change if suspects else f"Read the completions with why --step {table.steps[-1]}."
    step = span.onset(table, table["reward"])
    return Finding(kind, table.task, "", step, evidence, change, alarm=alarm)
