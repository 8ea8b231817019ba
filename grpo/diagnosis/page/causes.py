"""How many first draws each cause killed, and when."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from grpo.diagnosis.diagnose import CAUSES
from grpo.diagnosis.page.curves import Span, within
from grpo.run.record import Record


class Causes:
    def __init__(self) -> None:
        self.drawn: Counter[int] = Counter()
        self._by_step: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._by_task: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._latest: dict[str, dict[str, Any]] = {}

    def add(self, step: int, first_draws: Sequence[Record]) -> None:
        self.drawn[step] = len(first_draws)
        for record in first_draws:
            if finding := record["cause"]:
                name = finding["cause"]
                self._by_step[name][step] += 1
                self._by_task[name][record["task"]] += 1
                self._latest[name] = {
                    "step": step,
                    "evidence": finding["evidence"],
                    "advice": finding["advice"],
                }

    def ranked(self, spans: Sequence[Span]) -> list[dict[str, Any]]:
        drawn = [sum(within(self.drawn, span)) for span in spans]
        return [
            {
                "name": name,
                "meaning": CAUSES.get(name, name).capitalize(),
                "count": steps.total(),
                "share": steps.total() / self.drawn.total(),
                "tasks": self._by_task[name].most_common(),
                "shares": [
                    sum(within(steps, s)) / n if n else None for s, n in zip(spans, drawn, strict=True)
                ],
                **self._latest[name],
            }
            for name, steps in sorted(self._by_step.items(), key=lambda item: -item[1].total())
        ]
