"""Settings from flags, the environment and YAML, and errors as one line. No torch here.

A settings class is a flat dataclass with a line of help under each field. Every source gives a
plain dict of the keys that it sets, so that precedence is the order in which they are merged.
"""

import argparse
import ast
import difflib
import inspect
import io
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import Field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

import yaml
from pydantic import TypeAdapter, ValidationError

from grpo.types import RunError, flag

T = TypeVar("T")
Settings = dict[str, Any]

YAML_SIZE = 1 << 18
"""Bytes, and as many characters once every alias is written out."""
YAML_DEPTH = 16

_FROM_TRL = {
    "beta": "kl_penalty",
    "epsilon": "clip_ratio",
    "epsilon_high": "clip_ratio_high",
    "gradient_accumulation_steps": "prompts_per_step",
    "gradient_checkpointing": "activation_checkpointing",
    "learning_rate": "lr",
    "loss_type": "aggregation",
    "max_completion_length": "max_new_tokens",
    "max_steps": "steps",
    "num_iterations": "updates_per_batch",
    "output_dir": "out",
    "per_device_train_batch_size": "prompts_per_step",
    "use_vllm": "rollout",
}


def read_flags(
    classes: Sequence[type], arguments: Sequence[str], *, usage: str, about: str, main: Collection[str] = ()
) -> Settings:
    """The settings that the command line gives. Dashes and underscores are alike.

    main: the settings that a bare --help shows, if not all.
    """
    parser = _Parser(usage=usage, description=about, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    topic = next((after for word, after in pairwise(arguments) if word in ("-h", "--help")), "")
    topic, shown = topic.lstrip("-").replace("-", "_").lower(), 0
    for cls in classes:
        section, helps = parser.add_argument_group(cls.__doc__), _helps(cls)
        for spec in fields(cls):
            found = topic in f"{cls.__doc__} {spec.name} {helps[spec.name].replace('-', '_')}".lower()
            wanted = topic == "all" or (found if topic else spec.name in (main or helps))
            _add_flag(section, spec, helps[spec.name] if wanted else argparse.SUPPRESS)
            shown += wanted
    if hidden := len(_specs(classes)) - shown:
        parser.epilog = f"There are {hidden} more settings: `--help all` lists them, `--help WORD` searches."
    spelled = [re.sub(r"^--[\w-]+", lambda match: match[0].replace("_", "-"), word) for word in arguments]
    given, unknown = parser.parse_known_args(spelled)
    if unknown:
        word = unknown[0].split("=")[0]
        raise RunError(f"unknown argument {word}.{_nearest(word, [flag(name) for name in _specs(classes)])}")
    return convert(classes, vars(given), flag)


def read_yaml(classes: Sequence[type], path: Path) -> Settings:
    """The settings in a YAML file, which may also be a run's config.yaml."""
    try:
        with path.open("rb") as file:
            text = file.read(YAML_SIZE + 1)
        _check_limits(path, text)
        content = yaml.load(text, _Loader) or {}
    except OSError as error:
        raise RunError(f"cannot read {path}: {error.strerror}.") from error
    except RunError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise RunError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise RunError(f"{path} must hold lines of `setting: value`.")
    if "format" in content and isinstance(content.get("settings"), dict):
        content = content["settings"] | ({"method": "sft"} if content.get("method") == "sft" else {})
    return convert(classes, content, lambda name: f"{path}: {name}")


def convert(classes: Sequence[type], values: Mapping[str, Any], place: Callable[[str], str]) -> Settings:
    """Give each value its setting's type. `place` says where a key came from, for messages."""
    specs, settings = _specs(classes), {}
    for key, value in values.items():
        name = str(key).replace("-", "_")
        if name not in specs:
            raise RunError(f"{place(key)} is not a setting.{_nearest(name, specs)}")
        kind: Any = specs[name].type
        if get_origin(kind) is tuple and not isinstance(value, list | tuple):
            value = [value]
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            value = str(value)  # `lr: yes` must not read as 1.0.
        if kind is str and isinstance(value, int):
            value = str(value)
        try:
            settings[name] = TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise RunError(f"{place(key)} is {value!r}: {error.errors()[0]['msg']}.") from None
    return settings


def build(cls: type[T], settings: Mapping[str, Any]) -> T:
    """An instance from those of the settings that are its own."""
    return cls(**{name: settings[name] for name in _specs([cls]) if name in settings})


def exit_on(errors: tuple[type[Exception], ...], main: Callable[[], object]) -> None:
    """Run `main`, and turn a fault that the user can mend into one line and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A text that the locale cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except errors as error:
        if os.environ.get("LOCAL_RANK", "0") != "0":
            time.sleep(15)  # If the first rank has the same fault, torchrun ends us before we repeat it.
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        raise SystemExit(130) from None


def _check_limits(path: Path, text: bytes) -> None:
    """From the parser's events, before anything is built."""
    if len(text) > YAML_SIZE:
        raise RunError(f"{path} is over the limit of {YAML_SIZE >> 10} KiB. Is it a file of settings?")
    size, sizes, opened = 0, dict[str | None, int](), []
    for event in yaml.parse(text, _Loader):
        place = f"{path} line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size, sizes[event.anchor] = size + 1, YAML_SIZE  # An alias within it would never end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(opened) > YAML_DEPTH:
            raise RunError(f"{place} is nested over the limit of {YAML_DEPTH} levels. Settings are flat.")
        if size > YAML_SIZE:
            raise RunError(f"{place}: aliases multiply past the limit of {YAML_SIZE >> 10} KiB. Remove them.")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RunError(f"{message}. See --help.")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key. Keeps `1:0:1` from being read as base 60, `010` as octal, and a date as one."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and re.search(r":|^[-+]?0\d|^\d+-\d", node.value):
            return node.value
        if isinstance(node, yaml.MappingNode):
            names = sorted(str(key.value).replace("-", "_") for key, _ in node.value)
            if repeated := next((a for a, b in pairwise(names) if a == b), None):
                raise yaml.YAMLError(f"{repeated} is set twice.")
        return super().construct_object(node, deep)


def _add_flag(section: Any, spec: Field[Any], text: str) -> None:
    options: dict[str, Any] = {"metavar": "X"}
    if bool in (spec.type, *get_args(spec.type)):
        options = {"nargs": "?", "const": True, "metavar": "on|off"}
        negative = flag(f"no_{spec.name}")
        section.add_argument(negative, dest=spec.name, action="store_false", help=argparse.SUPPRESS)
    elif get_origin(spec.type) is tuple:
        options |= {"nargs": "+", "action": "extend"}
    elif get_origin(spec.type) is Literal:
        options = {"metavar": "|".join(get_args(spec.type))}
    section.add_argument(flag(spec.name), help=text.replace("%", "%%"), **options)


def _specs(classes: Sequence[type]) -> dict[str, Field[Any]]:
    return {spec.name: spec for cls in classes for spec in fields(cls)}


def _helps(cls: type) -> dict[str, str]:
    definition: Any = ast.parse(inspect.getsource(cls)).body[0]
    return {
        ast.unparse(line.target): ast.literal_eval(below.value)
        for line, below in pairwise(definition.body)
        if isinstance(line, ast.AnnAssign)
    }


def _nearest(word: str, known: Collection[str]) -> str:
    ours = _FROM_TRL.get(word.lstrip("-").replace("-", "_"), "")
    if found := next((name for name in (ours, flag(ours)) if name in known), None):
        return f" That is TRL's name. Here it is {found}: see docs/from-trl.md."
    near = difflib.get_close_matches(word, known, n=1)
    return f" Did you mean {near[0]}?" if near else " See --help all."
