"""Reading runs that are older, cut short or damaged."""

import shutil
from pathlib import Path

import pytest
import yaml

from grpo.run.history import History
from grpo.types import RunError
from tests.support import groups_of, metrics_of
from tests.support.why import rewrite, short_run


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("history"))
        return short_run(tiny, lambda completions: [1, 1, 1, 1]).resolve()


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained, "run"))


def test_an_older_run_gets_the_causes_that_the_loop_would_have_recorded(run):
    recorded = [(group["cause"], group["near"]) for group in groups_of(run)]
    rewrite(run, lambda group: {k: v for k, v in group.items() if k not in ("cause", "near", "normaliser")})
    description = yaml.safe_load((run / "config.yaml").read_text())
    for name in ("task_scale", "task_weight", "normaliser", "normaliser_decay", "normaliser_floor"):
        del description["settings"][name]
    (run / "config.yaml").write_text(yaml.safe_dump(description))

    found = [(group["cause"], group["near"]) for _, groups in History(run).steps() for group in groups]

    assert found == recorded
    assert {cause["cause"] for cause, _ in found} == {"too easy"}


@pytest.mark.parametrize("kept", [0, -9])
def test_what_a_kill_left_unfinished_is_not_read(run, kept):
    rows, last = metrics_of(run), run / "groups/step-000003.jsonl"
    last.write_bytes(last.read_bytes()[:kept])
    (run / "metrics.jsonl").write_bytes((run / "metrics.jsonl").read_bytes()[:-9])

    history = History(run)

    assert [step for step, _ in history.steps()] == [1, 2]
    assert history.metrics() == rows[:2]


@pytest.mark.parametrize("line", [b'{"step": 2, "sl', b"[1]", b'{"step": 2}', b"\xff\xfe\xfd"])
def test_damage_in_the_middle_is_an_error_and_not_a_smaller_count(run, line):
    with (run / "groups/step-000002.jsonl").open("ab") as file:
        file.write(line + b"\n")

    with pytest.raises(RunError, match=r"step-000002\.jsonl line 3 is damaged"):
        list(History(run).steps())


def test_a_resume_that_removes_a_step_under_the_reader_is_an_error(run):
    history = History(run)
    (run / "groups/step-000003.jsonl").unlink()

    with pytest.raises(RunError, match="Try again"):
        list(history.steps())
