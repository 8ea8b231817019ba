"""The import rules: which way packages depend on each other, and who may load torch."""

import ast

import pytest

from tests.support import ROOT, launch

PACKAGES = {"grpo", "judge", "data", "rewards", "evals", "train", "eval"}
MAY_IMPORT = {
    "grpo": ["grpo"],
    "judge": ["judge"],
    "data": ["data", "judge"],
    "rewards": ["rewards", "data", "judge", "grpo"],
    "evals": ["evals", "rewards", "data", "judge", "grpo"],
}
NEVER = ("trl", "verl", "accelerate", "ray", "transformers.Trainer")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def within(name, parents):
    return any(f"{name}.".startswith(f"{parent}.") for parent in parents)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    found = [
        (path.name, name)
        for path in (ROOT / package).rglob("*.py")
        if path.name != "__main__.py"  # Like train.py, it only hands flags on.
        for name in imports_of(path)
    ]

    assert found
    assert [
        pair for pair in found if within(pair[1], PACKAGES) and not within(pair[1], MAY_IMPORT[package])
    ] == []
    assert [pair for pair in found if within(pair[1], NEVER)] == []


def test_nothing_imports_a_command():
    sources = [
        *ROOT.glob("*.py"),
        *(path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py")),
    ]
    commands = ("train", "eval", "data.__main__")

    assert [
        (path.name, name) for path in sources for name in imports_of(path) if within(name, commands)
    ] == []


def test_the_light_packages_and_help_do_not_import_torch():
    modules = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for p in ("judge", "data", "rewards")
        for path in (ROOT / p).rglob("[a-z]*.py")
    ]
    script = f"""
import contextlib, sys, grpo, grpo.advantages, train, eval, data.__main__, {", ".join(modules)}
grpo.Config, grpo.train
sys.argv = ["x", "--help"]
for main in (train.main, eval.main, data.__main__.main):
    with contextlib.suppress(SystemExit):
        main()
print("torch" in sys.modules)
"""
    output = launch("-c", script)

    assert "--num-generations" in output
    assert "--baselines" in output
    assert output.endswith("False\n")
