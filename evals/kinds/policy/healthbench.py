"""HealthBench's scoring rule, overall and by tag. It serves any data set that has rubrics."""

from collections.abc import Sequence
from dataclasses import astuple

from data.types import Example
from evals.stats import estimate
from grpo.runtime.output import Estimate
from judge.rubric import Rubric

OVERALL = "overall"


def example_scores(example: Example, verdicts: Sequence[bool]) -> dict[str, float]:
    """One answer's scores, unclipped: overall, under the question's themes, and on each axis.

    An axis is scored on its own items alone, and not at all if none of them has positive points.
    """
    assert example.rubric is not None
    themes = [tag for tag in example.meta.get("tags", ()) if tag.startswith("theme:")]
    scores = dict.fromkeys([OVERALL, *themes], example.rubric.score(verdicts))
    item_tags = example.meta.get("item_tags", ())
    for axis in sorted({tag for tags in item_tags for tag in tags if tag.startswith("axis:")}):
        own = [index for index, tags in enumerate(item_tags) if axis in tags]
        part = Rubric(tuple(example.rubric.items[index] for index in own))
        if part.valid:
            scores[axis] = part.score([verdicts[index] for index in own])
    return scores


def benchmark_score(scores: Sequence[float]) -> Estimate | None:
    """The mean of the example scores, and only then clipped to 0..1, as are its interval's ends."""
    if (found := estimate(scores)) is None:
        return None
    mean, low, high = (x if x is None else min(1.0, max(0.0, x)) for x in astuple(found))
    return Estimate(mean or 0.0, low, high)
