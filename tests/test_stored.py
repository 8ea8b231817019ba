"""What earlier releases stored still opens. Never regenerate tests/stored/: add a folder for a new version.

In v1, `own`, `judged` and the verdicts are from the first release, which had no normaliser, ledger or dev/.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import data
from data.tables import rubric_file
from judge.author import TextCache
from judge.spend.ledger import Ledger
from tests.support import ROOT, dev_of, groups_of, metrics_of
from tests.support.models import saved_weights


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(ROOT / "tests/stored/v1", ".", symlinks=True, dirs_exist_ok=True)
    for path in (path for kind in ("json", "jsonl", "yaml") for path in Path().rglob(f"*.{kind}")):
        path.write_text(path.read_text().replace("HERE", str(Path.cwd())))


def test_a_run_of_the_first_release_is_diagnosed_exported_and_resumed(command):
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


def test_its_verdicts_are_not_paid_for_again_and_it_evaluates(command):
    shutil.rmtree("judged/checkpoints")
    command("eval.py --run-dir judged --limit 1 --baselines none --output results.json")
    shutil.rmtree("judged/final")
    command("train.py --resume --out judged")

    (row,) = metrics_of("judged")
    assert (row["judge/cache_hits"], row.get("judge/calls", 0)) == (1, 0)
    assert len(json.loads(Path("results.json").read_text())["questions"]) == 1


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
    key = "6e91618738e929398394fc944e77c4a5b399081d92dc9c9341bf30350b397f4d"
    assert TextCache("cache").get(key) == ("jzzzzz", True)
