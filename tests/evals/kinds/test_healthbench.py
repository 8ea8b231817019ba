import gzip
import json
import re
from collections import defaultdict

import pytest

from data.types import Example
from evals.compare import Answered, Result
from evals.kinds.policy.figures import summarise
from evals.kinds.policy.healthbench import benchmark_score, example_scores
from judge.rubric import Item, Rubric

EXAMPLE = Example(
    "id",
    "?",
    rubric=Rubric((Item(6, "a"), Item(2, "b"), Item(-4, "c"))),
    meta={
        "tags": ["theme:hedging", "physician_agreed_category:x"],
        "item_tags": [["axis:accuracy"], ["axis:completeness"], ["axis:accuracy", "axis:tone"]],
    },
)


def test_an_axis_is_scored_on_its_own_items():
    assert example_scores(EXAMPLE, [True, False, True]) == {
        "overall": 2 / 8,
        "theme:hedging": 2 / 8,
        "axis:accuracy": 2 / 6,
        "axis:completeness": 0,  # And no tone, which has no positive points.
    }


def test_D5_the_mean_is_clipped_and_not_the_examples():
    def answer(verdicts):
        return [Result(example_scores(EXAMPLE, verdicts) if verdicts else {}, {"text": ""})]

    def question(run, untrained):
        return Answered(EXAMPLE, {}, {"run": answer(run), "B2": answer(untrained)})

    everything, penalty = [True] * 3, [False, False, True]

    rows = summarise([question(everything, penalty), question(penalty, penalty), question(None, penalty)])[
        "rows"
    ]

    assert (rows["run"]["score"]["mean"], rows["run"]["unscored"]) == (0, 1)  # Of 0.5 and -0.5.
    assert (rows["B2"]["score"]["mean"], rows["B2"]["unclipped"]["mean"]) == (0, -0.5)
    assert rows["run"]["gain"]["difference"]["mean"] == 0.5


def test_the_stored_scores_by_axis_are_reproduced(samples):
    checked = 0
    for path in samples.glob("healthbench/results/*allresults.json.gz"):
        stored, by_tag = json.loads(gzip.decompress(path.read_bytes())), defaultdict(list)
        for row in stored["metadata"]["example_level_metadata"]:
            items = row["rubric_items"]
            rubric = Rubric(tuple(Item(item["points"], item["criterion"]) for item in items))
            example = Example("id", "?", rubric=rubric, meta={"item_tags": [item["tags"] for item in items]})
            for tag, score in example_scores(example, [item["criteria_met"] for item in items]).items():
                by_tag[tag].append(score)
        assert by_tag.keys() - {"overall"} >= {k for k in stored["metrics"] if re.fullmatch(r"axis:\w+", k)}
        for tag, scores in by_tag.items():
            expected = stored["score"] if tag == "overall" else stored["metrics"][tag]
            assert benchmark_score(scores).mean == pytest.approx(expected), (path.name, tag)
            checked += 1

    assert checked == 17
