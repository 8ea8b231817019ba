import pytest

from data.curriculum import Curriculum, kind_of, parse_phases
from data.types import DataError, Example

POOLS = {
    name: [Example(f"{name}{n}", "?", gold=gold, dataset=name) for n in range(6)]
    for name, gold in {"keyed": (1, 0), "also-keyed": (1, 0), "open": None}.items()
}


def drawn(phases, steps, slots, pools=POOLS, seed=0):
    curriculum = Curriculum(pools, parse_phases([phases]), steps=steps, slots=slots, seed=seed)
    return [curriculum.example(step, slot) for step in range(1, steps + 1) for slot in range(slots)]


def verifiable(examples):
    return sum(kind_of(example) == "verifiable" for example in examples)


@pytest.mark.parametrize("slots", [1, 3, 24])
def test_shares_hold_in_each_phase_even_with_one_slot(slots):
    examples = drawn("0.8:0.2:0.4 0.5:0.5:0.3 0.2:0.8:0.3", 100, slots)

    counts = [
        verifiable(examples[start * slots : end * slots]) for start, end in ((0, 40), (40, 70), (70, 100))
    ]
    assert counts == [32 * slots, 15 * slots, 6 * slots]


def test_every_question_comes_once_before_any_comes_again():
    examples = drawn("2:1:1", 12, 3)

    assert (
        len({example.id for example in examples[:18]}) == len({example.id for example in examples[18:]}) == 18
    )
    assert examples[:18] != examples[18:]
    assert examples == drawn("2:1:1", 12, 3) != drawn("2:1:1", 12, 3, seed=1)


def test_retries_are_other_questions_of_the_same_data_set():
    curriculum = Curriculum(POOLS, parse_phases(["1:1:1"]), steps=2, slots=2, seed=0)

    for slot in (0, 1):
        tries = [curriculum.example(2, slot, retry) for retry in range(6)]
        assert (len({e.id for e in tries}), len({e.dataset for e in tries})) == (6, 1)


def test_with_one_kind_of_data_every_slot_is_of_that_kind():
    assert verifiable(drawn("0.8:0.2:1", 4, 2, {"open": POOLS["open"]})) == 0
    with pytest.raises(DataError, match="verifiable questions only"):
        drawn("1:0:1", 4, 2, {"open": POOLS["open"]})


@pytest.mark.parametrize("spec", ["0.8:0.2", "a:b:c", "0:0:1", "1:1:0", "-1:2:1", ""])
def test_bad_phases(spec):
    with pytest.raises(DataError, match="verifiable:open:share_of_steps"):
        parse_phases([spec])
