"""Whole runs against a provider that is busy, down or unpriced. None of that may change a weight."""

import time
from pathlib import Path

import pytest
import torch
import yaml

from tests.support import groups_of, metrics_of
from tests.support.models import saved_weights
from tests.support.recipes import dishes, save_writer
from tests.support.server import failure


@pytest.fixture
def train(command, server, tiny):
    """Each run has a cache of its own."""
    line = f"train.py --reward functional --model {save_writer(tiny)} --data {dishes()} --judge openai:m"
    line += " --steps 3 --prompts-per-step 2 --num-generations 4 --max-new-tokens 3 --lora-rank 2 --lr 0.01"
    return lambda name, flags="", **how: command(
        f"{line} --out {name} --cache-dir {name}-cache {flags}", **how
    )


def from_step_two(server, run, begin):
    """Call `begin` at the first call after step 1, and give that call the outage's response."""

    def script(request):
        if Path(run, "groups/step-000001.jsonl").exists():
            server.script = lambda request: None
            begin()
        return server.down

    server.script = script


def assert_undisturbed(run):
    assert [row["unscored_share"] for row in metrics_of(run)] == [0, 0, 0]
    assert any(row["grad_norm"] for row in metrics_of(run)[1:])
    assert [(g["id"], g["stages"]) for g in groups_of(run)] == [
        (g["id"], g["stages"]) for g in groups_of("calm")
    ]
    assert torch.equal(saved_weights(f"{run}/final"), saved_weights("calm/final"))


def test_J2_429s_on_end_and_an_outage_with_a_resume_leave_the_weights_of_a_calm_run(train, command, server):
    train("calm")

    # The fixture's waits are a thousandth of the real ones, so this is as long as minutes.
    def limit():
        end, refusal = time.monotonic() + 1, failure(429, headers={"retry-after-ms": 1})
        server.script = lambda request: refusal if time.monotonic() < end else None

    before = len(server.requests)
    from_step_two(server, "limited", limit)
    train("limited")
    assert len(server.requests) > 2 * before + 4
    assert_undisturbed("limited")

    from_step_two(server, "broken", lambda: setattr(server, "down", failure(500)))
    assert "has answered no call" in train("broken", "--judge-patience 0.5", fails=True)
    assert [path.name for path in Path("broken/checkpoints").glob("step-*")] == ["step-000001"]
    server.down = None
    command("train.py --resume --out broken")
    assert_undisturbed("broken")


def test_a_resume_may_add_the_prices_that_its_run_lacked(train, command, server):
    train("run", "--steps 1")
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    for name in ("judge_tier", "judge_patience"):  # 02b25fb recorded neither.
        del stored["settings"][name]
    Path("run/config.yaml").write_text(yaml.safe_dump(stored))
    server.model = "mine"

    assert "--judge-prices" in command("train.py --resume --out run --steps 2", fails=True)
    command("train.py --resume --out run --steps 2 --judge-prices 1 0.5 2 openai:other=0,0,0")
    command("train.py --resume --out run --steps 3")

    assert [row["judge/microdollars"] > 0 for row in metrics_of("run")] == [True] * 3
