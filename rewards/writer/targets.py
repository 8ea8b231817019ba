"""`train.py sft` for the rubric writer: the train split's human rubrics, as the writer is asked for them."""

import re
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import Any

from data.types import DataError, Example
from grpo.types import Prompt
from judge.rubric import Item, Rubric
from rewards.plan import Counts, Plan, Supervised
from rewards.questions import dev_prompts
from rewards.writing import valid_rubric, writer_prompt

_HUNDREDTHS = 1000
"""In the total of 10 points."""


def rescaled(rubric: Rubric) -> Rubric:
    """All points times one factor, in hundredths, with the positive ones totalling exactly 10."""
    points = [Fraction(item.points) for item in rubric.items]
    factor = _HUNDREDTHS / sum(value for value in points if value > 0)
    exact = [value * factor for value in points]
    whole = [int(value) if value > 0 else round(value) for value in exact]
    by_remainder = sorted((i for i, value in enumerate(exact) if value > 0), key=lambda i: -(exact[i] % 1))
    for index in by_remainder[: _HUNDREDTHS - sum(value for value in whole if value > 0)]:
        whole[index] += 1
    return Rubric(tuple(Item(n / 100, item.text) for n, item in zip(whole, rubric.items, strict=True)))


def target_of(rubric: Rubric) -> str | None:
    """The text to teach; None if the parser would read another rubric from it."""
    scaled = rescaled(rubric)
    parsed = valid_rubric(str(scaled))
    return str(scaled) if parsed and _gist(parsed) == _gist(scaled) else None


def demonstrations(plan: Plan[Any]) -> tuple[list[Prompt], Counts]:
    """Prompts with their targets, and each data set's counts. A question needs no answers here."""
    prompts, summary = [], {}
    for dataset in plan.data.datasets():
        left_out: Counter[str] = Counter()
        for example in dataset.split("train"):
            if example.rubric is None:
                left_out["left out of train: no human rubric"] += 1
            elif target := target_of(example.rubric):
                prompts.append(replace(writer_prompt(example), target=target))
            else:
                left_out["left out of train: the rubric does not parse back"] += 1
        summary[dataset.name] = dataset.summary(left_out)
    if not prompts:
        raise DataError(
            f"--data {' '.join(summary)} has no human rubrics in its train split to learn from. "
            "Use healthbench, frontierscience, sample, or a table of your own with a `rubric` column."
        )
    return prompts, summary


def dev_demonstrations(plan: Plan[Any]) -> list[Prompt]:
    def target(example: Example) -> str:
        return (example.rubric is not None and target_of(example.rubric)) or ""

    datasets = plan.data.datasets()
    chosen = dev_prompts(plan, datasets, writer_prompt, lambda example: bool(target(example)))
    return [replace(prompt, target=target(prompt.info)) for prompt in chosen]


def _gist(rubric: Rubric) -> list[tuple[float, list[str]]]:
    """Points and words: the parser may take emphasis off an item."""
    return [(item.points, re.findall(r"[^\W_]+", item.text)) for item in rubric.items]


SUPERVISED = Supervised(
    demonstrations=demonstrations,
    dev=dev_demonstrations,
    defaults={
        "data": ("healthbench",),
        "steps": 100,
        "prompts_per_step": 24,
        "lr": 1e-4,
        "lr_schedule": "cosine",
    },
    debug={"steps": 10, "prompts_per_step": 4, "max_new_tokens": 96},
)
