"""Which checkpoints stay, and what a folder from elsewhere can do."""

import os
import pickle
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import torch

import grpo
from grpo.run import folder
from grpo.types import RunError
from tests.support import metrics_of, write_lines
from tests.support.models import PROMPTS, letter_a, tiny_config


def train(model, dev_rewards=(), **settings):
    def reward(prompts, completions, trainer_state):
        return [dev_rewards[trainer_state.global_step]] if prompts[0] == "dev" else letter_a(completions)

    config = tiny_config(model, out="run", resume=True, eval_every=int(bool(dev_rewards)), **settings)
    return grpo.train(config, PROMPTS, reward, dev_prompts=["dev"] if dev_rewards else ())


def test_the_best_on_the_dev_split_is_saved_and_outlives_pruning_and_resumes(tiny, capsys):
    rewards, settings = [0, 1, 5, 2, 5, 3, 9, 0], {"save_every": 0, "keep_checkpoints": 1}

    run = train(tiny(), rewards, steps=5, **settings)
    assert (list(folder.checkpoints(run)), os.readlink(run / "checkpoints/best")) == ([2, 5], "step-000002")
    assert f"with dev/reward 5, is {Path.cwd()}/run/checkpoints/step-000002" in capsys.readouterr().out

    train(tiny(), rewards, steps=7, **settings)
    assert (list(folder.checkpoints(run)), os.readlink(run / "checkpoints/best")) == ([6, 7], "step-000006")


def test_one_changed_bit_is_found_and_the_older_checkpoint_named(tiny):
    file = train(tiny(), steps=2, save_every=1) / "checkpoints/step-000002/adapter_model.safetensors"
    content = file.read_bytes()
    file.write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])

    with pytest.raises(RunError, match=r"not those that were saved\. Move it away.*step-000001"):
        train(tiny())


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "place", ["config.yaml", "state.json", "adapter_model.safetensors", "adapter_model.bin"]
)
def test_a_run_from_elsewhere_runs_no_code(tiny, place):
    saved = train(tiny(), steps=1) / "checkpoints/step-000001"
    if place == "config.yaml":
        Path("run/config.yaml").write_text("settings: !!python/object/apply:os.mkdir [ran]")
    else:
        (saved / place.replace(".bin", ".safetensors")).unlink()
        (saved / place).write_bytes(pickle.dumps(Payload()))

    with pytest.raises(RunError, match=r"damaged|incomplete"):
        train(tiny())
    assert not Path("ran").exists()


def test_a_run_resumes_with_the_lock_files_that_a_kill_leaves(tiny):
    run = train(tiny(), steps=1)
    (run / f".job-node7-{'0' * 32}").write_text("0")

    assert list(folder.checkpoints(train(tiny(), steps=2))) == [1, 2]


def test_a_copied_run_resumes(tiny):
    shutil.move(train(tiny(), [0, 1, 0], steps=1), "first")
    shutil.copytree("first", "run")  # This turns the link to the best into a folder.

    assert list(folder.checkpoints(train(tiny(), [0, 1, 0], steps=2))) == [1, 2]
    assert os.readlink("run/checkpoints/best") == "step-000001"


@pytest.fixture
def line(tiny):
    write_lines("rows.jsonl", [{"prompt": prompt} for prompt in PROMPTS])
    Path("mine.py").write_text("def pay(completions): return [len(set(text)) for text in completions]")
    shutil.copytree(tiny(), "model")
    return "train.py --reward mine.py:pay --data rows.jsonl --max-new-tokens 6 --prompts-per-step 1 --lr 0.01"


def test_a_start_whose_weights_were_replaced_is_refused_until_they_are_back(tiny, command, line):
    command(f"{line} --model model --steps 1 --out run")
    shutil.move("model", "original")
    shutil.copytree(tiny(initializer_range=0.1), "model")

    write_lines("sums.jsonl", [{"question": "one and one", "answer": "#### 2"}])
    for use in ("train.py --resume --out run", "train.py export run --output merged"):
        assert "does not hold the weights that this run began with" in command(use, fails=True)
    evaluate = "eval.py --run-dir run --benchmarks gsm8k --data gsm8k=sums.jsonl"
    assert "does not hold the weights" in command(evaluate, fails=True)

    command("train.py --resume --out run --steps 2 --model original")
    shutil.rmtree("original")
    assert "there is no such folder" in command("train.py --resume --out run", fails=True)


def test_a_project_may_move(command, line, monkeypatch):
    command(f"{line} --model model --steps 1 --out run")
    Path("elsewhere").mkdir()
    for name in ("model", "mine.py", "rows.jsonl", "run"):
        shutil.move(name, "elsewhere")
    monkeypatch.chdir("elsewhere")

    assert "Resuming after step 1" in command(f"{line} --model model --steps 2 --out run --resume")


def test_a_dry_run_and_the_check_refuse_what_the_start_would(command, line):
    command(f"{line} --model model --steps 1 --out run")

    assert "would not start: cannot resume" in command("train.py --resume --lr 0.5 --dry-run")
    assert "--lr was 0.01" in command("train.py --resume --lr 0.5 --check", fails=True)


@pytest.mark.parametrize("kind", [Decimal, np.float32, np.ones, bytes, date.fromordinal])
def test_a_changed_value_that_json_lacks_is_other_data(tiny, kind):
    def run(value):
        config = tiny_config(tiny(), steps=1, out="run", resume=True)
        grpo.train(config, [{"prompt": "hi", "key": kind(value)}], letter_a)

    run(1), run(1)
    with pytest.raises(RunError, match="the data of prompts is not the same"):
        run(2)


def test_scores_of_a_reward_that_was_mended_since_do_not_hold_the_best_place(command, line):
    line += " --model model --eval-data rows.jsonl --eval-every 1 --out run --resume"
    Path("faulty.py").write_text("def pay(completions): return [100] * len(completions)")
    command(f"{line} --steps 1".replace("mine.py", "faulty.py"))

    assert "scores them changed, so this does not compare with step 1" in command(f"{line} --steps 2")
    assert os.readlink("run/checkpoints/best") == "step-000002"


def test_a_reward_may_switch_gradients_off(tiny):
    def reward(completions):
        torch.set_grad_enabled(False)
        return letter_a(completions)

    with torch.enable_grad():
        assert metrics_of(grpo.train(tiny_config(tiny(), steps=2), PROMPTS, reward))[1]["kl"] > 0
