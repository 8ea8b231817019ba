"""A run outlives what it started from, and the working folder."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

import grpo
from grpo.run import folder
from grpo.types import RunError
from tests.support import metrics_of, write_lines
from tests.support.models import PROMPTS, letter_a, saved_weights, tiny_config


def train(model, out, reward=letter_a, **settings):
    return grpo.train(
        tiny_config(model, **{"steps": 1, "out": out, "resume": True} | settings), PROMPTS, reward
    )


def evaluate(command, run):
    write_lines("sums.jsonl", [{"question": "one and one", "answer": "#### 2"}])
    return command(f"eval.py --run-dir {run} --benchmarks gsm8k --data gsm8k=sums.jsonl")


@pytest.mark.parametrize("rank", [0, 4])
def test_a_run_goes_on_when_its_start_and_reference_are_pruned(tiny, command, rank):
    train(tiny(), "first", steps=2, save_every=1, lora_rank=rank)
    start, reference = "first/checkpoints/step-000001", "first/checkpoints/step-000002"
    unbroken = train(start, "unbroken", steps=2, ref_model=reference)
    train(start, "run", ref_model=reference)
    shutil.rmtree("first")

    train(start, "run", steps=2, ref_model=reference)

    assert torch.equal(saved_weights("run/final"), saved_weights(unbroken / "final"))
    command("train.py export run --output merged")
    evaluate(command, "run")


def test_a_run_goes_on_when_its_start_is_extended(tiny):
    train(tiny(), "first", lora_rank=0)
    unbroken = train("first", "unbroken", steps=2)
    train("first", "run")
    assert all(path.stat().st_nlink == 3 for path in Path("run/base").glob("*.safetensors"))
    train(tiny(), "first", lora_rank=0, steps=2)

    train("first", "run", steps=2)

    assert torch.equal(saved_weights("run/final"), saved_weights(unbroken / "final"))


def test_a_run_goes_on_when_another_trainer_writes_over_its_start(tiny):
    shutil.copytree(tiny(), "sft")
    Path("sft/trainer_state.json").write_text("{}")
    unbroken = train("sft", "unbroken", steps=2)
    train("sft", "run")
    weights = Path("sft/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4000] + bytes(4000))

    train("sft", "run", steps=2)

    assert Path("run/base/model.safetensors").read_bytes() == Path(tiny(), weights.name).read_bytes()
    assert torch.equal(saved_weights("run/final"), saved_weights(unbroken / "final"))


def test_what_a_pruned_start_was_trained_on_still_counts(tiny):
    from evals import lineage
    from evals.writers import Model

    train(tiny(), "first", steps=2, save_every=1)
    train("first/checkpoints/step-000001", "run", seed=1)
    before = list(lineage.drawn(Model.find("run")))
    shutil.rmtree("first/checkpoints/step-000001")

    assert list(lineage.drawn(Model.find("run"))) == before


def test_a_run_keeps_its_revision_of_a_hub_model(tiny, command, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = Path("hub/models--some--model")

    def publish(model, commit):
        shutil.copytree(model, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)

    publish(tiny(), "a" * 40)
    unbroken = train("some/model", "unbroken", steps=2)
    train("some/model", "run")
    assert json.loads(Path("run/final/adapter_config.json").read_text())["revision"] == "a" * 40
    publish(tiny("qwen3"), "b" * 40)

    train("some/model", "run", steps=2)
    command("train.py export run --output merged")
    command("train.py export unbroken --output expected")

    assert folder.describe(Path("run"))["revisions"] == {"some/model": "a" * 40}
    assert torch.equal(saved_weights("merged"), saved_weights("expected"))
    assert torch.equal(saved_weights("run/final"), saved_weights(unbroken / "final"))
    assert json.loads(Path("merged/config.json").read_text())["model_type"] == "llama"
    evaluate(command, "run")


def test_final_stays_while_a_run_is_extended_and_is_not_taken_for_its_result(tiny, command):
    from evals.writers import Model

    def failing(completions, trainer_state):
        assert trainer_state.global_step < 2
        return letter_a(completions)

    before = saved_weights(train(tiny(), "run") / "final").clone()
    with pytest.raises(RunError):
        train(tiny(), "run", failing, steps=4)

    assert torch.equal(saved_weights("run/final"), before)
    assert [Model.find(path).step for path in ("run", "run/final")] == [2, 1]
    assert "still that of step 1" in command("train.py export run --output merged", fails=True)
    train(tiny(), "run", steps=4)
    assert Model.find("run/final").step == 4


@pytest.mark.parametrize("out", ["run", ""])
def test_a_reward_may_change_the_working_folder(tiny, out):
    shutil.copytree(tiny(), "model")
    home, away = Path.cwd(), Path("away").resolve()
    away.mkdir()

    def wandering(completions):
        os.chdir(away)
        return letter_a(completions)

    run = train("model", out, wandering, steps=2, resume=False, lora_rank=0)

    assert len(metrics_of(run)) == 2
    assert (run / "final/config.json").exists()
    assert folder.describe(run)["settings"]["model"] == str(home / "model")
    assert list(away.iterdir()) == []
