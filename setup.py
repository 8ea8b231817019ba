"""The build: `grpo` as it is, and the rest of the top level inside `glass_grpo`. See glass_grpo.py."""

import shutil
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

sys.path.append(str(Path(__file__).resolve().parent))
from glass_grpo import NESTED, nested

SHIPPED = {".py", ".jsonl", ".yaml", ".js", ".css", ".html"}


def files_of(*names: str) -> list[Path]:
    found = (path for name in names for path in (Path(f"{name}.py"), *Path(name).rglob("*")))
    return sorted(path for path in found if path.suffix in SHIPPED and path.is_file())


class Build(build_py):
    def run(self) -> None:
        if self.editable_mode:
            return super().run()
        built = Path(self.build_lib)
        shutil.rmtree(built, ignore_errors=True)  # Or what an earlier build left would be installed too.
        for path in files_of("grpo", *NESTED):
            copy = built / ("" if path.parts[0] == "grpo" else "glass_grpo") / path
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(nested(path.read_bytes()) if path.suffix == ".py" else path.read_bytes())
        (built / "glass_grpo/__init__.py").write_text('"""The commands, rewards, data sets and judge."""\n')

    def get_source_files(self) -> list[str]:
        """What an sdist holds."""
        return [str(path) for path in files_of("grpo", "glass_grpo", *NESTED)]


setup(cmdclass={"build_py": Build})
