import math

import pytest

from data.types import Example
from evals.rubrics import Graded, Question
from evals.stats import estimate
from evals.table import summarise

RIGHT, WRONG = Graded("r", True, [0.0, 1.0]), Graded("r", True, [1.0, 0.0])
INVALID, UNSCORED = Graded("prose", False, None, cut_off=True), Graded("r", True, None)


def summary(*pairs):
    return summarise([Question(Example("id", "?"), [0, 1], {"run": run, "B2": base}) for run, base in pairs])


def test_an_invalid_rubric_counts_as_zero():
    run = summary((RIGHT, WRONG), (INVALID, WRONG))["rows"]["run"]

    means = [run[name]["mean"] for name in ("alignment", "discrimination", "validity", "info_value")]
    assert (means, run["cut_off"]) == ([0.5, 0.25, 0.5, 0.5], 1)


def test_a_question_unscored_in_one_row_leaves_every_row():
    found = summary((RIGHT, WRONG), (WRONG, UNSCORED))

    assert found["questions"] == 1
    assert found["rows"]["run"]["alignment"] == {"mean": 1, "low": None, "high": None}
    assert (found["rows"]["B2"]["difference"]["mean"], found["rows"]["B2"]["unscored"]) == (2, 1)


def test_differences_are_paired():
    base = summary(*[(RIGHT, INVALID), (INVALID, WRONG)] * 5)["rows"]["B2"]

    assert base["alignment"]["low"] < -0.5 < base["alignment"]["high"]
    assert base["difference"] == {"mean": 1, "low": 1, "high": 1}


def test_the_interval_matches_the_normal_one_on_many_values():
    found = estimate([0, 1] * 200)

    half = 1.96 * 0.5 / math.sqrt(400)
    assert (found.low, found.mean, found.high) == pytest.approx((0.5 - half, 0.5, 0.5 + half), abs=0.004)
    assert estimate([]) is None
