"""An installation claims only `grpo` and `glass_grpo`, and works in a project that has our other names."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, metrics_of, write_lines

PIP = (sys.executable, "-m", "pip")
OWN_REWARD = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from data.prepare import scaled
from glass_grpo.rewards.alignment import spearman

def fixed(completions):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        one = pool.submit(spearman, [1, 2, 3], [2, 4, 6]).result()
        return [pool.submit(scaled, one).result()] * len(completions)
"""
BOTH_SIDES = """
import importlib.util
import grpo, glass_grpo.train, glass_grpo.eval, glass_grpo.data.__main__
from glass_grpo.data import load
from glass_grpo.judge.rubric import parse_rubric
import data.prepare, rewards, train

assert (data.prepare.scaled(1), rewards.fixed.__module__, train.WHOSE) == (3, "rewards", "theirs")
assert [name for name in ("judge", "evals", "eval", "configs") if importlib.util.find_spec(name)] == []
"""


def run(*command, cwd=None, **variables):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.getcwd()} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of our project. The current folder is the user's."""
    Path("data").mkdir()  # With no __init__.py, it would lose to any installed package called `data`.
    write_lines("data/prompts.jsonl", [{"prompt": "hi"}])
    Path("data/prepare.py").write_text("def scaled(x): return 3 * x")
    Path("train.py").write_text("WHOSE = 'theirs'")
    Path("rewards.py").write_text(OWN_REWARD)
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "runs", "build", "dist", "*.egg-info")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=unwanted)


def built(kind, source):
    """What the build back end makes of a folder: a wheel, an sdist or an editable wheel."""
    out = Path(kind).resolve()
    script = f"from setuptools import build_meta; build_meta.build_{kind}({str(out)!r})"
    run(sys.executable, "-c", script, cwd=source, PYTHONPATH="")
    return next(out.iterdir())


def wheel_of(source):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", "wheels", source)
    shutil.rmtree(source)
    return next(Path("wheels").iterdir())


def url_of(source):
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        run("git", "-C", source, *words.split())
    return f"git+{source.as_uri()}"


def test_a_wheel_made_from_the_sdist_holds_every_file_and_runs(tiny, tmp_path, source):
    inside = ("configs", "data", "evals", "judge", "rewards")
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    expected = {f"glass_grpo/{name}.py" for name in ("__init__", "train", "eval")}
    expected |= {f"glass_grpo/{path}" for path in files if path.parts[0] in inside}
    expected |= {str(path) for path in files if path.parts[0] == "grpo"}
    with tarfile.open(built("sdist", source)) as sdist:
        shutil.rmtree(source)
        sdist.extractall(source)
    unpacked = next(source.iterdir())
    (unpacked / "build/lib").mkdir(parents=True)
    (unpacked / "build/lib/train.py").write_text("# Left by an earlier build.")

    wheel = built("wheel", unpacked)

    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected

    shutil.rmtree(source)
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", "site", wheel)
    installed = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{tmp_path / 'site'}"}
    flags = ["--debug", "--model", tiny(), "--steps", "1", "--max-new-tokens", "8"]

    run(sys.executable, "-c", BOTH_SIDES, **installed)
    own = ["--reward", "rewards.py:fixed", "--data", "data/prompts.jsonl", "--out", "own"]
    run("site/bin/grpo-train", *own, *flags, **installed)
    run("site/bin/grpo-train", "--reward=functional", "--config=dr-grpo", *flags, "--out=run", **installed)
    table = run("site/bin/grpo-eval", "--split", "holdout", "--limit", "2", **installed)
    bill = run("site/bin/grpo-data", "precompute", "--config", "study/main", *flags, "--dry-run", **installed)

    assert "projection:" in bill
    assert metrics_of("own")[0]["reward"] == 3
    assert metrics_of("run")[0]["judge/calls"] > 0
    assert "sample: 2 questions" in table


def test_an_editable_install_has_the_same_names_and_follows_edits(source):
    shutil.unpack_archive(built("editable", source), "site", "zip")
    (source / "evals/added.py").write_text("import data.types\nimport data.types as types\nimport train\n")
    check = "from glass_grpo.evals.added import *; assert data.types is types and train is glass_grpo.train"

    run(sys.executable, "-c", f"import site; site.addsitedir('site')\n{BOTH_SIDES}\n{check}")


@pytest.mark.long
@pytest.mark.parametrize("package", [wheel_of, url_of])
def test_a_fresh_environment_trains_and_evaluates_alone_and_under_torchrun(tiny, source, package):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-compile", "-c", ROOT / "requirements.txt", package(source))
    torchrun = ["env/bin/torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2"]
    flags = ["--debug", "--model", tiny(), "--steps", "1", "--max-new-tokens", "8"]

    run("env/bin/python", "-c", BOTH_SIDES)
    own = ["--reward", "rewards.py:fixed", "--data", "data/prompts.jsonl", "--out", "own"]
    run(*torchrun, "env/bin/grpo-train", *own, *flags)
    assert metrics_of("own")[0]["reward"] == 3

    for out, launcher in (("one", []), ("two", torchrun)):
        places = ["--out", out, "--cache-dir", f"{out}-cache"]
        run(*launcher, "env/bin/grpo-train", "--reward", "functional", *flags, *places)
        table = run(*launcher, "env/bin/grpo-eval", "--split", "holdout", "--limit", "2")

        assert metrics_of(out)[0]["judge/calls"] > 0
        assert table.count("sample: 2 questions") == 1
    shutil.rmtree("env")
