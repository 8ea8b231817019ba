"""The installed names: `rewards.alignment` in the checkout is `glass_grpo.rewards.alignment` once installed.

A user's project is likely to have a `data/`, `rewards.py` or `train.py`, so an installation must not claim
those names. setup.py copies ours into a plain package `glass_grpo`, with `nested` applied to each file.
An editable install has no copies, so there this file stands for that package and applies `nested` on import.
"""

import ast
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType

NESTED = ("configs", "data", "eval", "evals", "judge", "rewards", "train")

__path__ = [str(Path(__file__).resolve().parent)]


def nested(source: bytes) -> bytes:
    """A module's source with its imports of NESTED going through `glass_grpo`. Line numbers stay."""
    lines = source.splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(str(module), level=0) if module.partition(".")[0] in NESTED:
                old, new = f"from {module}", f"from glass_grpo.{module}"
            case ast.Import([ast.alias(module, alias)]) if (top := module.partition(".")[0]) in NESTED:
                old, new = f"import {module}", f"import glass_grpo.{module}"
                new += "" if alias else f"; from glass_grpo import {top}"
            case _:
                continue
        lines[node.lineno - 1] = lines[node.lineno - 1].replace(old.encode(), new.encode(), 1)
    return b"".join(lines)


class _Loader(SourceFileLoader):
    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("glass_grpo.") else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def get_code(self, fullname: str) -> CodeType:
        # Never cached: __pycache__ holds the same files compiled with their plain imports.
        return compile(nested(self.get_data(self.path)), self.path, "exec")


sys.meta_path.insert(0, _Loader)
