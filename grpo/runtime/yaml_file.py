"""Reading a user's YAML file, with limits on its size and without YAML's surprises."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from grpo.types import RunError

SIZE = 1 << 18
"""Bytes, and as many characters once every alias is written out."""
DEPTH = 16


def load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(SIZE + 1)
        _check_limits(path, text)
        return yaml.load(text, _Loader)
    except OSError as error:
        raise RunError(f"cannot read {path}: {error.strerror}.") from error
    except RunError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise RunError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def _check_limits(path: Path, text: bytes) -> None:
    """From the parser's events, before anything is built."""
    if len(text) > SIZE:
        raise RunError(f"{path} is over the limit of {SIZE >> 10} KiB. Is it a file of settings?")
    size, sizes, opened = 0, dict[str | None, int](), []
    for event in yaml.parse(text, _Loader):
        place = f"{path} line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size, sizes[event.anchor] = size + 1, SIZE  # An alias within it would never end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(opened) > DEPTH:
            raise RunError(f"{place} is nested over the limit of {DEPTH} levels. Settings are flat.")
        if size > SIZE:
            raise RunError(f"{place}: aliases multiply past the limit of {SIZE >> 10} KiB. Remove them.")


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
