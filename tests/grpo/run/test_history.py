"""Reading runs that are cut short or damaged."""

import shutil
from pathlib import Path

import pytest
import yaml

from grpo.run.history import History
from grpo.types import RunError
from tests.support import metrics_of
from tests.support.why import short_run


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("history"))
        return short_run(tiny, lambda completions: [1, 1, 1, 1]).resolve()


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained, "run"))


@pytest.mark.parametrize("change", [{"method": None}, {"targets": {"hard": 0.5}}, {"parts": {"odd": 1}}])
def test_a_damaged_description_is_named(run, change):
    path = run / "config.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | change))

    with pytest.raises(RunError, match=r"config\.yaml .*damaged"):
        History(run)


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
