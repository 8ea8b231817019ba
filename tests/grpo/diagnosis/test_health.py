"""Targets, batch composition, constant parts, and what the running job says about them."""

import random

import pytest

from grpo.diagnosis.health import Health, composition
from grpo.diagnosis.watch import Watch
from grpo.shaping import Shaper
from grpo.types import Score
from tests.support.records import DEAD, LIVE, config_of, hints_for, record_of


def health_of(steps):
    health = Health(hints_for("fairness"))
    for records in steps:
        health.add(records)
    return health


def bbq(rewards, stratum, **place):
    return record_of(rewards, task="fairness", stratum=stratum, **place)


def test_the_four_targets_count_first_draws():
    health = health_of(
        [
            [bbq(DEAD, "ambiguous"), bbq(LIVE, "ambiguous", attempt=1), record_of(LIVE)],
            [
                bbq([0.1, 0.2, 0.3, None], "disambiguated")
            ],  # The middle one's advantage is 0 but for rounding.
        ]
    )

    targets = health.tasks()["fairness"]["targets"]

    assert {name: (target["value"], target["met"]) for name, target in targets.items()} == {
        "zero_std_share": (0.5, False),
        "nonzero_advantage_share": (2 / 8, False),
        "reward_std": (pytest.approx(0.05), True),
        "disambiguated_batch_share": (0.5, True),
    }
    assert health.tasks()["default"]["healthy"]
    assert health.strata()["fairness/ambiguous"]["causes"] == {"flat reward": 1}
    assert not health.findings()
    assert list(health.missed()) == [
        "task fairness misses its targets: zero-std groups 50% (target under 30%), "
        "non-zero advantages 25% (target over 80%)."
    ]


def test_a_recipes_target_holds_for_its_own_task_even_if_the_stratum_is_never_drawn():
    step, plain = [bbq(LIVE, "ambiguous"), record_of(LIVE, stratum="disambiguated")], Health()
    plain.add(step)

    tasks = health_of([step]).tasks()

    assert tasks["fairness"]["targets"]["disambiguated_batch_share"]["value"] == 0
    assert (tasks["fairness"]["healthy"], tasks["default"]["healthy"]) == (False, True)
    assert plain.tasks()["fairness"]["healthy"]


def test_a_constant_part_is_passed_over_only_where_the_recipe_says_that_it_is_unpaid():
    step = [record_of([Score(value, {"valid": True, "diversity": 0.0}) for value in LIVE])] * 2

    assert not health_of([step] * 9).findings()
    assert [line.split()[3] for _, line in warnings([step] * 9)] == ["diversity"]


def test_a_scale_cannot_flatter_the_std():
    record = record_of([0.85, 0.86], Shaper(config_of(task_scale=("default=100",))))

    assert not health_of([[record]]).tasks()["default"]["targets"]["reward_std"]["met"]


def test_dead_groups_that_share_a_stratum_are_batch_composition():
    step = [bbq(DEAD, "ambiguous"), bbq(DEAD, "ambiguous"), *[bbq(LIVE, "disambiguated")] * 2]
    even = [bbq(rewards, stratum) for rewards in (DEAD, LIVE) for stratum in ("ambiguous", "disambiguated")]

    assert "all 2 dead groups are fairness/ambiguous" in composition(step)
    assert "6 of 6 ambiguous groups are dead, against 0 of 6" in health_of([step] * 3).findings()[-1]
    assert not list(health_of([step]).lopsided())  # One step could be chance.
    assert not composition(even)
    assert not composition(step[:2])
    assert not list(health_of([even] * 50).lopsided())


def said(steps):
    watch = Watch()
    return [(n, line) for n, records in enumerate(steps, 1) for line in watch.lines(n, records)]


def warnings(steps):
    return [(n, line) for n, line in said(steps) if line.startswith("warning")]


@pytest.mark.parametrize(
    ("parts", "warned"),
    [
        ({"valid": True, "timed_out": False, "key": "A", "gold": [1, 0], "distinct": 1.0}, ""),
        ({"valid": True, "length_penalty": 0.0}, ""),
        ({"valid": True, "correct": False}, "correct"),
        ({"provider": "j", "judge": 0.5}, "judge"),
        ({"tags": 0.0, "other_task": None}, "tags"),
        ({"tags": 1.0}, ""),  # Probably its best value: a note, not a warning.
    ],
)
def test_only_parts_that_should_vary_get_a_warning(parts, warned):
    step = [record_of([Score(value, parts) for value in LIVE])] * 2

    assert [(n, line.split()[3]) for n, line in warnings([step] * 9)] == [(5, warned)] * bool(warned)


def test_a_function_that_reads_only_the_prompt_gets_a_warning():
    step = [record_of([Score(value + size, {"size": size}) for value in LIVE]) for size in (2.0, 3.0)]

    ((_, line),) = warnings([step] * 5)

    assert "size of task default never varies within any of 10 groups" in line


def test_a_dead_task_is_named_beside_a_live_one_and_again_if_it_dies_again():
    dead, live = ([bbq(rewards, "ambiguous"), record_of(LIVE)] for rewards in (DEAD, LIVE))

    found = warnings([dead] * 60 + [live] * 10 + [dead] * 10)

    assert [n for n, _ in found] == [5, 55, 79]
    assert all("task fairness has been dead" in line for _, line in found)


def test_one_live_group_a_step_does_not_hide_a_dead_task():
    assert len(warnings([[record_of(DEAD)] * 23 + [record_of(LIVE)]] * 5)) == 1


def test_chance_streaks_of_a_healthy_task_get_no_warning():
    chance, steps = random.Random(0), ([record_of(DEAD)], [record_of(LIVE)])

    assert not warnings([steps[chance.random() > 0.25] for _ in range(2000)])


def test_the_first_twenty_steps_are_shown_in_detail():
    shaper = Shaper(config_of(task_scale=("fairness=0.7",), zero_std_threshold=0.01))
    rewards = [[0.85, 0.86, 0.85, 0.86], [0.8, 0.86, 0.8, 0.86]]
    step = [
        record_of(rewards[slot], shaper, task="fairness", stratum=stratum, slot=slot)
        for slot, stratum in enumerate(["ambiguous", "disambiguated"])
    ]

    lines = said([step] * 25)

    assert [n for n, _ in lines] == [1, *range(1, 21)]  # A cause's evidence comes once.
    assert lines[0][1] == (
        "  fairness: 2 groups (1 ambiguous, 1 disambiguated), std 0.0202 (0.0141 scaled), "
        "1 near the threshold; dead: threshold (slot 0)"
    )
