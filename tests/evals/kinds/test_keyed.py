import json
from dataclasses import astuple
from itertools import combinations
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
from scipy.stats import binomtest

from data.types import Example
from evals.compare import Answered, Result
from evals.kinds.keyed import calibration, figures, grade
from evals.kinds.keyed.calibration import Rated
from evals.stats.shares import difference, pass_at, share
from grpo.run.record import drawn
from judge.author import TextCache
from judge.types import Text
from tests.data.sets.test_benchmarks import save_gpqa


def test_pass_at_k_is_the_share_of_subsets_with_a_right_sample():
    assert pass_at(2, samples=5, right=2) == pytest.approx(0.7)  # 3 of the 10 pairs are both wrong.
    for k in range(1, 7):
        assert pass_at(k, 6, 2) == pytest.approx(fmean(map(any, combinations([1, 1, 0, 0, 0, 0], k))))


@pytest.mark.parametrize("right", [0, 1, 15, 30])
def test_intervals_are_wilsons(right):
    expected = binomtest(right, 30).proportion_ci(method="wilson")
    assert astuple(share([1] * right + [0] * (30 - right))) == pytest.approx((right / 30, *expected))


def test_models_that_always_agree_are_not_known_to_be_equal():
    assert astuple(difference([0] * 30)) == pytest.approx((0, -1.96 / 32, 1.96 / 32), abs=1e-5)


def test_calibration_by_hand(tmp_path):
    qualities = {"accuracy": 0.5, "clarity": 1.0}
    found = calibration.summarise(
        [
            Rated(True, {"accuracy": 10, "clarity": 8}, qualities),  # Confidence 0.9, error 0.35.
            Rated(False, {"accuracy": 10}, qualities),  # 1.0 shares the top bin. Error 0.5.
            Rated(False, {"clarity": 3}, qualities),  # Error 0.7.
            Rated(True, {}, {}),
        ]
    )

    assert found["share_rated"] == 0.75
    assert found["rating_error"] == pytest.approx((0.35 + 0.5 + 0.7) / 3)
    assert found["ece"] == pytest.approx((2 * (0.95 - 0.5) + 0.3) / 3)
    assert found["brier"] == pytest.approx((0.1**2 + 1 + 0.3**2) / 3)
    unrated = calibration.summarise([Rated(True, {}, {})])
    assert unrated["ece"] is None

    def plot(rows):
        summary = {"rows": {label: {"label": label, "calibration": own} for label, own in rows.items()}}
        return calibration.plot({"aime24": summary}, tmp_path / "plot.png")

    assert not plot({"run": unrated})
    assert plot({"$run_{": found, "B2": unrated})
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_reply_is_read_for_its_answer_and_its_ratings():
    example = Example("1", "What is 20 + 5?", meta={"key": "25"})

    def read(text, cut_off=False):
        return SimpleNamespace(**grade(example, Text(text, cut_off), rating=True).details)

    rated = read("20 + 5 = 25. The answer is 25 [Self-Rating: Accuracy=9/10]")
    assert (rated.correct, rated.ratings) == (True, {"accuracy": 9})
    assert 0 <= rated.qualities["accuracy"] <= 1
    assert (read(r"\boxed{26}").correct, read(r"\boxed{26}").answer) == (False, "26")
    assert read("The answer is 25", cut_off=True).answer is None


def test_the_comparison_is_mcnemars_test_corrected_over_all_benchmarks():
    def asked(ours, theirs):
        example = Example("1", "What is 0 + 1?", meta={"key": "1"})
        graded = [grade(example, Text(rf"\boxed{{{said}}}"), rating=False) for said in (ours, theirs)]
        rows = {row: [Result(**vars(one))] for row, one in zip(("run", "other"), graded, strict=True)}
        return Answered(example, {"trained_on": []}, rows)

    datasets = {"a": [asked(1, 0)] * 7 + [asked(0, 1)] + [asked(1, 1)] * 2, "b": [asked(0, 0)] * 5}
    found = figures.summarise(datasets, [1], rating=False)["a"]["rows"]["other"]["pass_at"]["1"]

    assert (found["wins"], found["losses"], found["difference"]["mean"]) == (7, 1, 0.6)
    assert found["p"] == pytest.approx(binomtest(7, 8).pvalue)
    assert found["p_holm"] == pytest.approx(2 * found["p"])


def test_a_run_of_ones_own_reward_is_benchmarked_and_a_kill_loses_no_finished_question(
    command, tiny, tmp_path, monkeypatch
):
    save_gpqa(tmp_path / "gpqa.csv", 2)
    Path("aime.csv").write_text("problem,answer\nfind the cat,025\nfind a dog,7\nfind two hens,113\n")
    Path("prompts.jsonl").write_text('{"prompt": "please Find the  cat now"}\n')
    Path("mine.py").write_text("def a(completions, **_):\n    return [c.count('a') for c in completions]\n")
    command(
        f"train.py --reward mine.py:a --data prompts.jsonl --model {tiny()} --out run --steps 1 "
        "--prompts-per-step 1 --num-generations 4 --max-new-tokens 8 --lora-rank 0 --lr 0.05"
    )
    assert "with --data" in command("eval.py --run-dir run", fails=True)
    line = (
        "eval.py --run-dir run --benchmarks aime24,gpqa --data aime24=aime.csv gpqa=gpqa.csv --prompt cor "
        f"--baselines B2 hub={tiny()} --pass-at 1 2 --temperature 1 --max-new-tokens 6"
    )
    put, stored = TextCache.put, []

    def dying(cache, *text):
        if len(stored) == 4:
            raise KeyboardInterrupt
        stored.append(put(cache, *text))

    with monkeypatch.context() as patch:
        patch.setattr(TextCache, "put", dying)
        with pytest.raises(SystemExit, match="130"):
            command(line)
    assert "Writing 6 texts" in command(f"{line} --output resumed.json")
    command(f"{line} --output whole.json --cache-dir fresh")
    assert "Writing" not in command(f"{line} --output table.md")

    resumed, whole = (json.loads(Path(f"{name}.json").read_text()) for name in ("resumed", "whole"))
    questions, aime = resumed["questions"], resumed["datasets"]["aime24"]
    assert questions == whole["questions"]
    assert all(q["rows"]["B2"] == q["rows"]["hub"] for q in questions)
    assert any(q["rows"]["B2"] != q["rows"]["run"] for q in questions)
    assert [(q["key"], q["trained_on"]) for q in questions if q["trained_on"]] == [("25", ["run"])]
    replies = [reply for q in questions if q["dataset"] == "aime24" for reply in q["rows"]["run"]]
    assert (aime["questions"], aime["rows"]["run"]["replies"]) == (3, 6)
    assert aime["rows"]["run"]["no_answer"] == sum(reply["answer"] is None for reply in replies) > 0
    assert aime["rows"]["run"]["cut_off"] == sum(reply["cut_off"] for reply in replies) > 0
    assert aime["rows"]["run"]["calibration"]["share_rated"] == 0
    assert "| this run | 0.00 [0.00, 56.15] |" in Path("table.md").read_text()
    assert "this run: 1 of these questions were in its training" in Path("table.md").read_text()


@pytest.mark.parametrize(
    "training", ["--reward verifiable --max-new-tokens 4", "sft --reward cor --max-new-tokens 512"]
)
def test_a_run_that_answers_is_evaluated_on_its_own_holdout_with_its_own_prompt(command, tiny, training):
    command(f"train.py {training} --debug --model {tiny()} --out run --steps 1")
    command("eval.py --run-dir run --limit 3 --max-new-tokens 4")
    command("eval.py --run-dir run --split train --max-new-tokens 1 --baselines none")

    results = json.loads(Path("run/eval/holdout-final.json").read_text())
    ((name, summary),) = results["datasets"].items()
    assert (summary["questions"], list(summary["rows"])) == (3, ["run", "B2"])
    assert summary["left_out"] == {"by --limit": results["data"][name]["holdout"] - 3}
    train = json.loads(Path("run/eval/train-final.json").read_text())["questions"]
    met = {json.dumps(q["prompt"]) for q in train if q["trained_on"]}
    assert met == set(map(json.dumps, drawn(Path("run"), 1).values())) != set()


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--benchmarks aime25", "give any of aime24, math500"),
        ("", "--model needs --benchmarks"),
        ("--benchmarks gpqa --pass-at 4", "Give a --temperature"),
        ("--benchmarks gpqa --pass-at 4 --num-eval-runs 2 --temperature 1", "from 1 to --num-eval-runs"),
        ("--benchmarks gpqa --data gpqa.csv", "write NAME=PATH"),
        ("--benchmarks gpqa --baselines B2", "is not a run"),
        ("--benchmarks gpqa --split dev", "Leave out --split"),
    ],
)
def test_flags_that_cannot_work_are_refused(command, flags, error):
    assert error in command(f"eval.py --model some/model {flags}", fails=True)
