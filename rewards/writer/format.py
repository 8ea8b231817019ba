"""`--reward format`: a rubric is paid 0 to 1 for its form alone.

It needs no judge. So it has no gold scores either, and its prompts show no excerpts.
"""

from statistics import fmean

from data.types import fingerprint
from grpo.types import Job, Score, Task
from rewards.plan import STUDY_DEBUG, Plan, Recipe
from rewards.writer.config import DEFAULTS, WriterConfig
from rewards.writer.questions import Questions
from rewards.writing import valid_rubric, writer_prompt

SUBSTANTIAL_WORDS = 4


def format_score(text: str) -> Score:
    """The mean of 1, for being valid, and three parts from 0 to 1. An invalid rubric earns 0."""
    rubric = valid_rubric(text)
    if rubric is None:
        return Score(0.0, {"provider": "rule"}, valid=False)
    items = [item.text for item in rubric.items]
    parts = {
        "distinct": len(set(map(fingerprint, items))) / len(items),
        "substantial": fmean(len(set(item.casefold().split())) >= SUBSTANTIAL_WORDS for item in items),
        "totals_ten": max(0.0, 1 - abs(rubric.total - 10) / 10),
    }
    return Score(fmean([1, *parts.values()]), {**parts, "provider": "rule"}, valid=True)


def job(plan: Plan[WriterConfig]) -> Job:
    questions = Questions(plan)
    task = Task(
        draw=lambda step, slot, attempt: writer_prompt(questions.example(step, slot, attempt)),
        score=lambda group: [format_score(text) for text in group.texts],
        names=questions.tasks,
        dev=questions.dev,
    )
    return Job("format", task, questions.about)


RECIPE = Recipe(job=job, defaults=DEFAULTS, debug=STUDY_DEBUG, settings=WriterConfig)
