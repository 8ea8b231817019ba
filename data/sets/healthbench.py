"""HealthBench: conversations with physicians' rubrics, and the answers that come with them.

Answers are the distinct completions of meta_eval, then the ideal and the reference completions.
meta_eval's physician labels are not read: they validate a judge, and are never gold scores.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from data.tables.questions import messages_of, transcript
from data.types import DataError, Example, Row, fingerprint
from judge.rubric import Item, Rubric

HUB = "openai/healthbench"
HUB_FILES = {"": ["2025-05-07-06-14-12_oss_eval.jsonl", "2025-05-07-06-14-12_oss_meta_eval.jsonl"]}
ONE_TABLE = True
MOST_ANSWERS = 6


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    questions: list[Row] = []
    completions: dict[str, set[str]] = defaultdict(set)
    for row in (row for rows in files for row in rows):
        if "completion" in row.fields and "rubrics" not in row.fields:  # meta_eval: a row a criterion.
            completions[fingerprint(transcript(messages_of(row)))].add(str(row.fields["completion"] or ""))
        else:
            questions.append(row)
    if not questions:
        raise DataError(f"{files[0][0].place}: meta_eval has answers but no rubrics. Give oss_eval as well.")

    examples = []
    for row in questions:
        rubric, messages = _rubric(row), messages_of(row)
        question = transcript(messages)
        extra = sorted(completions.get(fingerprint(question), ()), key=fingerprint)
        if extra:
            notes["with meta_eval answers"] += 1
        distinct = {fingerprint(text): text.strip() for text in (*extra, *_own_answers(row)) if text.strip()}
        if not rubric.valid:
            notes["left out: no positive points"] += 1
            continue
        examples.append(
            Example(
                id=row.text("prompt_id"),
                question=question,
                answers=tuple(distinct.values())[:MOST_ANSWERS],
                rubric=rubric,
                meta={
                    "messages": messages,
                    "tags": row.fields.get("example_tags") or [],
                    "item_tags": [item.get("tags") or [] for item in row.fields["rubrics"]],
                },
            )
        )
    return examples


def _rubric(row: Row) -> Rubric:
    items = []
    for number, value in enumerate(row.need("rubrics", list), 1):
        item = row.inner(f"criterion {number}", value)
        spelled = item.fields.get("points")
        try:
            points = float(str(spelled))
        except ValueError:
            points = math.nan
        if not math.isfinite(points):
            raise item.error(f"`points` must be a number, not {spelled!r}.")
        items.append(Item(points, item.text("criterion")))
    return Rubric(tuple(items))


def _own_answers(row: Row) -> list[str]:
    ideal = row.inner("ideal_completions_data", row.fields.get("ideal_completions_data") or {}).fields
    texts = [ideal.get("ideal_completion"), *(ideal.get("ideal_completions_ref_completions") or [])]
    return [text for text in texts if isinstance(text, str)]
