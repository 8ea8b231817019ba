"""`train.py export`."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import grpo
from tests.support.models import PROMPTS, letter_a, tiny_config

IDS = torch.tensor([[1, 5, 9, 20, 7, 4]])
GENERATION = {"eos_token_id": [2, 7], "top_k": 3}  # save_pretrained refuses top_k without do_sample.


def logprobs(model, adapter=None):
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return (PeftModel.from_pretrained(loaded, adapter) if adapter else loaded)(IDS).logits.log_softmax(-1)


def trained(model, out, **settings):
    return grpo.train(tiny_config(model, out=out, steps=2, save_every=1, **settings), PROMPTS, letter_a)


@pytest.mark.parametrize("rank", [4, 0])
def test_a_run_and_its_checkpoint_load_in_plain_transformers(tiny, command, rank):
    model = tiny(tie_word_embeddings=True, generation=GENERATION)
    trained(model, "run", lora_rank=rank)

    for source, weights in (("run", "run/final"), ("run/checkpoints/step-000001",) * 2):
        command(f"train.py export {source} --output new/model")

        expected = logprobs(model, weights) if rank else logprobs(weights)
        torch.testing.assert_close(logprobs("new/model"), expected, atol=1e-4, rtol=0)
        assert (expected - logprobs(model)).abs().mean() > 0.01
        assert not Path("new/model/adapter_config.json").exists()
        assert json.loads(Path("new/model/generation_config.json").read_text()).items() >= GENERATION.items()
        ours, theirs = (AutoTokenizer.from_pretrained(name) for name in ("new/model", model))
        assert (ours.get_vocab(), ours.chat_template) == (theirs.get_vocab(), theirs.chat_template)
        shutil.rmtree("new")


def test_a_run_that_began_from_an_adapter_is_exported_even_after_a_move(tiny, command):
    trained(str(trained(tiny(), "first") / "final"), "second")
    expected = logprobs("second/base", "second/final")
    shutil.rmtree("first")
    Path("second").rename("moved")

    command("train.py export moved --output exact")
    command("train.py export moved/checkpoints/step-000002 --output half --dtype bfloat16")

    torch.testing.assert_close(logprobs("exact"), expected, atol=1e-4, rtol=0)
    assert AutoModelForCausalLM.from_pretrained("half").dtype == torch.bfloat16
    assert (
        (logprobs("half") - expected).abs().mean() < 0.05 < (logprobs("moved/base") - expected).abs().mean()
    )


def test_a_checkpoint_that_lost_its_tokenizer_is_refused(tiny, command):
    shutil.copytree(tiny(), "bare", ignore=shutil.ignore_patterns("tokenizer*"))

    assert "has no tokenizer" in command("train.py export bare --output new", fails=True)


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(tiny, command):
    Path("empty").mkdir()
    Path("taken").mkdir()
    Path("taken/notes").write_text("mine")

    for line, said in {
        f"{tiny()} --output taken": "exists and is not an empty folder",
        f"{tiny()} --output taken/notes": "exists and is not an empty folder",
        f"{tiny()} --output taken/notes/model": "cannot write",
        "missing --output new": "is not a folder",
        "empty --output new": "cannot load the model",
        "--output new": "export needs a run",
        tiny(): "export needs a run",
    }.items():
        assert said in command(f"train.py export {line}", fails=True)
    assert sorted(map(str, Path().rglob("*"))) == ["empty", "taken", "taken/notes"]
    assert Path("taken/notes").read_text() == "mine"
