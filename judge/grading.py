"""Grading: one call for all the answers under one rubric, with the cache in front.

A grading that fails gives None. It is never 0 and never "not met".
"""

import random
import threading
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from statistics import fmean
from typing import Literal
from weakref import WeakValueDictionary

from judge.cache import Cache, key_of
from judge.local import LocalBackend
from judge.rubric import Rubric
from judge.types import Backend, GradingFailed, JudgeConfig, JudgeError, Verdicts

Purpose = Literal["gold", "reward", "evaluation"]

FAILURE_WINDOW = 20


class Judge:
    """Safe to call from many threads. Making one checks its settings and keys, and sends nothing."""

    def __init__(self, config: JudgeConfig) -> None:
        self.config, self.name = config, config.resolved()
        self.last_failure = ""
        self._counts = Counter(dict.fromkeys(("calls", "cache_hits", "gradings", "failures"), 0))
        self._failed: deque[bool] = deque(maxlen=FAILURE_WINDOW)
        self._lock = threading.Lock()
        self._in_flight: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self.backend: Backend
        if self.name.startswith("local:"):
            self.backend = LocalBackend(self.name, self._count)
        else:
            from judge.client import ApiBackend  # The SDK is slow to import.

            self.backend = ApiBackend(self.name, config, self._count)

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.config.cache_dir)

    def check(self) -> None:
        """Open the cache and try the judge, before hours depend on either."""
        self.cache.get("")
        self.backend.check()

    def counters(self) -> dict[str, int]:
        with self._lock:
            return {f"judge/{name}": count for name, count in self._counts.items()}

    def scores(
        self, question: str, answers: Sequence[str], rubric: Rubric, purpose: Purpose, repeats: int = 1
    ) -> list[float] | None:
        """Each answer's score, averaged over `repeats` gradings. None unless all of them succeed."""
        rounds = []
        for repeat in range(1 if self.backend.deterministic else repeats):
            verdicts = self.verdicts(question, answers, rubric, purpose, repeat)
            if verdicts is None:
                return None
            rounds.append([rubric.score(row) for row in verdicts])
        return [fmean(column) for column in zip(*rounds, strict=True)]

    def scores_under_each(
        self, question: str, answers: Sequence[str], rubrics: Sequence[Rubric], purpose: Purpose
    ) -> list[list[float] | None]:
        with ThreadPoolExecutor(max(1, len(rubrics))) as pool:
            return list(pool.map(lambda rubric: self.scores(question, answers, rubric, purpose), rubrics))

    def verdicts(
        self, question: str, answers: Sequence[str], rubric: Rubric, purpose: Purpose, repeat: int = 0
    ) -> Verdicts | None:
        # The order hides which answer is the key or the ideal one. It does not depend on the rubric,
        # so that a group's rubrics meet the same position bias and share a prefix.
        order = random.Random(key_of(question, answers, repeat)).sample(range(len(answers)), len(answers))
        items = [item.text for item in rubric.items]
        request = self.backend.request(question, [answers[i] for i in order], items)
        key = key_of(request) if self.backend.deterministic else key_of(request, purpose, repeat)

        with self._lock:
            turn = self._in_flight.setdefault(key, threading.Semaphore())
        with turn:  # An identical request waits for this one, and then finds it in the cache.
            self._count("gradings", 1)
            shuffled = self.cache.get(key)
            if shuffled is None:
                self._stop_if_failing()
                try:
                    shuffled = self.cache.put(key, self.backend.send(request, len(answers), len(items)))
                except GradingFailed as failure:
                    self.last_failure = str(failure)
                    self._count("failures", 1)
                self._failed.append(shuffled is None)
                self._stop_if_failing()
            else:
                self._count("cache_hits", 1)
        return None if shuffled is None else [shuffled[order.index(i)] for i in range(len(answers))]

    def _stop_if_failing(self) -> None:
        if (failures := self._failed.count(True)) > self.config.max_judge_failures * FAILURE_WINDOW:
            raise JudgeError(
                f"{failures} of the last {len(self._failed)} gradings by {self.name} failed, which is over "
                f"--max-judge-failures. The last one: {self.last_failure}."
            )

    def _count(self, name: str, amount: int) -> None:
        with self._lock:
            self._counts[name] += amount
