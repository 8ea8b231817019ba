"""Grading: the verdicts on a question's answers under a rubric, with the cache in front.

A grading that fails gives None. It is never 0 and never "not met". A provider that is down raises.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

from judge.backends.local import LocalBackend
from judge.backends.pacing import Pacer
from judge.backends.waiting import Waits
from judge.cache import Cache
from judge.calls import Part, keys_for, parts_of
from judge.rubric import Rubric
from judge.spend import projection
from judge.spend.account import Account
from judge.spend.ledger import Ledger
from judge.spend.projection import Projection, Work
from judge.types import AHEAD, Backend, GradingFailed, JudgeConfig, Outage, Refused, Request, Verdicts

if TYPE_CHECKING:
    from judge.backends.api import ApiWriter
    from judge.backends.client import Client

T = TypeVar("T")
R = TypeVar("R")

Purpose = str
"""Such as gold, reward or evaluation. An API judge's verdicts for one are never reused for another."""

FAILURE_WINDOW = 20
MOST_FAILED_CALLS = 8
"""After this many failed calls, a grading by criterion skips the rest: it is unscored anyway."""

_stand_in: ContextVar[tuple["Judge", list[str]] | None] = ContextVar("stand-in", default=None)


class Judge:
    """Safe to call from many threads. Creating it checks the settings and API keys, and sends nothing.

    With `dry`, it needs no key and can only project costs.
    """

    def __init__(self, config: JudgeConfig, *, dry: bool = False, name: str = "") -> None:
        main = config.resolved(dry=dry)
        self.config, self.name, self.dry = config, name or main, dry
        self.cache, self.last_failure = Cache(config.cache_dir), ""
        self.account, self.waits = Account(config, main), Waits()
        self.pacer = Pacer(config, self.waits)
        for name in ("calls", "cache_hits", "gradings", "failures"):
            self.account.count(name, 0)
        self._failed: deque[bool] = deque(maxlen=FAILURE_WINDOW)
        self._lock = threading.Lock()
        self._clients: dict[str, Client] = {}
        self._pools = [ThreadPoolExecutor(2 * config.judge_concurrency) for _ in range(2)]
        """For calls by criterion: one pool for this step, one for later steps. Some threads only wait."""
        self.backend: Backend
        if self.name.startswith("local:"):
            self.backend = LocalBackend(self.name, self.account.count, self.waits.check)
        else:
            from judge.backends.api import ApiBackend  # The SDK is slow to import.

            self.backend = ApiBackend(self._client(self.name))
        self._singly = config.judge_mode == "criterion" and not self.backend.deterministic

    def check(self, ledger: Path | None = None) -> None:
        """Open the cache and the ledger and try the judge, before hours depend on them.

        Processes that name the same `ledger` folder share one --max-cost.
        """
        if ledger:
            self.account.ledger = Ledger(Path(ledger))
        self.waits.begin()
        self._failed.clear()
        self.cache.get("")
        self.backend.check()

    def second(self, name: str) -> "Judge":
        """Another model as a judge. It does not inherit model-specific settings."""
        shared = ("judge_mode", "judge_concurrency", "judge_attempts", "judge_timeout", "max_judge_failures")
        kept = {key: getattr(self.config, key) for key in (*shared, "judge_prices", "max_cost", "cache_dir")}
        return Judge(JudgeConfig(judge=self.name, **kept), dry=self.dry, name=name)

    @contextmanager
    def standing_in(self) -> Iterator[list[str]]:
        """In this block, on this thread, do every other judge's gradings. Yields the questions asked."""
        asked: list[str] = []
        token = _stand_in.set((self, asked))
        try:
            yield asked
        finally:
            _stand_in.reset(token)

    def counters(self, prefix: str = "judge") -> dict[str, int]:
        return {f"{prefix}/{name}": count for name, count in self.account.counts().items()}

    def spend(self) -> str:
        """The whole ledger in one line; nothing where no API model is in use."""
        return str(self.account.ledger) if self._clients else ""

    def project(self, works: Iterable[Work]) -> Projection:
        return projection.project(works, self.name, self.backend, self.account)

    def afford(self, projected: Projection, ledger: Path | None = None) -> None:
        """Raise SpendCap if this work, on top of what the ledger holds, would exceed --max-cost."""
        self.account.afford(projected.total.dollars, ledger)

    def writer(self, name: str) -> "ApiWriter":
        """The API model `name`, under this judge's limits, ledger and cap. Its texts are not cached."""
        from judge.backends.api import ApiWriter

        return ApiWriter(self._client(name))

    def scores(
        self, question: str, answers: Sequence[str], rubric: Rubric, purpose: Purpose, repeats: int = 1
    ) -> list[float] | None:
        """Each answer's score, averaged over `repeats` gradings. None unless all of them succeed."""
        each = range(1 if self.backend.deterministic else repeats)
        graded = _together(lambda repeat: self.verdicts(question, answers, rubric, purpose, repeat), each)
        if None in graded:
            return None
        rounds = [[rubric.score(row) for row in verdicts or ()] for verdicts in graded]
        return [fmean(column) for column in zip(*rounds, strict=True)]

    def scores_under_each(
        self, question: str, answers: Sequence[str], rubrics: Sequence[Rubric], purpose: Purpose
    ) -> list[list[float] | None]:
        return _together(lambda rubric: self.scores(question, answers, rubric, purpose), rubrics)

    def warm(self, question: str, answers: Sequence[str]) -> None:
        """Put the prefix of these answers' `reward` gradings in the provider's cache, so that none waits.

        It changes no score. If it fails or expires, one grading goes first as usual.
        """
        parts = parts_of(question, answers, 1, 0, singly=self._singly, as_gold=False)
        _together(lambda part: self.backend.warm(question, [answers[i] for i in part.answers]), parts)

    def verdicts(
        self, question: str, answers: Sequence[str], rubric: Rubric, purpose: Purpose, repeat: int = 0
    ) -> Verdicts | None:
        other, asked = _stand_in.get() or (self, [])
        if other is not self:
            asked.append(question)
            return other.verdicts(question, answers, rubric, "audit", repeat)
        items = rubric.texts
        met: dict[tuple[int, int], bool] = {}
        failures: list[GradingFailed] = []

        def fill(part: Part) -> bool:
            """Returns whether the cache had it."""
            if len(failures) >= MOST_FAILED_CALLS:
                return False
            try:
                request = part.request(self.backend, question, answers, items)
                rows, cached = self._cached(request, part, purpose, repeat)
            except GradingFailed as failure:
                failures.append(failure)
                return False
            for answer, row in zip(part.answers, rows, strict=True):
                met.update(zip(((answer, item) for item in part.items), row, strict=True))
            return cached

        as_gold = purpose == "gold" or self.backend.deterministic
        parts = parts_of(question, answers, len(items), repeat, singly=self._singly, as_gold=as_gold)
        pool = self._pools[purpose in AHEAD]
        hits = list(pool.map(fill, parts) if len(parts) > 1 else map(fill, parts))
        self.account.count("gradings", 1)
        if failures:
            self.last_failure = str(failures[-1])
            self.account.count("failures", 1)
        if all(hits):
            self.account.count("cache_hits", 1)
        elif not self._among_few_refused(failures):
            self._failed.append(bool(failures))
            self._stop_if_failing()
        return None if failures else [[met[a, i] for i in range(len(items))] for a in range(len(answers))]

    def _cached(self, request: Request, part: Part, purpose: Purpose, repeat: int) -> tuple[Verdicts, bool]:
        key, *others = keys_for(self.backend, request, purpose, repeat)
        with self.cache.turn(key):
            if verdicts := next(filter(None, map(self.cache.get, [key, *others])), None):
                return verdicts, True
            self._stop_if_failing()
            verdicts = self.backend.send(request, len(part.answers), len(part.items), purpose)
            return self.cache.put(key, verdicts), False

    def _client(self, name: str) -> "Client":
        from judge.backends.client import Client

        with self._lock:
            if name not in self._clients:
                self._clients[name] = Client(name, self.account, self.pacer, dry=self.dry)
            return self._clients[name]

    def _among_few_refused(self, failures: Sequence[GradingFailed]) -> bool:
        """A rerun sends only the texts that were refused before. A few of those are not an outage."""
        counts = self.account.counts()
        few = counts["failures"] <= self.config.max_judge_failures * counts["gradings"]
        return few and any(isinstance(failure, Refused) for failure in failures)

    def _stop_if_failing(self) -> None:
        if (failures := self._failed.count(True)) > self.config.max_judge_failures * FAILURE_WINDOW:
            self.waits.stop(
                Outage(
                    f"{failures} of the last {len(self._failed)} gradings by {self.name} failed, which is "
                    f"over --max-judge-failures. The last one: {self.last_failure}."
                )
            )
            self.waits.check()


def _together(function: Callable[[T], R], values: Sequence[T]) -> list[R]:
    if len(values) < 2:
        return list(map(function, values))
    with ThreadPoolExecutor(len(values)) as pool:
        calls = [pool.submit(copy_context().run, function, value) for value in values]  # With `_stand_in`.
        return [call.result() for call in calls]
