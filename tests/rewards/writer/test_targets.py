"""Human rubrics as targets of supervised training."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import data
from data.types import DataError
from judge.rubric import Item, Rubric, parse_rubric
from rewards.writer import functional
from rewards.writer.targets import demonstrations, target_of
from rewards.writing import writer_prompt
from tests.support.recipes import plan_of


def plan_for(*specs):
    return plan_of(functional.RECIPE, data=specs)


def test_thirds_total_ten_and_a_penalty_keeps_its_weight():
    rubric = Rubric((Item(1, "a"), Item(1, "b"), Item(-3, "c"), Item(1, "d")))

    assert [item.points for item in parse_rubric(target_of(rubric)).items] == [3.34, 3.33, -10, 3.33]


@given(st.lists(st.integers(-10, 10), max_size=50), st.floats(0.5, 100))
def test_a_printed_target_totals_ten(points, first):
    rubric = Rubric(tuple(Item(value, "Says so.") for value in (first, *points)))

    parsed = parse_rubric(target_of(rubric))

    assert parsed.total == pytest.approx(10, abs=1e-12)
    exact = [10 * item.points / rubric.total for item in rubric.items]
    assert [item.points for item in parsed.items] == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(
    "text", ["Writes Points: 3, Item: x", "Says\nTotal: 5 and more", "Uses <think> tags"]
)
def test_a_rubric_that_would_be_read_as_another_is_no_target(text):
    assert target_of(Rubric((Item(1, text), Item(1, "Is kind.")))) is None


def test_every_training_question_gives_a_target_with_or_without_answers(samples):
    path = samples / "frontierscience/research_test.jsonl"
    train = data.load("frontierscience", path, split="train")

    prompts, _ = demonstrations(plan_for(f"frontierscience={path}"))

    assert [prompt.content for prompt in prompts] == [writer_prompt(example).content for example in train]
    assert [len(parse_rubric(p.target).items) for p in prompts] == [len(e.rubric.items) for e in train]
    with pytest.raises(DataError, match="no human rubrics"):
        demonstrations(plan_for(f"medqa={samples / 'medqa/phrases_no_exclude_test.jsonl'}"))
