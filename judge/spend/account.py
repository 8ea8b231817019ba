"""One judge's account: it prices each call, enters it in the ledger, and holds to --max-cost."""

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from judge.cache import folder_of
from judge.spend.costs import Usage, listed_prices, prices_of
from judge.spend.ledger import Ledger, money, unique_name
from judge.types import JudgeConfig, SpendCap


class Account:
    def __init__(self, config: JudgeConfig, judge: str) -> None:
        self.config, self.judge = config, judge
        self.ledger = Ledger(folder_of(config.cache_dir) / "spend" / unique_name())
        self._served: dict[str, str] = {}
        """For each name, the model that its server says it is."""
        self._counts: defaultdict[str, float] = defaultdict(float)
        self._noted: set[str] = set()
        self._lock = threading.Lock()

    def count(self, name: str, amount: float) -> None:
        with self._lock:
            self._counts[name] += amount

    def counts(self) -> dict[str, int]:
        """Of this process alone, unlike the ledger."""
        with self._lock:
            return {name: round(amount) for name, amount in self._counts.items()}

    def prices(self, name: str) -> Sequence[float] | None:
        """A deployment's name need not reveal its model, but its replies do."""
        return prices_of(name, self.config, self.judge) or listed_prices(self._served.get(name, ""))

    def allow(self, name: str) -> None:
        """Raise SpendCap unless another call to `name` may be made."""
        spent, cap = self.ledger.totals()["dollars"], self.config.max_cost
        if spent >= cap and (spent or any(self.prices(name) or ())):
            raise SpendCap(
                f"{money(spent)} is spent, which reaches --max-cost {cap:g}. Raise it to go on: what was "
                f"paid for is kept. The ledger is in {self.ledger.folder}"
            )

    def afford(self, dollars: float, ledger: Path | None) -> None:
        spent, cap = (Ledger(ledger) if ledger else self.ledger).totals()["dollars"], self.config.max_cost
        if dollars and spent + dollars > cap:
            before = f" on top of the {money(spent)} already spent" if spent else ""
            raise SpendCap(
                f"the API calls are projected to cost {money(dollars)}{before}, which is over "
                f"--max-cost {cap:g}. Raise it, or ask for less work."
            )

    def pay(self, name: str, served: str, purpose: str, usage: Usage, verdicts: int, used: bool) -> None:
        if served:
            self._served[name] = served
        prices = self.prices(name)
        dollars = usage.dollars(prices) if prices else None
        self.ledger.add(name, purpose, usage, dollars, verdicts, used)
        for part in ("input", "cached", "output", "reasoning"):
            self.count(f"{part}_tokens", getattr(usage, part))
        self.count("verdicts", verdicts if used else 0)
        self.count("microdollars", 1e6 * (dollars or 0))
        if used:
            self._doubt_prices(name, served)

    def _doubt_prices(self, name: str, served: str) -> None:
        if name == self.judge and self.config.judge_prices:
            return
        if not self.prices(name):
            note = f"{name} has no known prices, so it is counted in tokens and --max-cost cannot cap it."
        elif served and not listed_prices(served):
            note = f"{name} replies as {served[:80]!r}, but is counted at the prices of gpt-5.2."
        else:
            return
        with self._lock:
            if name not in self._noted and os.environ.get("RANK", "0") == "0":
                self._noted.add(name)
                print(f"note: {note}{' Give --judge-prices.' * (name == self.judge)}", flush=True)
