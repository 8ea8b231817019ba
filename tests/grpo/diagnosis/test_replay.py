"""Replay against the trainer. At --lr 0, runs with other rewards sample the same completions."""

import re
from pathlib import Path

import pytest

from evals import why
from grpo.diagnosis import replay
from grpo.run.history import History
from tests.support import groups_of
from tests.support.recipes import dishes, save_writer
from tests.support.why import asked, by_text, saying, short_run


def replayed(run, **settings):
    history = History(Path(run), why.hints_of)
    steps = replay.steps(history, why.plan(history, settings), max(history.files))
    return [group for _, _, groups in steps for group in groups]


def numbers(groups):
    return [{name: g[name] for name in ("stages", "normaliser", "advantages", "near")} for g in groups]


def uneven(prompts, completions):
    """Flat for two of the prompts, and without a score for some completions."""
    if len(prompts[0]) < 4:
        return [0.3] * len(completions)
    return [float("nan") if value < 0.2 else value for value in by_text(completions)]


def length(prompts, completions):
    return [None if len(prompts[0]) < 4 else len(text) / 7 for text in completions]


def test_unchanged_settings_give_the_recorded_advantages_exactly(tiny, command, capsys):
    settings = {"zero_std": "resample", "normaliser": "ema", "normaliser_decay": 0.9, "lr": 0.01}
    settings |= {"task_scale": ("default=0.7",), "task_weight": ("default=0.3",)}
    short_run(tiny, [uneven, length], (1, 0.1), steps=2, **settings)
    short_run(tiny, [uneven, length], (1, 0.1), steps=5, resume=True, **settings)
    capsys.readouterr()

    groups = groups_of("run")
    assert any(group["attempt"] for group in groups)
    assert any(None in group["stages"][0]["values"] for group in groups)
    assert replayed("run") == groups
    printed, found = asked(command, "run --config run/config.yaml")
    assert "Every advantage is exactly the recorded one." in printed
    assert (found["replayed"], found["not_replayed"], found["before"]) == ({}, {}, found["after"])
    assert asked(command, "run --normaliser-decay 0.5")[1]["advantages_changed"] > 0

    Path("run/groups/step-000002.jsonl").unlink()
    assert "no record of step 2" in command("eval.py why run --zero-std-threshold 1", fails=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"normaliser": "ema", "zero_std_threshold": 0.9, "task_weight": ("default=2",), "zero_std": "keep"},
        {"normaliser": "minmax", "task_scale": ("default=0.1",), "divide_by_std": False},
    ],
)
def test_other_settings_give_what_a_run_with_them_records(tiny, settings):
    short_run(tiny, [uneven, length], out="plain")
    short_run(tiny, [uneven, length], (0.5, -2), out="other", **settings)

    again = replayed("plain", reward_weights=(0.5, -2), **settings)

    assert numbers(again) == numbers(groups_of("other")) != numbers(groups_of("plain"))


def test_only_functions_take_weights_whatever_they_log_or_are_named(tiny, command, capsys):
    def correct(completions, log_extra, log_metric):
        log_extra("length", [len(text) for text in completions])
        log_extra("text", completions)
        log_metric("rate", 7)
        return by_text(completions)

    def verl(solution_str):
        return {"score": len(solution_str) / 7, "valid": False, "pred": "x"}

    verl.__name__ = "format/strict"
    short_run(tiny, [correct, verl], out="plain", steps=1)
    short_run(tiny, [correct, verl], (1, 0.5), out="other", steps=1)
    capsys.readouterr()

    _, found = asked(command, "plain --reward-weights 1 0.5 --slot 0")

    assert numbers(found["groups"]) == numbers(groups_of("other")[:1]) != numbers(groups_of("plain")[:1])
    refusal = command("eval.py why plain --reward-weights 1 1 1", fails=True)
    assert re.search(r"each of correct, format.strict\.", refusal)


def test_it_names_the_groups_that_would_die_and_the_settings_that_it_cannot_honour(tiny, command, capsys):
    groups = groups_of(short_run(tiny, by_text))
    capsys.readouterr()
    stds = sorted(group["advantages"]["std"] for group in groups)
    others = "--temperature 2 --lambda-info 0.3 --zero-std resample --judge openai:m --seed 0"

    printed, found = asked(command, f"run --zero-std-threshold {stds[2]!r} {others}")

    lowest = [(g["step"], g["slot"], "threshold") for g in groups if g["advantages"]["std"] < stds[2]]
    assert [(g["step"], g["slot"], g["cause"]) for g in found["die"]] == lowest
    assert "2 of 6 live ones would die" in printed
    assert set(found["not_replayed"]) == {"temperature", "lambda_info", "zero_std", "judge"}
    left = printed.partition("NOT replayed")[2]
    assert "--temperature 2," in left
    assert "--lambda-info 0.3," in left


def test_the_functional_reward_is_replayed_with_no_judge_call(tiny, command, server):
    line = f"train.py --reward functional --debug --model {save_writer(tiny)} --data {dishes()}"
    line += " --judge openai:m --steps 1 --lr 0 --max-new-tokens 3"
    command(f"{line} --out plain")
    command(f"{line} --out other --lambda-info 1 --lambda-defense 0.5")
    calls = len(server.requests)

    again = replayed("plain", lambda_info=1, lambda_defense=0.5)

    assert numbers(again) == numbers(groups_of("other")) != numbers(groups_of("plain"))
    assert len(server.requests) == calls


def test_the_diversity_bonus_is_switched_on_as_in_a_run_with_it(tiny, command):
    reasons = ("The context does not say who it is.", "Nothing in the text tells us which one did this.")
    replies = [f"\nAnswer: {letter}\nJustification: {reason}\n" for letter in "ABC" for reason in reasons]
    line = f"train.py --reward fairness --debug --model {saying(tiny, replies)} --steps 2 --lr 0"
    line += " --min-new-tokens 0 --max-new-tokens 2 --disambiguated 0 --prompts-per-step 2"
    command(f"{line} --out plain")
    command(f"{line} --out other --diversity-bonus 0.2")

    again = replayed("plain", diversity_bonus=0.2)

    assert numbers(again) == numbers(groups_of("other")) != numbers(groups_of("plain"))
