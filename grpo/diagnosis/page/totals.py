"""What a run spent, in money and in time, summed from its metrics."""

from collections import defaultdict
from typing import Any

from grpo.diagnosis.page.curves import Rows, is_number

PHASES = {
    "sync_seconds": "Syncing the sampler",
    "draw_seconds": "Drawing prompts",
    "sample_seconds": "Sampling",
    "score_seconds": "Waiting for scores",
    "wait_seconds": "Waiting for other ranks",
    "reference_seconds": "Reference pass",
    "update_seconds": "Loss and update",
}
_CALLS = {
    "gradings": "Gradings",
    "cache_hits": "Found in the cache",
    "failures": "Left unscored",
    "calls": "Calls",
}
_TOKENS = {"input_tokens": "Tokens in", "cached_tokens": "Of them cached", "output_tokens": "Tokens out"}


def with_spend(steps: Rows, evaluations: Rows) -> list[dict[str, Any]]:
    """The steps' rows, with the `dollars` spent so far.

    A step also counts the judge's work for the evaluation after it, and step 1 that for the one before it.
    """
    rows = [dict(row) for row in steps]
    by_step, paid = {row["step"]: row for row in rows}, 0
    for evaluation in evaluations:
        row = by_step.get(max(1, evaluation["step"]), {})
        for key, value in evaluation.items():
            if key.startswith("dev/judge/") and is_number(value):
                name = key.removeprefix("dev/")
                row[name] = (row.get(name) or 0) + value
    for row in (row for row in rows if "judge/microdollars" in row):
        paid += row["judge/microdollars"] or 0
        row["dollars"] = paid / 1e6
    return rows


def total(rows: Rows, name: str) -> float:
    return sum(row[name] for row in rows if is_number(row.get(name)))


def spend(rows: Rows) -> dict[str, Any]:
    def judge(name: str) -> float:
        return total(rows, f"judge/{name}")

    if not (judge("gradings") or judge("calls")):
        return {"figures": [], "note": "No judge was asked in the recorded steps."}
    dollars, tokens = judge("microdollars") / 1e6, judge("input_tokens") + judge("output_tokens")
    counts = _CALLS | _TOKENS if tokens else _CALLS
    known = {name for row in rows for name in row}
    figures = [(label, f"{judge(name):,.0f}") for name, label in counts.items() if f"judge/{name}" in known]
    if dollars:
        figures.insert(0, ("Cost", f"${dollars:,.2f}" if dollars >= 0.1 else f"${dollars:.4f}"))
    if not tokens:
        return {"figures": figures, "note": "No paid call in the recorded steps."}
    priced = "at the run's prices" if dollars else "with no cost: the judge has no prices, or is free"
    ledger = "The ledger in `spend/` also holds what stopped or repeated steps paid."
    return {"figures": figures, "note": f"These totals cover the recorded steps, {priced}. {ledger}"}


def time(rows: Rows) -> list[tuple[str, float]]:
    """The steps' seconds, in parts that add up to them."""
    parts: defaultdict[str, float] = defaultdict(float)
    for row in rows:
        own = {label: row[name] for name, label in PHASES.items() if is_number(row.get(name))}
        own["The rest" if own else "Training"] = max(0.0, total([row], "seconds") - sum(own.values()))
        for label, seconds in own.items():
            parts[label] += seconds
    return [(label, seconds) for label, seconds in parts.items() if seconds]
