"""The sums of a projection, and how they are shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from judge.backends.pacing import ranks, spacing
from judge.spend.costs import Usage
from judge.spend.ledger import money
from judge.types import JudgeConfig

SECONDS_A_CALL = 1.0
OUTPUT_TOKENS_A_SECOND = 50
"""Both are guesses at a hosted model's speed."""


@dataclass
class Tally:
    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0.0
    """Of the models that have prices."""
    dollars_uncached: float = 0.0
    """The same, if the provider caches no prefix."""
    reserved_tokens: int = 0
    """What counts against --judge-tpm."""
    local_calls: int = 0
    """They are among `calls`, and have no tokens, dollars or hours."""

    def add(self, calls: int, each: Usage, limit: int, prices: Sequence[float] | None) -> None:
        self.calls += calls
        self.input_tokens += calls * each.input
        self.cached_tokens += calls * each.cached
        self.output_tokens += calls * each.output
        self.reserved_tokens += calls * (each.input + (limit or each.output))
        if prices:
            self.dollars += calls * each.dollars(prices)
            self.dollars_uncached += calls * Usage(each.input, each.output).dollars(prices)

    def hours(self, config: JudgeConfig) -> float:
        calls = self.calls - self.local_calls
        busy = calls * SECONDS_A_CALL + self.output_tokens / OUTPUT_TOKENS_A_SECOND
        paced = spacing(config, calls, self.reserved_tokens)
        return max(busy / (config.judge_concurrency * ranks()), paced) / 3600


@dataclass(frozen=True)
class Projection:
    config: JudgeConfig
    purposes: Mapping[str, Tally]
    unpriced: Mapping[str, set[str]]
    """For each purpose, its models without prices."""

    def __add__(self, other: "Projection") -> "Projection":
        """Merge two projections whose purposes do not overlap."""
        return Projection(
            self.config, {**self.purposes, **other.purposes}, {**self.unpriced, **other.unpriced}
        )

    @property
    def total(self) -> Tally:
        return Tally(**{name: sum(vars(t)[name] for t in self.purposes.values()) for name in vars(Tally())})

    def summary(self) -> dict[str, Any]:
        """Plain values. Dollars leave out the models without prices, and are None if no model has any."""
        unpriced = set[str]().union(*self.unpriced.values())
        summary = self._figures(self.total, unpriced)
        if self.total.cached_tokens and self.total.dollars:
            summary["dollars_without_prefix_cache"] = round(self.total.dollars_uncached, 4)
        if unpriced:
            summary["without_prices"] = sorted(unpriced)
        each = {name: self._figures(t, self.unpriced.get(name, set())) for name, t in self.purposes.items()}
        return summary | {"by_purpose": each}

    def _figures(self, tally: Tally, unpriced: set[str]) -> dict[str, Any]:
        counts = {
            name: vars(tally)[name] for name in ("calls", "input_tokens", "cached_tokens", "output_tokens")
        }
        dollars = None if unpriced and not tally.dollars else round(tally.dollars, 4)
        return counts | {"dollars": dollars, "hours": round(tally.hours(self.config), 3)}

    def __str__(self) -> str:
        total, summary = self.total, self.summary()
        if total.calls == total.local_calls:
            return f"Projected: {total.calls:,} calls, none of them paid."
        parts = [f"{total.calls - total.local_calls:,} calls"]
        parts.append(
            f"{total.input_tokens:,} tokens in ({total.cached_tokens / total.input_tokens:.0%} cached)"
        )
        parts += [f"{total.output_tokens:,} out", f"{total.hours(self.config):.1f} hours"]
        if summary["dollars"] is not None:
            parts.append(f"{money(total.dollars)} of --max-cost {self.config.max_cost:g}")
        if "without_prices" in summary:
            parts.append(f"no prices for {' or '.join(summary['without_prices'])}")
        return f"Projected: {', '.join(parts)}."
