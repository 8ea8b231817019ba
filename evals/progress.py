"""Grade many questions at once, under a progress bar."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.progress import track

from grpo.runtime.display import console, say
from judge.grading import Judge

T = TypeVar("T")
R = TypeVar("R")


def each(what: str, function: Callable[[T], R], items: Sequence[T], judge: Judge) -> list[R]:
    say(f"Grading {len(items)} questions: {what}")
    with ThreadPoolExecutor(judge.config.judge_concurrency) as pool:
        results: Iterable[R] = pool.map(function, items)
        if console.is_terminal:
            results = track(results, "", total=len(items), console=console, transient=True)
        return list(results)
