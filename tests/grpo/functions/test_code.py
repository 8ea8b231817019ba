"""Which edits of a user's code change its hash."""

import hashlib
import inspect
import sys
from pathlib import Path

import pytest
import yaml

from grpo.functions import code, maths
from grpo.run import folder
from tests.support import dev_of, groups_of, write_lines
from tests.support.models import PROMPTS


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
        ("import runpy\ndef f(): return runpy.run_path('own/near.py')", "own/near.py"),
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

    assert "edited" not in command(f"{line} --steps 2")
    assert "scorer_changed_after" not in folder.describe(Path("run"))
    write({"factors.py": "BY = 100"})
    command(f"{line} --steps 3")

    now = folder.describe(Path("run"))
    assert (now["scorer_changed_after"], now["functions"]["advantage"]["edited_after"]) == (2, [2])
    assert len({row["dev/sha256"] for row in dev_of("run")[0]}) == 2
    live = next(g for g in groups_of("run") if g["step"] == 3 and not g["advantages"]["zero_std"])
    assert live["advantages"]["values"] == [100 * reward for reward in live["stages"][0]["values"]]
