"""`--help`: which settings it shows, and how their types and defaults read."""

import ast
import inspect
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import Field, field, fields, make_dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, get_origin

from grpo.runtime.kinds import options

_BY_TYPE = {bool: "[on|off]", int: "N", float: "NUMBER"}
_BY_NAME = {"config": "FILE|PRESET", "out": "DIR", "output": "PATH", "wandb": "PROJECT"}


def show(
    classes: Sequence[type],
    topic: str,
    usage: str,
    about: str,
    main: Collection[str],
    overrides: Mapping[str, Mapping[str, Any]],
    from_run: Collection[str],
) -> None:
    """Print the settings that mention `topic`, or all, or the main ones, and exit. See `cli.read_flags`."""
    import tyro

    topic, sections, hidden = topic.lstrip("-").replace("-", "_").lower(), [], 0
    for number, cls in enumerate(classes):
        helps, rows = _helps(cls), []
        for spec in fields(cls):
            text = helps[spec.name]
            found = topic in f"{cls.__doc__} {spec.name} {text.replace('-', '_')}".lower()
            if topic == "all" or (found if topic else spec.name in (main or helps)):
                default = _default(spec, overrides, from_run)
                row = tyro.conf.arg(help=text, metavar=_placeholder(spec, text), help_behavior_hint=default)
                rows.append((spec.name, Annotated[str, row], field(default="")))
        hidden += len(helps) - len(rows)
        title = tyro.conf.arg(name=cls.__doc__, help="")
        sections.append((f"section{number}", Annotated[make_dataclass("Section", rows), title]))
    more = f"\n\nThere are {hidden} more settings: `--help all` lists them, `--help WORD` searches."
    tyro.cli(
        make_dataclass("Help", sections),
        # tyro adds the optional flags itself.
        prog=re.sub(r" \[(options|--.*?)\]", "", usage) % {"prog": Path(sys.argv[0]).name},
        description=about.strip() + (more if hidden else ""),
        args=["--help"],
        config=(tyro.conf.OmitArgPrefixes,),
    )


def _placeholder(spec: Field[Any], text: str) -> str:
    """Text is named by the form that its help begins with (TASK=NUMBER), or by its name's last word."""
    form = re.match(r"[A-Z]+=[A-Z]+", text)
    word = form[0] if form else _BY_NAME.get(spec.name, spec.name.split("_")[-1].upper())
    one = "|".join((_BY_TYPE | {str: word}).get(option, str(option)) for option in options(spec.type))
    return f"{one}..." if get_origin(spec.type) is tuple else one


def _default(spec: Field[Any], overrides: Mapping[str, Mapping[str, Any]], from_run: Collection[str]) -> str:
    """Such as "(default: 8; 24 for functional, format; 32 for verifiable)"."""
    plain, users = _typed(spec.default), dict[str, list[str]]()
    for name, defaults in overrides.items():
        if (own := _typed(defaults.get(spec.name, spec.default))) != plain:
            users.setdefault(own, []).append(name)
    listed = "; ".join([plain, *(f"{value} for {', '.join(names)}" for value, names in users.items())])
    return f"(default: the run's, or else {listed})" if spec.name in from_run else f"(default: {listed})"


def _typed(value: Any) -> str:
    """A value as it is typed after its flag."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, "", ()):
        return "unset"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _helps(cls: type) -> dict[str, str]:
    """The string under each field, or its `metadata["help"]` where the text is computed."""
    definition: Any = ast.parse(inspect.getsource(cls)).body[0]
    written = {
        ast.unparse(line.target): ast.literal_eval(below.value)
        for line, below in pairwise(definition.body)
        if isinstance(line, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
    return {spec.name: spec.metadata.get("help") or written[spec.name] for spec in fields(cls)}
