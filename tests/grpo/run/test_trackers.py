"""What a run leaves beside its records: TensorBoard's file, the report, and names that the docs explain."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import grpo
from grpo.types import RunError
from tests.support import ROOT, dev_of, groups_of, metrics_of, write_lines
from tests.support.models import PROMPTS, letter_a, tiny_config
from tests.support.recipes import dishes, save_writer


def train(model, reward=letter_a, **settings):
    return grpo.train(tiny_config(model, **settings), PROMPTS, reward)


def test_tensorboard_reads_every_metric_and_each_step_once_after_a_resume(tiny):
    run = train(tiny(), save_every=1, kl_penalty=0)
    shutil.rmtree(run / "checkpoints/step-000003")  # As after a kill: step 3 is recorded, and is run again.
    train(tiny(), steps=4, kl_penalty=0, resume=True)

    board, rows = EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False), metrics_of(run)
    board.Reload()

    assert set(board.Tags()["scalars"]) == rows[0].keys() - {"step", "kl"}  # kl is null.
    for name in board.Tags()["scalars"]:
        assert [event.step for event in board.Scalars(name)] == [1, 2, 3, 4]
        assert [event.value for event in board.Scalars(name)] == pytest.approx([row[name] for row in rows])


def test_tensorboard_can_be_off(tiny):
    assert not (train(tiny(), steps=1, tensorboard=False) / "tensorboard").exists()


def test_a_missing_wandb_is_refused_before_any_weights_load(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    monkeypatch.setattr("grpo.model.policy.load_model", lambda *_: pytest.fail("weights were loaded"))

    with pytest.raises(RunError, match="--wandb mine: wandb is not installed"):
        train(tiny(), wandb="mine")


def test_a_run_that_stops_on_an_error_has_a_report(tiny):
    def reward(completions, trainer_state):
        return None if trainer_state.global_step else letter_a(completions)

    with pytest.raises(RunError, match="must return 4 numbers"):
        train(tiny(), reward, out="run")

    assert groups_of("run")[0]["prompt"] in Path("run/report.html").read_text()


def test_a_tracker_or_report_that_fails_is_only_a_warning(tiny, capsys):
    run = train(tiny(), steps=1, tensorboard=False)
    (run / "tensorboard").touch()
    (run / "report.html").unlink()
    (run / "report.html").mkdir()

    train(tiny(), steps=2, resume=True)

    shown = capsys.readouterr().out
    assert "warning: TensorBoard will lack metrics" in shown
    assert "warning: report.html was not written" in shown
    assert (run / "final").is_dir()


def test_the_glossary_has_every_metric_and_record_field_of_real_runs(tiny, command, server):
    small = "--debug --steps 1 --max-new-tokens 8 --min-new-tokens 0 --importance-cap 2"
    small += " --eval-every 1 --eval-prompts 2"
    judged, writer = f"--data {dishes(4, dev=2)} --judge openai:m", save_writer(tiny)
    lines = [
        f"--reward functional {small} --model {writer} {judged}",
        f"--reward format {small} --model {writer} {judged}",
        f"--reward rubric {small} --model {tiny()} {judged}",
        f"--reward verifiable {small} --model {tiny()} --data medqa={keyed()}",
        f"--reward fairness {small} --model {tiny()} --prompts-per-step 2",
        f"sft --reward functional {small} --model {tiny()} {judged} --max-new-tokens 200",
    ]
    names = set()
    for run, line in enumerate(lines):
        command(f"train.py {line} --out {run}")
        assert Path(f"{run}/report.html").exists()
        names |= {re.sub("^task/[^/]+", "task/TASK", name) for name in metrics_of(str(run))[0]}
        rows, records = dev_of(str(run))
        own = {re.sub("^dev/(task/[^/]+/)?", "dev/", name) for name in rows[0]}
        names |= {re.sub("^dev/(reward/|judge/)", r"\1", name) for name in own} | records[0][0].keys()
        names |= {path.name + "/" * path.is_dir() for path in Path(str(run)).glob("[!.]*")}
        for group in groups_of(str(run)):
            inner = [group.get("advantages"), group.get("cause"), group.get("normaliser"), *group["passes"]]
            names |= {name for fields in (group, *inner) for name in fields or ()}

    page = (ROOT / "docs/runs.md").read_text()
    assert {"reward/spearman", "judge/microdollars", "divisor", "spend/"} <= names
    assert {name for name in names if not re.search(f"`{name}(`|step-N)", page)} == set()


def keyed():
    rows = [{"question": f"why {n}", "options": {"A": "y", "B": "n"}, "answer_idx": "A"} for n in range(60)]
    return write_lines("keyed.jsonl", rows)
