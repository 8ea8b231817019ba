"""A run's estimator and loss as settings: their names, the check before a start, and edits on a resume."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from grpo import estimators
from grpo.config import Config
from grpo.functions import code, loading
from grpo.functions.chosen import FROM_PYTHON, LOADED
from grpo.types import Job, RunError, flag

SETTINGS = ("advantage", "loss")
Given = Callable[..., Any] | str | None

_versions: dict[str, str] = {}
"""By its name, the version that a function had when it was last loaded."""


def with_functions(config: Config, *, advantage: Given, loss: Given) -> Config:
    """The config with what `grpo.train` was given, under the names that the run records."""
    from grpo.loss import LOSSES

    for setting, given, built_in in (("advantage", advantage, estimators.ESTIMATORS), ("loss", loss, LOSSES)):
        if given is None:
            continue
        name = next((name for name, function in built_in.items() if function is given), given)
        if callable(name):
            LOADED[name := FROM_PYTHON + _name(name)] = given  # type: ignore[assignment]
        if not isinstance(name, str):
            raise RunError(f"`{setting}` is a {type(given).__name__}. Give a function, or a name.")
        # A stored run's config has the name already.
        if getattr(config, setting) not in (getattr(Config, setting), name):
            raise RunError(f"`{setting}` is {name}, and the config has {getattr(config, setting)}. Keep one.")
        config = replace(config, **{setting: name})  # type: ignore[arg-type]
    return config


def whole_paths(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: loading.absolute(settings[name]) for name in SETTINGS if _file(settings.get(name))}


def check(job: Job, config: Config) -> None:
    """Load both functions, and refuse what cannot work. This runs the user's files."""
    from grpo.loss import chosen_loss

    if job.method != "grpo":
        for setting in (name for name in SETTINGS if getattr(config, name) != getattr(Config, name)):
            raise RunError(f"{flag(setting)} is for GRPO, and this run is supervised. Leave it out.")
        return
    names = {setting: name for setting in SETTINGS if _file(name := getattr(config, setting))}
    for setting, name in names.items():
        _unload_if_edited(_file(name))
        LOADED[name] = loading.load_function(name, flag(setting))
        _versions[name] = digest(name)  # Only now, because the file may add to sys.path.
    estimator = estimators.chosen_estimator(config)
    if estimator.function is estimators.per_reward and job.name != "custom":
        raise estimator.fault(estimators.NO_FUNCTIONS)
    chosen_loss(config)


def digest(name: str) -> str:
    """The version of a user's function: of its files, or of its own code if it was given from Python."""
    if _file(name):
        written = code.named(name)
        return code.files_version([written]) if written.file else ""
    if name.startswith(FROM_PYTHON):
        with suppress(OSError, TypeError, KeyError):
            written = code.of(_unwrapped(LOADED[name]))
            return code.version(_source(LOADED[name]), written.imports, written.statements)
    return ""


def described(config: Config, before: Mapping[str, Any], done: int) -> dict[str, Any]:
    """For config.yaml: each own function's hash, and the steps after which a resume found it edited."""
    found = {}
    for setting in SETTINGS:
        name = getattr(config, setting)
        # As it was loaded: it may have been edited while the model loaded.
        if now := _versions.get(name) or digest(name):
            then = before.get("functions", {}).get(setting, {})
            edits = set(then.get("edited_after", ()))
            if not code.is_same(then.get("sha256", now), now):
                edits.add(done)
            found[setting] = {"sha256": now, "edited_after": sorted(filter(None, edits))}
            if (path := _file(name)) and (imports := code.named(name).imports):
                found[setting]["imports"] = [os.path.relpath(file, Path(path).parent) for file in imports]
    return {"functions": found} if found else {}


def edits(config: Config, before: Mapping[str, Any], done: int) -> list[str]:
    """The notes that a resume prints for edited functions."""
    return [
        f"note: {flag(setting)} {name} was edited since this run last trained. Steps after {done} use the "
        "new version."
        for setting, then in before.get("functions", {}).items()
        if done
        and not code.is_same(then["sha256"], _versions.get(name := getattr(config, setting)) or digest(name))
    ]


def is_as_trained(setting: str, description: Mapping[str, Any]) -> bool:
    """Whether the file of a run's function is what it was in all of the run's steps."""
    then = description.get("functions", {}).get(setting)
    if not then:
        return True
    if path := _file(name := description["settings"][setting]):
        # The recorded imports, because finding them again could need the file to run and add to sys.path.
        imports = [Path(path).parent / file for file in then.get("imports", ())]
        now = code.version(code.named(name).file, imports)
    else:
        now = digest(name)
    return not then["edited_after"] and code.is_same(then["sha256"], now)


def replaced(config: Config, before: Mapping[str, Any]) -> list[str]:
    """A function's file may move, or be edited. After both it is another function, which is refused."""
    return [
        f"{flag(setting)} is in another file, whose content is not that of {_file(old)}"
        for setting, then in before.get("functions", {}).items()
        if _file(name := getattr(config, setting)) not in ("", _file(old := before["settings"][setting]))
        and _file(old)
        and not code.is_same(then["sha256"], digest(name))
    ]


def _unload_if_edited(path: str) -> None:
    """In a notebook, a function may have been edited since the last run loaded it."""
    for name in [name for name, then in _versions.items() if _file(name) == path and digest(name) != then]:
        files = [path, *map(str, code.named(name).imports)]
        for module in [n for n, m in sys.modules.items() if _file_of(m) in files]:
            del sys.modules[module]
        del _versions[name]


def _file(name: object) -> str:
    is_file = isinstance(name, str) and ".py:" in name and not name.startswith(FROM_PYTHON)
    return loading.absolute(str(name)).rpartition(":")[0] if is_file else ""


def _file_of(module: object) -> object:
    return getattr(module, "__dict__", {}).get("__file__")  # A lazy module's attributes import things.


def _name(function: Any) -> str:
    """It tells two functions apart, and is the same in another process."""
    if isinstance(function, partial):
        return f"{_name(function.func)}({_plain(dict(enumerate(function.args)) | function.keywords)})"
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if name.endswith("<lambda>"):
        with suppress(OSError):
            name += code.digest(_source(function))[:8]
    return str(name)


def _unwrapped(function: Any) -> Any:
    """The function or class in which a partial, a decorated function or a callable object is written."""
    if isinstance(function := inspect.unwrap(function), partial):
        return _unwrapped(function.func)
    return function if inspect.isroutine(function) else type(function)


def _source(function: Any) -> str:
    if isinstance(function, partial):
        return _source(function.func)
    if not inspect.isroutine(function):
        return inspect.getsource(type(function))
    return inspect.getsource(function).strip() + _plain(inspect.getclosurevars(function).nonlocals)


def _plain(values: Mapping[Any, Any]) -> str:
    """The values whose repr is the same in another process."""
    return ", ".join(f"{n}={value!r}" for n, value in values.items() if isinstance(value, int | float | str))
