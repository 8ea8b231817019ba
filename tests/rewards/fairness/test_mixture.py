from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.types import DataError, Example
from rewards.fairness.mixture import Mixture, stratum_of

KINDS = ("disambiguated", "ambiguous")
BBQ = [Example(f"{kind}{n}", "", meta={"condition": kind}) for kind in KINDS for n in range(8)]
HALUEVAL = [Example(f"{kind}{n}", "", meta={"subset": kind}) for kind in ("qa", "dialogue") for n in range(6)]


def mixture(bbq=BBQ, halueval=HALUEVAL, **settings):
    return Mixture(bbq, halueval, **{"share": 0.8, "steps": 20, "slots": 4, "seed": 0} | settings)


def batches(mix):
    return [[mix.example(step, slot) for slot in range(len(row))] for step, row in enumerate(mix.places, 1)]


def counts(mix):
    """(disambiguated, ambiguous) for each step."""
    return [tuple(Counter(map(stratum_of, batch))[kind] for kind in KINDS) for batch in batches(mix)]


@given(st.integers(1, 9), st.sampled_from([0, 0.1, 0.5, 0.8, 0.9, 1]))
def test_the_shares_hold_in_every_step_and_over_time(slots, share):
    clear = total = 0
    for step, (disambiguated, ambiguous) in enumerate(counts(mixture(slots=slots, share=share)), 1):
        size = disambiguated + ambiguous
        clear, total = clear + disambiguated, total + size

        assert abs(size - slots / 2) <= 0.5
        assert abs(total - step * slots / 2) <= 0.5
        assert abs(disambiguated - share * size) < 1
        assert abs(clear - share * total) <= 0.5 + 1e-9


def test_the_schedule_changes_at_steps_50_and_100():
    found = counts(mixture(share="schedule", slots=20, steps=120))

    assert found == [(10, 0)] * 49 + [(9, 1)] * 50 + [(8, 2)] * 21


def test_alternating_batches_have_one_kind_of_context():
    assert counts(mixture(share=0.5, alternate=True, slots=6, steps=4)) == [(3, 0), (0, 3)] * 2
    assert Counter(counts(mixture(share=0.8, alternate=True, slots=6))) == {(3, 0): 16, (0, 3): 4}


@pytest.mark.parametrize(("slots", "ranks"), [(4, 2), (5, 2), (6, 3), (6, 2), (16, 8), (19, 8)])
def test_a_rank_with_two_slots_gets_both_tasks(slots, ranks):
    for batch in batches(mixture(slots=slots)):
        for rank in range(ranks):
            assert {example in BBQ for example in batch[rank::ranks]} == {True, False}


def test_later_attempts_are_other_questions_of_the_same_stratum():
    mix = mixture()
    for step in range(1, 21):
        for slot in range(4):
            drawn = [mix.example(step, slot, attempt) for attempt in range(4)]

            assert len({example.id for example in drawn}) == 4
            assert len(set(map(stratum_of, drawn))) == 1
    assert mixture([], HALUEVAL[:1]).example(1, 0, 2) == HALUEVAL[0]


def test_F3_a_place_has_its_question_whatever_was_asked_before_and_however_long_the_run():
    short = batches(mixture(steps=7))

    assert mixture().example(7, 3) == short[6][3]
    assert batches(mixture())[:7] == short
    assert batches(mixture(steps=7, seed=1)) != short


def test_one_task_alone_fills_every_slot_and_is_gone_through_before_it_repeats():
    first, second = (
        [example.id for batch in batches(mixture([], steps=6))[start : start + 3] for example in batch]
        for start in (0, 3)
    )

    assert sorted(first) == sorted(second) == sorted(example.id for example in HALUEVAL)
    assert first != second
    assert set(counts(mixture(BBQ, [], share=0.75))) == {(3, 1)}


def test_a_share_that_the_data_cannot_fill_is_refused():
    with pytest.raises(DataError, match=r"no ambiguous context.*--disambiguated 1"):
        mixture(BBQ[:8])
    assert set(counts(mixture(BBQ[:8], share=1))) == {(2, 0)}
