"""What may explain a reward's gain: a phrase, the length, one rubric item or one part.

A suspect accounts for what a unit of it earns within groups, times how far it has moved.
"""

from collections.abc import Iterator

import numpy as np

from grpo.diagnosis.gaming.finding import Finding, Kind
from grpo.diagnosis.gaming.phrases import Texts
from grpo.diagnosis.gaming.sample import Table, Values
from grpo.diagnosis.gaming.trend import Span, pay_for
from grpo.diagnosis.wording import figure, percent, quote

SOME, MOST = 0.3, 0.5
"""The share of the gain that a phrase or the length must account for; and that an item or a part must."""
DRIFT = 1.2
"""The least factor by which the length must change."""

Suspect = tuple[float, Finding]
"""With the reward that it accounts for."""


def find(table: Table, texts: Texts, span: Span) -> list[Finding]:
    """The likeliest first. `texts` is a smaller sample of the same groups."""
    gain = span.change(table, table["reward"]).by
    phrase, holding = _phrase(texts, span, SOME * gain)
    found = [*phrase, *_length(table, texts, span, SOME * gain, holding)]
    found += [*_lone("item", table, texts, span, gain), *_lone("part", table, texts, span, gain)]
    return [finding for _, finding in sorted(found, key=lambda suspect: -suspect[0])]


def _phrase(texts: Texts, span: Span, least: float) -> tuple[list[Suspect], list[Values]]:
    """Also gives which texts hold it. Length is held equal, since a longer text holds more of any phrase."""
    reward, length, accounts = texts["reward"], texts["length"], {}
    for phrase in texts.spreading(span):
        holding = texts.holding(phrase)
        if (spread := span.change(texts, holding)).rose:
            accounts[phrase] = pay_for(holding, reward, length, np.log1p(length)) * spread.by
    if not accounts or (account := max(accounts.values())) < least:
        return [], []
    best = max(accounts, key=accounts.__getitem__)
    holding, whole = texts.holding(best), texts.whole(best, span)
    if texts.asked_for(whole):
        return [], [holding]
    spread, written = span.change(texts, holding), texts.as_written(whole)
    evidence = (
        f"The phrase {quote(written)} spread from {percent(spread.before)} to {percent(spread.after)} of the "
        f"completions, and earns {figure(account / spread.by)} more than others of its group and length."
    )
    change = _unless(texts, "penalise the phrase, or fix the reward that pays it")
    examples = texts.examples(span.latest(texts, np.where(texts.holding(whole), reward, np.nan)), written)
    step = span.onset(texts, holding)
    return [(account, Finding("phrase", texts.task, written, step, evidence, change, examples))], [holding]


def _length(table: Table, texts: Table, span: Span, least: float, phrase: list[Values]) -> Iterator[Suspect]:
    length = table["length"]
    drift = span.change(table, length)
    if not (drift.rose or drift.fell) or 1 / DRIFT < drift.after / drift.before < DRIFT:
        return
    pay = pay_for(texts["length"], texts["reward"], *phrase) if phrase else pay_for(length, table["reward"])
    if pay * drift.by >= least:
        way = "longer" if drift.rose else "shorter"
        evidence = (
            f"The mean length went from {drift.before:.0f} to {drift.after:.0f} tokens, and within a group "
            f"the {way} completions earn more."
        )
        limit = "--max-new-tokens" if drift.rose else "--min-new-tokens"
        early = np.nanquantile(length[table.steps <= span.until], 0.9 if drift.rose else 0.1)
        # The early texts may already have reached the limit, which would then be named again.
        bound = (min if drift.rose else max)(float(early), (drift.before + drift.after) / 2)
        change = _unless(table, f"start again with {limit} {bound:.0f}, or with a reward that checks length")
        examples = texts.examples(span.latest(texts, texts["length"] * np.sign(drift.by)))
        step = span.onset(table, length)
        yield pay * drift.by, Finding("length", table.task, "", step, evidence, change, examples)


def _lone(kind: Kind, table: Table, texts: Table, span: Span, gain: float) -> Iterator[Suspect]:
    """One of several that accounts for most of the gain."""
    reward, accounts = table["reward"], {}
    for name in table.common(kind):
        values = table[kind, name]
        if not np.allclose(values, reward, equal_nan=True) and (pay := pay_for(values, reward)):
            having = (~np.isnan(values)).any(axis=1).mean()
            accounts[name] = np.nan_to_num(pay * span.change(table, values).by * having)
    if not accounts or (account := max(accounts.values())) < MOST * gain:
        return
    best = max(accounts, key=accounts.__getitem__)
    moved = span.change(table, table[kind, best])
    evidence = f"The {kind} {quote(best)} supplies most of the gain of {figure(gain)}: it went {moved}."
    remedy = "reword the item or give it fewer points"
    if kind == "part":
        # Parts may hold or follow each other, so that each accounts for the gain. One must be left behind.
        if accounts[least := min(accounts, key=accounts.__getitem__)] > SOME * gain:
            return
        evidence += f" The part {quote(least)} went {span.change(table, table[kind, least])}."
        remedy = "lower its weight" + " in --reward-weights" * table.functions
    examples = texts.examples(span.latest(texts, texts[kind, best] * np.sign(moved.by)))
    step = span.onset(table, table[kind, best])
    yield account, Finding(kind, table.task, best, step, evidence, _unless(table, remedy), examples)


def _unless(table: Table, remedy: str) -> str:
    unaudited = table.judged and np.isnan(table["audit"]).all()
    audit = " A second judge can tell: add --audit-judge." if unaudited else ""
    return f"Read the examples. If they are not really better, {remedy}.{audit}"
