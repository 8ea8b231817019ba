"""Gold scores in bulk. It keeps no state: an interrupted command resumes from the caches."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from data.gold import Gold
from data.types import Example
from judge.backends.waiting import GRACE

FORMAT = 1
LINE_EVERY = 30.0
"""Seconds between progress lines when the output is not a terminal. A line is also printed every 10%."""

Scored = tuple[Example, list[float]]
Task = Callable[[], Scored | None]


@dataclass
class Precompute:
    gold: Gold
    console: Console
    scored: dict[int, Scored] = field(default_factory=dict)
    """By task index."""

    def run(self, tasks: Sequence[Task]) -> None:
        """After an error no new task starts. Running tasks are waited for, though only briefly on Ctrl-C."""
        pool = ThreadPoolExecutor(self.gold.judge.config.judge_concurrency)
        futures: list[Future[None]] = []
        patience = None
        try:
            futures.extend(pool.submit(self._do, place, task) for place, task in enumerate(tasks))
            with self._progress(len(tasks)) as show:
                for done, future in enumerate(as_completed(futures), 1):
                    future.result()
                    show(done)
        except KeyboardInterrupt:
            patience = 2 * GRACE  # By then the judge has abandoned its calls and put them in the ledger.
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            wait([future for future in futures if not future.cancelled()], patience)

    def questions(self) -> list[Scored]:
        """The scored questions, without repeats."""
        in_order = (self.scored[place] for place in sorted(self.scored.copy()))
        return list({(e.dataset, e.question, e.answers): (e, scores) for e, scores in in_order}.values())

    def summary(self) -> list[str]:
        gold, questions = self.gold, self.questions()
        graded = [scores for example, scores in questions if example.gold is None]
        lines = [f"Scored {len(graded)} of {len(graded) + len(gold.unscored)} questions."]
        if keyed := len(questions) - len(graded):
            lines.append(f"Others with a key, which need no judge: {keyed}.")
        if constant := sum(max(scores) - min(scores) < 1e-9 for scores in graded):
            lines.append(f"With the same gold for every answer, and so of no use for ranking: {constant}.")
        if cut_off := sum(gold.cut_off.copy().values()):
            lines.append(f"Written answers cut off at --answer-tokens {gold.answer_tokens}: {cut_off}.")
        lines += [f"unscored: {name}: {why}." for name, why in sorted(gold.unscored.copy().items())]
        return [*lines, *filter(None, [gold.judge.spend()])]

    def records(self) -> str:
        """JSON Lines: a row for each scored question, then one for each that stayed unscored."""
        rows: list[dict[str, object]] = [
            {"id": e.name, "split": e.split, "question": e.question, "answers": e.answers, "gold": scores}
            for e, scores in self.questions()
        ]
        rows += [
            {"id": name, "gold": None, "failure": why} for name, why in sorted(self.gold.unscored.items())
        ]
        about = {"format": FORMAT, "judge": self.gold.judge.name}
        return "".join(json.dumps(about | row) + "\n" for row in rows)

    def _do(self, place: int, task: Task) -> None:
        if found := task():
            self.scored[place] = found

    @contextmanager
    def _progress(self, total: int) -> Iterator[Callable[[int], None]]:
        if self.console.is_terminal:
            columns = *Progress.get_default_columns(), MofNCompleteColumn()
            with Progress(*columns, console=self.console, transient=True) as bar:
                task = bar.add_task("Gold scores", total=total)
                yield lambda done: bar.update(task, completed=done)
            return
        start = shown = time.monotonic()

        def show(done: int) -> None:
            nonlocal shown
            now = time.monotonic()
            if now - shown > LINE_EVERY or 10 * done // total > 10 * (done - 1) // total:
                shown, left = now, timedelta(seconds=round((now - start) * (total - done) / done))
                self.console.print(f"{done}/{total} done, {len(self.gold.unscored)} unscored, {left} left")

        yield show
