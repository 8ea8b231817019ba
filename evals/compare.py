"""Graded questions, and the figures and table cells that all kinds make of them.

A question counts once, with its mean over seeds and repeats, which are not independent samples.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from statistics import fmean, stdev
from typing import Any, TypeVar

from data.types import Example
from evals.config import RUN
from evals.stats import estimate, holm, paired_p
from evals.stats.shares import pass_at
from grpo.runtime.output import Cell, Estimate, PValue, Table

K = TypeVar("K")
Summary = dict[str, Any]
"""Figures, as the JSON holds them."""
Values = Sequence[float | None]
"""One for each question. None where the figure does not apply."""
Interval = Callable[[Sequence[float]], Estimate | None]

NO_COMPARISON = dict.fromkeys(("difference", "p", "p_holm"))


@dataclass(frozen=True)
class Graded:
    marks: Mapping[str, Any]
    """What one text adds to each figure. Empty if it could not be written or graded."""
    details: Mapping[str, Any]
    """What the JSON keeps of it."""
    cut_off: bool = False


@dataclass(frozen=True)
class Result(Graded):
    member: int = 0
    """Which of the row's pooled runs wrote it."""
    repeat: int = 0


@dataclass(frozen=True)
class Question:
    example: Example
    about: Mapping[str, Any]
    """What the JSON keeps of it, such as its gold scores."""


@dataclass(frozen=True)
class Answered(Question):
    rows: Mapping[str, Sequence[Result]]
    """A row is absent where it does not apply, as the data set's rubric in a set that has none."""


def separately(
    summarise: Callable[[Sequence[Answered]], Summary],
) -> Callable[[Mapping[str, Sequence[Answered]]], dict[str, Summary]]:
    """For a kind whose data sets share no family of tests."""
    return lambda datasets: {name: summarise(questions) for name, questions in datasets.items()}


def rows_of(questions: Sequence[Answered]) -> list[str]:
    return list(questions[0].rows) if questions else []


def results_of(questions: Sequence[Answered], row: str) -> list[Result]:
    return [result for question in questions for result in question.rows[row]]


def complete(questions: Sequence[Answered]) -> list[Answered]:
    """A question that any row left unscored is left out of every row."""
    return [q for q in questions if all(result.marks for row in q.rows.values() for result in row)]


def means(questions: Sequence[Answered], row: str) -> dict[str, list[float]]:
    """For each mark, a value for each question that has it."""
    found = defaultdict(list)
    for results in (question.rows[row] for question in questions):
        for name in results[0].marks:
            found[name].append(fmean(result.marks[name] for result in results))
    return found


def basics(questions: Sequence[Answered], row: str, mark: str) -> Summary:
    """A row's unscored and cut-off texts, and a mark's mean for each pooled run and for each repeat."""
    results, seeds, repeats = results_of(questions, row), defaultdict(list), defaultdict(list)
    for result in results_of(complete(questions), row):
        seeds[result.member].append(result.marks[mark])
        repeats[result.repeat].append(result.marks[mark])
    return {
        "unscored": sum(not result.marks for result in results),
        "cut_off": sum(result.cut_off for result in results),
        "by_seed": list(map(fmean, seeds.values())),
        "by_repeat": list(map(fmean, repeats.values())),
    }


def passes(results: Sequence[Result], k: int, mark: str) -> float:
    """One question's pass@k by a mark of 0 or 1, as a mean over the pooled runs."""
    members = defaultdict(list)
    for result in results:
        members[result.member].append(result.marks[mark])
    return fmean(pass_at(k, len(own), round(sum(own))) for own in members.values())


def paired(pairs: Mapping[K, tuple[Values, Values]], interval: Interval = estimate) -> dict[K, Summary]:
    """For each (first, second), a paired test of first minus second. Together they are one family."""
    tests: dict[K, Summary] = {}
    for key, (first, second) in pairs.items():
        gaps = [a - b for a, b in zip(first, second, strict=True) if a is not None and b is not None]
        tests[key] = {"difference": stored(interval(gaps)), "p": paired_p(gaps)}
    correct(list(tests.values()))
    return tests


def against_run(values: Mapping[str, Values], interval: Interval = estimate) -> dict[str, Summary]:
    """The run minus each other row."""
    others = [row for row in values if row != RUN and RUN in values]
    return paired({row: (values[RUN], values[row]) for row in others}, interval)


def correct(tests: Sequence[Summary]) -> None:
    """Add `p_holm` to each test of one family."""
    for index, corrected in holm({index: test["p"] for index, test in enumerate(tests)}).items():
        tests[index]["p_holm"] = corrected


def stored(found: Estimate | None) -> Summary | None:
    return asdict(found) if found else None


def cells(figures: Summary, *keys: str, scale: int = 1) -> list[Cell]:
    """Stored figures as a table shows them. `scale` multiplies those that have an interval."""

    def cell(key: str, value: Any) -> Cell:
        if isinstance(value, dict):
            mean, low, high = astuple(Estimate(**value))
            return Estimate(scale * mean, low and scale * low, high and scale * high)
        return PValue(value) if key == "p_holm" and value is not None else value

    return [cell(key, figures[key]) for key in keys]


def by_row(title: str, rows: Mapping[str, Summary], corner: str, columns: Mapping[str, str]) -> Table:
    """A line for each label in `rows`, and a column for each {heading: key}."""
    lines = [[label, *cells(figures, *columns.values())] for label, figures in rows.items()]
    return Table(title, [corner, *columns], lines)


def labelled(summary: Summary) -> dict[str, Summary]:
    return {figures["label"]: figures for figures in summary["rows"].values()}


def title(name: str, summary: Summary) -> str:
    left_out = ", ".join(f"{count} {why}" for why, count in summary["left_out"].items())
    return f"{name}: {summary['questions']} questions" + (f" (left out: {left_out})" if left_out else "")


def spread_tables(name: str, rows: Mapping[str, Summary]) -> list[Table]:
    """How far each row's mean moves between training seeds, and between evaluations of the same run."""
    lines: list[list[Cell]] = []
    for label, figures in rows.items():
        both = figures["by_seed"], figures["by_repeat"]
        if max(map(len, both)) > 1:
            lines.append([label, *(x for m in both for x in (len(m), stdev(m) if len(m) > 1 else None))])
    header = ["row", "seeds", "std over seeds", "evaluations", "std over evaluations"]
    return [Table(f"{name}: spread of the mean", header, lines)] if lines else []
