"""Resuming, `final/`, and the run folder's guards."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

import grpo
from grpo.model import weights
from grpo.model.loading import load_model
from grpo.run import checkpoint, folder, lock
from grpo.runtime.world import World
from grpo.types import RunError
from tests.support import groups_of, metrics_of
from tests.support.models import PROMPTS, letter_a, make_learner, saved_weights, tiny_config


def train(model, prompts=PROMPTS, **settings):
    return grpo.train(tiny_config(model, **settings), prompts, letter_a)


def without(path, key):
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != key}))


def untimed(run):
    return [{name: value for name, value in row.items() if "seconds" not in name} for row in metrics_of(run)]


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_F3_a_resumed_run_is_bit_identical_to_an_unbroken_one(tiny, lora_rank):
    unbroken = train(tiny(), steps=7, lora_rank=lora_rank)
    for steps in (2, 3, 4, 7):  # An epoch ends at step 3.
        train(tiny(), steps=steps, lora_rank=lora_rank, out="pieces", resume=True)

    assert torch.equal(saved_weights("pieces/final"), saved_weights(unbroken / "final"))
    assert groups_of("pieces") == groups_of(unbroken)
    assert untimed("pieces") == untimed(unbroken)


@pytest.mark.parametrize("normaliser", ["ema", "minmax"])
def test_a_resumed_run_has_the_normaliser_of_an_unbroken_one(tiny, normaliser):
    settings = {"normaliser": normaliser, "task_scale": ("default=3",), "divide_by_std": False}
    unbroken = train(tiny(), **settings)
    for steps in (2, 3):
        train(tiny(), steps=steps, out="pieces", resume=True, **settings)

    assert groups_of("pieces") == groups_of(unbroken)
    assert [group["normaliser"]["steps"] for group in groups_of("pieces")] == [0, 0, 1, 1, 2, 2]


def test_steps_after_the_last_checkpoint_are_redone_and_recorded_once(tiny):
    run = train(tiny(), steps=5, save_every=3)
    expected = untimed(run)
    (run / "checkpoints/step-000005").rename(run / "checkpoints/.step-000005.partial")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "rew')

    train(tiny(), steps=5, resume=True)

    assert untimed(run) == expected


def test_only_the_newest_checkpoints_stay(tiny):
    assert list(folder.checkpoints(train(tiny(), steps=5, save_every=1))) == [4, 5]


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_exported_weights_give_the_same_logits_in_plain_libraries(tiny, lora_rank, monkeypatch):
    monkeypatch.setattr(weights, "FILE_BYTES", 20_000)
    policy = make_learner(
        tiny("qwen3", tie_word_embeddings=True), lora_rank=lora_rank, shared_prompt=False
    ).policy
    checkpoint.save_final(policy, AutoTokenizer.from_pretrained(policy.source), Path(), World())

    loaded = (AutoPeftModelForCausalLM if lora_rank else AutoModelForCausalLM).from_pretrained("final")

    ids = torch.tensor([[1, 5, 9, 20]])
    torch.testing.assert_close(loaded(ids).logits, policy.model(ids).logits)
    assert lora_rank or len(list(Path("final").glob("*.safetensors"))) > 1


def test_F4_starting_from_an_adapter_has_no_kl_and_keeps_what_it_learned(tiny):
    first = train(tiny(), steps=5, lr=0.05)

    second = train("", ref_model=str(first / "final"), steps=1, lr=0)

    ids = torch.tensor([[1, 5, 9, 20]])
    before, after = (
        AutoPeftModelForCausalLM.from_pretrained(run / "final")(ids).logits for run in (first, second)
    )
    assert metrics_of(second)[0]["kl"] < 1e-10
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)


def test_a_small_adapter_survives_a_merge_in_bfloat16(tiny):
    shutil.copytree(tiny(), "base", ignore=shutil.ignore_patterns("*.safetensors"))
    load_model(tiny(), torch.bfloat16).save_pretrained("base")
    policy = make_learner("base", trained=False).policy
    with torch.no_grad():
        for layer in policy.lora_layers().values():
            layer.lora_B["default"].weight.normal_(std=2e-4, generator=torch.Generator().manual_seed(0))
    weights.export(policy, Path("adapter"), writes=True)

    base, exact, merged, again = (
        torch.cat([parameter.flatten().float() for parameter in load_model(*way).parameters()])
        for way in [("base", torch.float32), ("adapter", torch.float32), *[("adapter", torch.bfloat16)] * 2]
    )

    def share_kept(rounded):
        return ((rounded - base) @ (exact - base) / (exact - base).square().sum()).item()

    assert share_kept(exact.bfloat16().float()) < 0.5
    assert share_kept(merged) == pytest.approx(1, abs=0.1)
    assert torch.equal(merged, again)
    assert torch.equal(merged[exact == base], base[exact == base])


def test_the_merged_model_of_a_failed_start_is_not_reused(tiny):
    first, second = (str(train(tiny(), steps=1, seed=seed) / "final") for seed in (1, 2))
    shutil.copytree(tiny(), "cut")
    Path("cut/model.safetensors").write_bytes(Path(tiny(), "model.safetensors").read_bytes()[:5000])
    with pytest.raises(RunError, match=r"cannot load the model .*cut"):
        train(first, ref_model="cut", out="run")

    train(second, steps=1, out="run")

    torch.testing.assert_close(
        *(load_model(name, torch.float32).state_dict() for name in ("run/base", second))
    )


def test_resume_keeps_a_finished_run_whose_checkpoints_are_gone(tiny):
    run = train(tiny(), steps=1)
    shutil.rmtree(run / "checkpoints")

    with pytest.raises(RunError, match="its checkpoints are gone"):
        train(tiny(), resume=True)
    assert (run / "final").is_dir()
    assert len(metrics_of(run)) == 1


def test_another_reference_model_gives_kl_from_the_start(tiny):
    assert metrics_of(train(tiny(), ref_model=tiny("qwen3"), steps=1))[0]["kl"] > 0.1


def test_a_run_is_never_overwritten(tiny):
    train(tiny(), steps=1, out="run")
    Path("notes").mkdir()
    Path("notes/mine.txt").touch()

    with pytest.raises(RunError, match="already holds a run"):
        train(tiny(), out="run")
    with pytest.raises(RunError, match="not an empty folder"):
        train(tiny(), out="notes")
    with lock.held(Path("run")), pytest.raises(RunError, match="another job is training"):
        train(tiny(), out="run", resume=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.5}, "--lr was 0.01 and is now 0.5"),
        ({"prompts": PROMPTS[1:]}, "data of prompts"),
        ({"steps": 1}, "past --steps 1"),
    ],
)
def test_resume_refuses_another_experiment(tiny, change, message):
    train(tiny(), steps=2)

    with pytest.raises(RunError, match=message):
        train(tiny(), resume=True, **change)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: shutil.rmtree(path / "optimizer"), "missing from optimizer"),
        (lambda path: (path / "adapter_model.safetensors").write_text("half"), "is damaged"),
        (lambda path: (path / "adapter_model.safetensors").unlink(), "is incomplete"),
        (lambda path: (path / "state.json").write_text('{"format": 2}'), "has format 2"),
        (lambda path: without(path / "state.json", "checksum"), "is damaged"),
        (lambda path: without(path / "state.json", "normaliser"), "is damaged"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tiny, damage, message):
    damage(train(tiny(), steps=1) / "checkpoints/step-000001")

    with pytest.raises(RunError, match=message):
        train(tiny(), resume=True)
