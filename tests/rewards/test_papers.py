"""What a run says at its start about its recipe's paper."""

import pytest

from rewards.papers import departures
from rewards.settings import resolve


def said(reward, **flags):
    return departures(resolve({"reward": (reward,), "ref_model": "someone/supervised"} | flags))


@pytest.mark.parametrize("reward", ["cor", "functional"])
def test_the_defaults_and_our_own_choices_do_not_depart(reward):
    assert said(reward) == []
    assert said(reward, lambda_info=0.5, zero_std="drop", phases=("4:1:1", "1:1:1", "1:4:9")) == []


def test_cor_without_a_supervised_start_is_told_so():
    (note,) = departures(resolve({"reward": ("cor",)}))

    assert "Unless Qwen/Qwen2.5-32B-Instruct is one, run `train.py sft --reward cor` first" in note


def test_all_departures_share_one_line():
    assert said("cor", num_generations=4, dimension_weights=("clarity=0",), aggregation="dapo") == [
        "This run departs from the CoR paper: num_generations 4 (paper 8), dimensions 3 (paper 4), "
        "weight of clarity 0 (paper 0.2), aggregation dapo (paper grpo)."
    ]


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ("a1-no-excerpts", "use_contrastive off (paper on)"),
        ("a2-no-info", "info_value term off (paper on)"),
        ("a3-no-defense", "defense_penalty term off (paper on)"),
        ("a4-no-curriculum", "verifiable shares 0.5 (paper 0.8 0.5 0.2)"),
    ],
)
def test_each_ablation_says_what_it_leaves_out(config, named):
    lines = departures(resolve({"config": f"study/{config}"}))

    assert lines == [f"This run departs from the GRubrics paper: {named}."]


def test_without_a_paper_or_a_reward_there_is_nothing_to_say():
    assert said("verifiable", num_generations=4, aggregation="dapo") == []
    assert said("cor", method="sft", num_generations=4) == []
