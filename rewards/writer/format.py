"""`--reward format`: a rubric is paid 0 to 1 for its form alone.

It needs no judge. So it has no gold scores either, and its prompts show no excerpts.
"""

from statistics import fmean
from typing import Any

from data.types import fingerprint
from grpo.types import About, Job, Score, Task
from rewards.config import Plan
from rewards.writer.questions import DEBUG, DEFAULTS, Questions, valid_rubric, writer_prompt

__all__ = ["DEBUG", "DEFAULTS", "job"]

SUBSTANTIAL_WORDS = 4


def format_score(text: str) -> Score:
    """The mean of four parts, each from 0 to 1. An invalid rubric earns 0."""
    rubric = valid_rubric(text)
    if rubric is None:
        return Score(0.0, {"valid": False, "provider": "rule"})
    items = [item.text for item in rubric.items]
    parts: dict[str, Any] = {
        "valid": True,
        "distinct": len(set(map(fingerprint, items))) / len(items),
        "substantial": fmean(len(set(item.casefold().split())) >= SUBSTANTIAL_WORDS for item in items),
        "totals_ten": max(0.0, 1 - abs(rubric.total - 10) / 10),
    }
    return Score(fmean(parts.values()), parts | {"provider": "rule"})


def job(plan: Plan) -> Job:
    questions = Questions(plan)
    return Job(
        "format",
        Task(
            draw=lambda step, slot, attempt: writer_prompt(questions.example(step, slot, attempt)),
            score=lambda group: [format_score(text) for text in group.texts],
            names=questions.tasks,
            dev=questions.dev,
        ),
        About(data=questions.summary),
    )
