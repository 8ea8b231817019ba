import importlib
import os
import shlex
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SAMPLES
from tests.support.server import JudgeServer

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=100,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the user's keys, judge cache or runs, and none can reach a real provider."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_", "REWARD_", "USE_CONTRASTIVE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


HF_HOME = os.environ.get("HF_HOME") or os.path.expanduser(
    os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
)


@pytest.fixture(scope="session")
def samples():
    """The folder of real rows from public data sets, which may not be shipped with the project."""
    if not SAMPLES.is_dir():
        pytest.skip(f"the real samples are not at {SAMPLES}; set GLASS_GRPO_SAMPLES")
    return SAMPLES


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny("qwen3", **config) is the folder of a two-layer model with random weights."""
    from tests.support.models import save_tiny

    made = {}

    def folder(kind="llama", **config):
        key = repr((kind, config))
        if key not in made:
            made[key] = str(save_tiny(tmp_path_factory.mktemp(kind), kind, **config))
        return made[key]

    return folder


@pytest.fixture
def server(monkeypatch):
    """An OpenAI-compatible judge on loopback, which `openai:` judges reach."""
    monkeypatch.setattr("judge.backends.client.FIRST_WAIT", 0.001)
    with JudgeServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", running.key)
        yield running


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `train.py ...`, `eval.py ...` or `data ...` here. Returns what it printed, or its one error."""

    def run(line, fails=False):
        program, *arguments = shlex.split(line)
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        module = {"train.py": "train", "eval.py": "eval", "data": "data.__main__"}[program]
        main = importlib.import_module(module).main
        if not fails:
            main()
            return capsys.readouterr().out
        with pytest.raises(SystemExit, match="2"):
            main()
        (error,) = capsys.readouterr().err.splitlines()
        return error

    return run
