"""Which edits of a user's code change its hash."""

import hashlib
import inspect
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from grpo.config import Config
from grpo.functions import code, loading, maths
from grpo.run import folder
from tests.support import dev_of, groups_of, write_lines
from tests.support.models import PROMPTS


@pytest.fixture(autouse=True)
def _own_path(monkeypatch, tmp_path_factory):
    """Loading a user's file puts its folder on the path, where earlier tests have left theirs."""
    scratch = tmp_path_factory.getbasetemp()
    monkeypatch.setattr(sys, "path", [place for place in sys.path if not Path(place).is_relative_to(scratch)])


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("mine", "edited"),
    [
        ("import near\ndef f(): return near.X", "own/near.py"),
        ("from near import X as Y\ndef g(): return Y\ndef f(): return g()", "own/near.py"),
        ("from near import f", "own/near.py"),
        ("from near import *\ndef f(): return X", "own/near.py"),
        ("import near\ndef f(): return 1", "own/near.py"),  # For its side effects.
        ("def f():\n    import near", "own/near.py"),
        ("try:\n    from near import X\nexcept ImportError:\n    X = 0\ndef f(): return X", "own/near.py"),
        ("from . import near\ndef f(): return near.X", "own/near.py"),
        ("import importlib\ndef f(): return importlib.import_module('near').X", "own/near.py"),
        ("from box.inner import leaf\ndef f(): return leaf.X", "own/box/__init__.py"),
        ("import box.inner.leaf\ndef f(): return box", "own/box/deep.py"),  # Through two other files.
        ("from rewards import X\ndef f(): return X", "own/rewards.py"),  # The name of one of our packages.
        ("import far\ndef f(): return far.X", "elsewhere/far.py"),
    ],
)
def test_an_edit_of_an_imported_file_changes_the_version(monkeypatch, mine, edited):
    write(
        dict.fromkeys(["own/near.py", "own/box/__init__.py", "own/rewards.py", "elsewhere/far.py"], "X = 1")
    )
    write(
        {"own/box/inner/leaf.py": "from ..deep import X", "own/box/deep.py": "import box.inner.leaf\nX = 1"}
    )
    write({"own/my.py": mine})
    monkeypatch.syspath_prepend("elsewhere")
    before = maths.digest("own/my.py:f")

    write({edited: Path(edited).read_text() + "  # A comment."})
    assert maths.digest("own/my.py:f") == before
    write({edited: Path(edited).read_text().replace("X = 1", "X = 2")})
    assert maths.digest("own/my.py:f") != before


def test_libraries_and_the_imports_of_other_functions_are_left_out():
    source = "import json, yaml, grpo.loss, near\ndef f(): return json, yaml, grpo\ndef g(): return near"
    write({"my.py": source, "near.py": ""})

    assert code.named("my.py:f").imports == []
    assert code.named("my.py:g").imports == [Path.cwd() / "near.py"]


def test_a_resume_notices_an_edited_import_and_accepts_an_older_runs_hashes(tiny, command, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    source = "from factors import BY\ndef pay(completions): return [BY * len(set(c)) for c in completions]\n"
    source += "def scaled(rewards): return [BY * reward for reward in rewards]\n"
    write({"factors.py": "BY = 1", "paying.py": source})
    write_lines("rows.jsonl", ({"prompt": prompt} for prompt in PROMPTS))
    line = f"train.py --model {tiny()} --data rows.jsonl --reward paying.py:pay --advantage paying.py:scaled"
    line += " --prompts-per-step 2 --num-generations 3 --max-new-tokens 5 --no-tensorboard --out run --resume"
    line += " --eval-data rows.jsonl --eval-prompts 1 --eval-every 1"
    command(f"{line} --steps 1")
    older, own = folder.describe(Path("run")), ascii([inspect.getsource(sys.modules["paying"].pay)])
    older["scorer"] = hashlib.sha256(own.encode()).hexdigest()[:16]
    older["functions"]["advantage"]["sha256"] = hashlib.sha256(source.encode()).hexdigest()[:16]
    write({"run/config.yaml": yaml.safe_dump(older)})

    assert "last trained" not in command(f"{line} --steps 2")
    assert "scorer_changed_after" not in folder.describe(Path("run"))
    write({"factors.py": "BY = 100"})
    assert "your reward functions" in command(f"{line} --steps 3")

    now = folder.describe(Path("run"))
    assert (now["scorer_changed_after"], now["functions"]["advantage"]["edited_after"]) == (2, [2])
    assert len({row["dev/sha256"] for row in dev_of("run")[0]}) == 2
    live = next(g for g in groups_of("run") if g["step"] == 3 and not g["advantages"]["zero_std"])
    assert live["advantages"]["values"] == [100 * reward for reward in live["stages"][0]["values"]]


@pytest.mark.parametrize(
    "use",
    [
        "pass",
        "runpy.run_path('solution.py')",
        "importlib.util.spec_from_file_location('solution', 'solution.py')",
        "import solution",
    ],
)
def test_a_file_that_a_reward_writes_is_not_its_code(use):
    write({"my.py": f"def f(text):\n    open('solution.py', 'w').write(text)\n    {use}", "solution.py": ""})

    assert code.named("my.py:f").imports == []


@pytest.mark.parametrize(
    ("script", "counts"),
    [
        ("import grpo\nc = grpo.Config(model='m', steps=10)\ndef f(): return c.max_new_tokens", False),
        ("from grpo import Config\nN = 10\nc = Config(model='m', steps=N)\ndef f(): return c.lr", False),
        ("import grpo\nc = grpo.Config(model='m', max_new_tokens=10)\ndef f(): return c", True),
        ("steps = 10\ndef f(text):\n    steps = text.split()\n    return len(steps)", False),
        ("steps = 10\ndef g(steps): return steps\ndef f(): return [g(steps) for steps in 'ab']", False),
        ("steps = 10\ndef make(steps): return lambda: steps\nf = make(1)", False),
        ("steps = 10\ndef f(steps=steps): return steps", True),
        ("steps = 10\ndef f(): return [steps for _ in 'ab']", True),
        ("steps = 10\nclass f:\n    steps = steps\ndef g(): return f\nf = g", True),
        ("def setup():\n    global W\n    W = 10\nsetup()\ndef f(): return W", True),
        ("def setup(w):\n    global W\n    W = w\nsetup(10)\ndef f(): return W", True),
    ],
)
def test_which_edits_of_a_script_change_its_reward(script, counts):
    write({"before.py": script, "after.py": script.replace("10", "20")})

    before, after = (
        code.scorer_version([code.of(runpy.run_path(f)["f"])]) for f in ("before.py", "after.py")
    )

    assert (before != after) == counts


def test_the_trainer_is_left_out_but_not_a_users_file_in_its_checkout(monkeypatch):
    write({"my.py": "import rewards.job, data, judge, evals, train, glass_grpo\ndef f(): pass"})
    assert code.named("my.py:f").imports == []

    monkeypatch.setattr(loading, "_OUR_FOLDER", Path.cwd())
    write(
        {"my.py": "import my_reward, rewards\ndef f(): pass", "my_reward.py": "", "rewards/__init__.py": ""}
    )
    assert code.named("my.py:f").imports == [Path.cwd() / "my_reward.py"]


def test_a_decorated_estimator_is_read_in_its_own_file(monkeypatch):
    monkeypatch.syspath_prepend(".")
    guard = "import functools\ndef safe(f, n=1): return functools.wraps(f)(lambda rewards: f(rewards) * n)"
    source = "@safe\ndef own(rewards): return by.K"
    write(
        {"guarding.py": guard, "by.py": "K = 1", "my.py": f"import by\nfrom guarding import safe\n{source}"}
    )
    name = maths.with_functions(
        Config(model="m"), advantage=runpy.run_path("my.py")["own"], loss=None
    ).advantage
    before = maths.digest(name)

    write({"by.py": "K = 2"})

    assert maths.digest(name) != before
    assert code.is_same(code.digest(f"{source}n=1"), before)  # As older runs recorded it.


def test_an_import_that_needs_the_estimators_own_change_of_the_path(monkeypatch):
    plain = sys.path.copy()
    monkeypatch.setattr(sys, "path", plain.copy())
    source = "import sys\nsys.path.insert(0, 'lib')\nimport distant, close\ndef own(rewards): return rewards"
    write({"own/my.py": source, "own/close.py": "", "lib/distant.py": "K = 1"})
    config = Config(model="m", advantage=loading.absolute("own/my.py:own"))
    job = SimpleNamespace(method="grpo", name="custom")
    maths.check(job, config)
    run = maths.described(config, {}, 0) | {"settings": {"advantage": config.advantage}}
    assert not maths.edits(config, run, 1)

    loaded, sys.path = sys.path, plain.copy()  # As in `why`, which does not load the file.
    assert maths.is_as_trained("advantage", run)
    write({"lib/distant.py": "K = 20"})
    assert not maths.is_as_trained("advantage", run)
    assert sys.path == plain

    sys.path = loaded
    maths.check(job, config)
    assert maths.edits(config, run, 1)
