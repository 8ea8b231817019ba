"""Loading what FILE.py:NAME names.

The user's project may well have a `rewards.py` or a `data/`, and ours are already imported. So their file,
and any neighbour with such a name, is loaded inside a private package whose path is their folder.
"""

import builtins
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from grpo.types import RunError

_OURS = {"train", "eval", "grpo", "judge", "data", "rewards", "evals"}
_OUR_FOLDER = Path(__file__).resolve().parents[2]
_TAKEN = {"grpo"} if (_OUR_FOLDER / "glass_grpo").is_dir() else _OURS  # Installed, it holds the rest.


def is_function(spec: str) -> bool:
    return ".py:" in spec or spec.endswith(".py")


def absolute(spec: str) -> str:
    """A file alone stands for its `compute_score`, as in verl."""
    path, _, name = (f"{spec}:compute_score" if spec.endswith(".py") else spec).rpartition(":")
    return f"{Path(path).expanduser().resolve()}:{name}"


def load_function(spec: str, flag: str = "--reward") -> Callable[..., Any]:
    """The function or class that FILE.py:NAME names. `flag` is for messages."""
    path, _, name = absolute(spec).rpartition(":")
    if not Path(path).is_file():
        raise RunError(f"{flag}: there is no file {path}.")
    function = getattr(_module(Path(path)), name, None)
    if not callable(function):
        raise RunError(f"{flag}: {path} has no function named `{name}`. Name one, as in FILE.py:NAME.")
    return function


def is_ours(file: Path) -> bool:
    """Whether a file is part of the trainer. A checkout may also hold the user's own files."""
    places = (_OUR_FOLDER / name for name in (*_TAKEN, "glass_grpo"))
    return any(file.with_suffix("").is_relative_to(place) for place in places)


def folders_of(folder: Path) -> list[Path]:
    """Where a file in `folder` imports from: the folder, and the one above its package if it is in one."""
    above = next((f for f in (folder, *folder.parents) if not _is_package(f)), folder)
    return list(dict.fromkeys([folder, above]))


def _module(path: Path) -> ModuleType:
    name = f"{_package(path.parent)}.{path.stem.replace('.', '-')}"
    if _is_importable(path):  # Then the workers of its own process pools can import it too.
        name = path.stem
    if name in sys.modules:
        return sys.modules[name]
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        told = " ".join(str(error).split())
        raise RunError(f"{path} line {line}: {type(error).__name__}: {told}") from error
    return module


def _is_importable(path: Path) -> bool:
    """Whether `import` of the file's plain name gives this very file."""
    if not path.stem.isidentifier() or path.stem in _TAKEN or _is_package(path.parent):
        return False
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(path.stem)
    return spec is not None and spec.origin == str(path)


def _package(folder: Path) -> str:
    """The private package for the files in a folder."""
    name = f"_user_reward_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if name in sys.modules:
        return name
    folders = folders_of(folder)
    sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    sys.modules[name].__path__ = list(map(str, folders))
    sys.path += map(str, folders)  # Last, so that neighbours are found and shadow no library.
    clashing = [
        f for f in folders if f != _OUR_FOLDER and any(holds(f / own) or (f / own).is_dir() for own in _TAKEN)
    ]
    if clashing:
        _redirect(name, clashing)
    return name


def _redirect(package: str, folders: Sequence[Path]) -> None:
    """Where the user's own code imports a name that is also one of our modules, give it theirs."""
    plain = builtins.__import__

    def theirs(importer: dict[str, Any]) -> bool:
        # By name as well as by place: their folder may hold a virtual environment, and us in it.
        top, file = str(importer.get("__name__")).partition(".")[0], Path(importer.get("__file__") or "")
        return top == package or any(file == f / f"{top}.py" or f / top in file.parents for f in folders)

    def redirected(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        top = name.partition(".")[0]
        if not level and top in _TAKEN and theirs(globals or {}):
            places = [folder.joinpath(*name.split(".")) for folder in folders]
            if any(holds(place / child) for place in places for child in ("", *(fromlist or ()))):
                module = plain(f"{package}.{name}", globals, locals, fromlist)
                return module if fromlist else sys.modules[f"{package}.{top}"]
        return plain(name, globals, locals, fromlist, level)

    builtins.__import__ = redirected


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file() or folder.name in _OURS


def holds(place: Path) -> bool:
    """Whether a module is there. A bare folder, such as a `data/` of tables, does not count."""
    return Path(f"{place}.py").is_file() or (place / "__init__.py").is_file()
