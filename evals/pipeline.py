"""Generate, grade, compare: every row answers the same questions, and each text is graded alone.

An `Evaluation` holds what is particular to one kind of run. `evals.run` makes the tables and the files.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from rich.progress import track

from data.types import Example
from evals.compare import Answered, Graded, Question, Result, Summary
from evals.pools import Pools
from grpo.runtime.display import console, say
from grpo.runtime.output import Table
from judge.spend.projection import Work

T = TypeVar("T")
R = TypeVar("R")


def first_and_more(results: Sequence[Result]) -> Summary:
    """A row's first result on a question, with those of further seeds and repeats under `more`."""
    first, *more = (
        {**r.details, "cut_off": r.cut_off, "member": r.member, "repeat": r.repeat} for r in results
    )
    return first | {"more": more}


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Creating it checks the rows and opens the data. It loads no weights and calls no judge."""

    kind: str
    rows: Mapping[str, Sequence[Any]]
    """Each row's models or other sources of texts. Several in one row are seeds of one experiment."""
    labels: Mapping[str, str] | None = None
    """Gives each row's figures a `label`, which is its name unless this has another."""
    pools: Pools
    work: Sequence[Work] | None = None
    """The planned judge calls; None if answer keys and rules do the grading."""
    size: Mapping[str, int] = field(default_factory=dict)
    """What `--dry-run` prints where there is no judge."""

    questions: Callable[[], Sequence[Question]]
    """Called once the cost is accepted, because choosing them may take gold scores."""
    write: Callable[[Any, Sequence[Example]], Sequence[Sequence[Any]]]
    """(one of a row's sources, the questions) -> texts by [question][repeat]."""
    grade: Callable[[Question, Any, int], Graded]
    """(question, text, repeat) -> what it adds to the figures."""
    threads: int = 1
    """Questions that are graded at once."""
    compare: Callable[[Mapping[str, Sequence[Answered]]], dict[str, Summary]]
    """From each data set's questions to its figures, which have `questions` and `rows`."""
    stored: Callable[[Sequence[Result]], object] = first_and_more

    finish: Callable[[Summary], Summary]
    """Given what `measure` found, the keys to add to the results or to replace in them."""
    tables: Callable[[str, Summary], list[Table]]
    notes: Sequence[str]
    varied: str = ""
    """A flag in which the rows are meant to differ, so that no note points it out."""
    plot: Callable[[Mapping[str, Summary], Path], bool] | None = None


def measure(evaluation: Evaluation, questions: Sequence[Question]) -> Summary:
    """The `datasets` and the `questions` of the results."""
    examples = [question.example for question in questions]
    written = [
        (row, member, evaluation.write(source, examples))
        for row, sources in evaluation.rows.items()
        for member, source in enumerate(sources)
    ]

    # Question by question, so that a provider still holds the prefix that every row's call shares.
    def grade(index: int) -> Answered:
        question, rows = questions[index], defaultdict(list)
        for row, member, texts in written:
            for repeat, text in enumerate(texts[index]):
                graded = evaluation.grade(question, text, repeat)
                rows[row].append(Result(**vars(graded), member=member, repeat=repeat))
        return Answered(question.example, question.about, dict(rows))

    answered = each(evaluation.kind, grade, range(len(questions)), evaluation.threads)

    left_out = evaluation.pools.left_out
    datasets = evaluation.compare({n: [q for q in answered if q.example.dataset == n] for n in left_out})
    for name, summary in datasets.items():
        summary["left_out"] = dict(left_out[name])
        if evaluation.labels is not None:
            for row, figures in summary["rows"].items():
                figures["label"] = evaluation.labels.get(row, row)
    records = [
        {"dataset": q.example.dataset, "id": q.example.id, **q.about}
        | {"rows": {row: evaluation.stored(results) for row, results in q.rows.items()}}
        for q in answered
    ]
    return {"datasets": datasets, "questions": records}


def each(what: str, function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Grade many questions at once, under a progress bar."""
    say(f"Grading {len(items)} questions: {what}")
    with ThreadPoolExecutor(threads) as pool:
        results: Iterable[R] = pool.map(function, items)
        if console.is_terminal:
            results = track(results, "", total=len(items), console=console, transient=True)
        return list(results)
