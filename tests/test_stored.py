"""What earlier releases stored still opens. Never regenerate tests/stored/: add a folder for a new version.

Commit 02b25fb wrote v1. `HERE` stands for the folder that it was written in.
"""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import data
import grpo
from data.tables import rubric_file
from judge.author import TextCache
from judge.spend.ledger import Ledger
from tests.support import ROOT, dev_of, groups_of, metrics_of
from tests.support.models import assert_same, saved_weights


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(ROOT / "tests/stored/v1", ".", symlinks=True, dirs_exist_ok=True)
    for path in (path for kind in ("json", "jsonl", "yaml") for path in Path().rglob(f"*.{kind}")):
        path.write_text(path.read_text().replace("HERE", str(Path.cwd())))


def test_a_run_is_diagnosed_exported_and_resumed(command):
    weights, groups = saved_weights("own/final"), groups_of("own")

    command("eval.py why own")
    command("eval.py report own")
    command("train.py export own --output merged")
    command("train.py --resume --out own")
    assert torch.equal(saved_weights("own/final"), weights)
    command("train.py --resume --out own --steps 3")

    assert groups_of("own")[:2] == groups
    assert metrics_of("own")[2]["kl"] > 0
    moments = load_file("own/checkpoints/step-000003/optimizer/adamw-00001.safetensors")
    assert {int(value) for name, value in moments.items() if name.endswith(":step")} == {3}
    assert Path("merged/model.safetensors").exists()


@pytest.mark.parametrize("run", ["own", "ahead"])
def test_the_same_settings_give_the_same_run(command, run):
    command(f"train.py --config {run}/config.yaml --out again")

    assert [group["texts"] for group in groups_of("again")] == [group["texts"] for group in groups_of(run)]
    assert_same(saved_weights("again/final"), saved_weights(f"{run}/final"))  # Processors round differently.
    for new, old in zip(
        groups_of("again") + metrics_of("again"), groups_of(run) + metrics_of(run), strict=True
    ):
        assert new.keys() == old.keys()


def test_all_weights_and_completions_sampled_ahead_resume_to_the_same_end(command):
    weights, groups = saved_weights("ahead/final"), groups_of("ahead")
    shutil.rmtree("ahead/checkpoints/step-000003")

    command("train.py --resume --out ahead")

    assert (groups_of("ahead")[2]["texts"], groups_of("ahead")[2]["policy_version"]) == (
        groups[2]["texts"],
        1,
    )
    assert_same(saved_weights("ahead/final"), weights)


def test_a_bfloat16_run_goes_on_without_the_importance_weights_that_it_never_had(command):
    def letters(completions):
        return [len(set(text)) for text in completions]

    settings = yaml.safe_load(Path("halved/config.yaml").read_text())["settings"]
    own = {spec.name: settings[spec.name] for spec in fields(grpo.Config) if spec.name in settings}
    shutil.copytree("halved", "from-python")

    command("train.py --resume --out halved --steps 2")
    for steps in (2, 3):
        config = grpo.Config(**own | {"out": "from-python", "resume": True, "steps": steps})
        grpo.train(config, ["the cat", "one dog"], letters)

    assert not any("capped_share" in row for row in metrics_of("halved") + metrics_of("from-python"))


def test_its_verdicts_are_not_paid_for_again_and_it_evaluates(command):
    shutil.rmtree("judged/checkpoints")
    command("eval.py --run-dir judged --limit 1 --baselines none --output again.json")
    shutil.rmtree("judged/final")
    command("train.py --resume --out judged")

    (row,) = metrics_of("judged")
    assert (row["judge/cache_hits"], row.get("judge/calls", 0)) == (1, 0)
    new, old = (json.loads(Path(name).read_text()) for name in ("again.json", "results.json"))
    assert (new.keys(), new["questions"]) == (old.keys(), old["questions"])


def test_a_run_with_a_ledger_a_normaliser_and_evaluations_resumes(command, server):
    assert Ledger(Path("paid/spend")).totals()["dollars"] == pytest.approx(0.00288925)

    command("train.py --resume --out paid --steps 3")

    assert [group["normaliser"]["steps"] for group in groups_of("paid")] == [0, 1, 2]
    assert [row["step"] for row in dev_of("paid")[0]] == [0, 1, 2, 3]
    assert Path("paid/checkpoints/best/state.json").exists()
    assert Ledger(Path("paid/spend")).totals()["calls"] == 4 + len(server.requests)


def test_prepared_and_rated_data_rubrics_and_texts():
    assert data.load("sample", "sample.parquet") == data.load("sample", "questions.jsonl")
    rated = {example.question: example for example in data.load("s1k", "rated.jsonl")}["Count the bricks."]
    assert (rated.split, rated.meta["key"]) == ("train", "12")
    assert rated.meta["thinking"].endswith("Clarity=5/10]")
    rubrics = rubric_file.read("rubrics.jsonl")
    assert (rubrics.step, [text for by_id in rubrics.texts.values() for text in by_id.values()]) == (
        1,
        ["jzzzzz"] * 2,
    )
    key = "eeb3cfe08e0e4b268fb214a520c7e72f5822df9d1b1e1ba763bf358d1e1fe2e3"
    assert TextCache("cache").get(key) == ("jzzzzz", True)
