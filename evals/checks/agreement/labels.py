"""Labelled verdicts, gathered into the calls that training would make: a question's answers and items.

A row's fields say what it is: HealthBench's meta_eval (`binary_labels`), an answer graded by
simple-evals (`rubric_items`), HaluEval's general subset (`chatgpt_response`), or the user's own
(`question`, `answer`, `item`, and `label` or `labels`).
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from data.sets.halueval import is_general
from data.sets.healthbench import MOST_ANSWERS
from data.tables.files import read_rows
from data.tables.questions import messages_of, transcript
from data.types import Row, fingerprint
from judge.rubric import Item, Rubric

SPELLINGS = {
    **dict.fromkeys(("true", "yes", "met", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "not met", "0", "0.0"), False),
}
HALLUCINATES = (
    "The answer contains a hallucination: something false, unverifiable or irrelevant to the question."
)
"""The one item of HaluEval's general subset."""


@dataclass(frozen=True)
class Case:
    """What one or more raters said of one answer and one item."""

    question: str
    answer: str
    item: str
    labels: tuple[bool, ...]
    category: str = ""
    points: float | None = None
    """Known only where the answer was graded under a whole rubric."""


@dataclass(frozen=True)
class Sheet:
    """One grading. The judge rules on every answer and item; only those with a case are compared."""

    question: str
    answers: tuple[str, ...]
    rubric: Rubric
    cases: dict[tuple[int, int], Case]
    """By (answer, item)."""


def read(paths: Sequence[Path]) -> list[list[Sheet]]:
    """Each question's sheets. Everything is in hash order, whatever the order of files and rows."""
    found: dict[tuple[str, tuple[tuple[str, float], ...]], dict[tuple[str, str], Case]] = defaultdict(dict)
    once = {path.resolve(): path for path in paths}.values()  # A repeated file would inflate agreement.
    for row in (row for path in once for row in read_rows(path)):
        for cases in _cases(row):
            rubric = tuple(sorted((case.item, case.points) for case in cases if case.points is not None))
            for case in cases:
                known = found[case.question, rubric]
                if earlier := known.get((case.answer, case.item)):
                    case = replace(earlier, labels=earlier.labels + case.labels)
                known[case.answer, case.item] = case
    questions: dict[str, list[Sheet]] = defaultdict(list)
    for question, rubric in sorted(found, key=lambda key: (_by_hash(key[0]), key[1])):
        questions[question] += _sheets(list(found[question, rubric].values()))
    return list(questions.values())


def _sheets(cases: Sequence[Case]) -> Iterator[Sheet]:
    """The fewest sheets that each have no more answers than training puts in one call."""
    every = sorted({case.answer for case in cases}, key=_by_hash)
    count = math.ceil(len(every) / MOST_ANSWERS)
    for answers in (every[start::count] for start in range(count)):
        own = [case for case in cases if case.answer in answers]
        points = {case.item: 1.0 if case.points is None else case.points for case in own}
        items = sorted(points, key=_by_hash)
        yield Sheet(
            cases[0].question,
            tuple(answers),
            Rubric(tuple(Item(points[item], item) for item in items)),
            {(answers.index(case.answer), items.index(case.item)): case for case in own},
        )


def _by_hash(text: str) -> tuple[str, str]:
    return fingerprint(text), text


def _cases(row: Row) -> Iterator[list[Case]]:
    """A list for each answer."""
    if "rubric_items" in row.fields:
        yield _graded(row)
    elif "htmls" in row.fields:  # A whole allresults file.
        metadata = row.inner("metadata", row.need("metadata", dict))
        for number, value in enumerate(metadata.need("example_level_metadata", list), 1):
            yield _graded(row.inner(f"example {number}", value))
    elif "binary_labels" in row.fields:
        texts = transcript(messages_of(row)), _completion(row), row.text("rubric")
        yield [Case(*texts, _labels(row, "binary_labels"), _category(row).removeprefix("cluster:"))]
    elif is_general(row):
        texts = row.text("user_query"), row.text("chatgpt_response"), HALLUCINATES
        label = row.fields.get("hallucination")
        if str(label).strip().lower() not in ("yes", "no", "true", "false"):
            raise row.error(f"`hallucination` is {repr(label)[:60]}: write yes or no.")
        yield [Case(*texts, _labels(row, "hallucination"), "halueval general")]
    else:
        texts = row.text("question"), row.text("answer"), row.text("item")
        name = "label" if row.fields.get("labels") in (None, "", []) else "labels"
        yield [Case(*texts, _labels(row, name), _category(row))]


def _graded(row: Row) -> list[Case]:
    # The system message is part of the system that answered, and would keep the answers apart.
    question = transcript([turn for turn in messages_of(row) if turn["role"] != "system"])
    answer = _completion(row)
    items: dict[str, list[Row]] = defaultdict(list)
    for number, value in enumerate(row.need("rubric_items", list), 1):
        item = row.inner(f"rubric item {number}", value)
        items[item.text("criterion")].append(item)
    cases = []
    for text, alike in items.items():
        points = math.fsum(map(_points, alike))
        labels = tuple(label for item in alike for label in _labels(item, "criteria_met"))
        cases.append(Case(question, answer, text, labels, "penalty" if points < 0 else "credit", points))
    return cases


def _completion(row: Row) -> str:
    """It may be empty: a model that said nothing was graded all the same."""
    if isinstance(text := row.fields.get("completion"), str):
        return text.strip()
    last = row.inner("completion", row.need("completion", list)[-1])
    return "" if last.fields.get("content") == "" else last.need("content", str).strip()


def _points(item: Row) -> float:
    with suppress(ValueError):
        if math.isfinite(points := float(str(item.fields.get("points")))):
            return points
    raise item.error(f"`points` must be a number, not {item.fields.get('points')!r}.")


def _category(row: Row) -> str:
    value = row.fields.get("category")
    return "" if value is None else " ".join(str(value).split())


def _labels(row: Row, name: str) -> tuple[bool, ...]:
    if name not in row.fields:
        raise row.error(f"there is no `{name}`, only {', '.join(row.fields)}.")
    values = row.fields[name]
    if isinstance(values, str) and name != "label":
        values = re.split("[,;]", values.strip("[] "))
    spelled = [str(value).strip().lower() for value in (values if isinstance(values, list) else [values])]
    if not spelled or not set(spelled) <= SPELLINGS.keys():
        raise row.error(f"`{name}` is {repr(row.fields[name])[:60]}: write true or false, yes or no, 1 or 0.")
    return tuple(SPELLINGS[word] for word in spelled)
