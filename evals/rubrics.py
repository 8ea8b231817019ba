"""Evaluate a rubric writer: each row's rubrics grade the same answers, and meet the same gold scores."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TypeVar

from rich.progress import track

from data.gold import FEWEST_ANSWERS, gold_scores, rankable
from data.types import Example
from evals import baselines
from grpo.display import console, say
from grpo.types import Fits
from judge.grading import Judge
from judge.rubric import Rubric
from rewards.alignment import constant
from rewards.writer import valid_rubric, writer_prompt

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Graded:
    """One row's result on one question."""

    rubric: str | None
    """None for the length control, which has no rubric."""
    valid: bool
    scores: list[float] | None
    """None if the rubric is invalid or its grading failed."""
    cut_off: bool = False

    @property
    def unscored(self) -> bool:
        return self.valid and self.scores is None


@dataclass
class Question:
    example: Example
    gold: list[float]
    rows: dict[str, Graded] = field(default_factory=dict)


class Evaluation:
    """The questions, with their gold scores, to which rows are added one by one."""

    def __init__(self, pools: dict[str, list[Example]], judge: Judge, seed: int) -> None:
        self.pools, self.judge, self.seed = pools, judge, seed
        self.left_out: dict[str, Counter[str]] = {name: Counter() for name in pools}
        self.questions: list[Question] = []

    def leave_out_trained(self, ids: Container[str]) -> None:
        """A file and the Hub split a data set differently, so one's holdout may be the other's train."""
        for name, pool in self.pools.items():
            self.pools[name] = [example for example in pool if writer_prompt(example).id not in ids]
            self.left_out[name] += Counter({"trained on": len(pool) - len(self.pools[name])})

    def choose(self, fits: Fits, limit: int | None, repeats: int) -> None:
        """Take questions from the data sets in turn, until `limit` of them have usable gold scores."""
        usable = [
            [example for example in pool if self._usable(example, fits)] for pool in self.pools.values()
        ]
        waiting = [example for turn in zip_longest(*usable) for example in turn if example]
        wanted = limit or len(waiting)
        while waiting and (count := wanted - len(self.questions)):
            batch, waiting = waiting[:count], waiting[count:]
            golds = self._each("gold scores", lambda e: gold_scores(e, self.judge, repeats), batch)
            for example, gold in zip(batch, golds, strict=True):
                if gold is None or constant(gold):
                    self.left_out[example.dataset][f"{'constant' if gold else 'unscored'} gold"] += 1
                else:
                    self.questions.append(Question(example, gold))

    def add_written(self, row: str, written: Sequence[tuple[str, bool]]) -> None:
        """A model's row, from its text for each question and whether that was cut off."""

        def grade(pair: tuple[Question, tuple[str, bool]]) -> None:
            question, (text, cut_off) = pair
            rubric = valid_rubric(text)
            scores = self._scores(question, rubric) if rubric else None
            question.rows[row] = Graded(text, rubric is not None, scores, cut_off)

        self._each(row, grade, list(zip(self.questions, written, strict=True)))

    def add_baseline(self, row: str) -> None:
        """A row that needs no model. It is absent where a data set has no rubrics of its own."""

        def grade(question: Question) -> None:
            example = question.example
            if row == "length":
                question.rows[row] = Graded(None, True, baselines.length_scores(example))
            elif rubric := rubrics[row](example):
                question.rows[row] = Graded(str(rubric), True, self._scores(question, rubric))

        rubrics: dict[str, Callable[[Example], Rubric | None]] = {
            "B0": lambda example: example.rubric,
            "B3": lambda example: baselines.random_rubric(example, self.seed),
            "other": lambda example: baselines.other_rubric(example, self.pools[example.dataset], self.seed),
        }
        self._each(row, grade, self.questions)

    def _scores(self, question: Question, rubric: Rubric) -> list[float] | None:
        return self.judge.scores(question.example.question, question.example.answers, rubric, "evaluation")

    def _usable(self, example: Example, fits: Fits) -> bool:
        if not rankable(example):
            self.left_out[example.dataset][f"under {FEWEST_ANSWERS} answers"] += 1
        elif not fits(writer_prompt(example)):
            self.left_out[example.dataset]["prompt too long"] += 1
        else:
            return True
        return False

    def _each(self, what: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        say(f"Grading {len(items)} questions: {what}")
        with ThreadPoolExecutor(self.judge.config.judge_concurrency) as pool:
            results: Iterable[R] = pool.map(function, items)
            if console.is_terminal:
                results = track(results, "", total=len(items), console=console, transient=True)
            return list(results)
