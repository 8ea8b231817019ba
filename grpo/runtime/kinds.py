"""The types of settings: converting a value to one, and naming one in a message."""

from typing import Any, get_args, get_origin

from grpo.types import RunError

_IN_WORDS = {bool: "on or off", int: "a whole number", float: "a number", str: "text"}


def typed(value: Any, kind: Any, place: str) -> Any:
    """Convert a value from a flag or a YAML file to `kind`. `place` says where it came from."""
    from pydantic import TypeAdapter, ValidationError

    if get_origin(kind) is tuple and not isinstance(value, list | tuple):
        value = [value]
    if isinstance(value, bool) and bool not in options(kind):
        value = str(value)  # `lr: yes` must not read as 1.0.
    if kind is str and isinstance(value, int):
        value = str(value)
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise RunError(f"{place} is {value!r}: it must be {in_words(kind)}.") from None


def options(kind: Any) -> list[Any]:
    """The plain types and literal words that a setting, or each entry of a list, may be."""
    if get_origin(kind):
        return [option for part in get_args(kind) for option in options(part)]
    return [] if kind in (type(None), ...) else [kind]


def in_words(kind: Any) -> str:
    """For an error: `int | Literal["best"]` is "a whole number or 'best'"."""
    *others, last = (_IN_WORDS.get(option, repr(option)) for option in options(kind))
    words = f"{', '.join(others)} or {last}" if others else last
    return f"{words}, or several" if get_origin(kind) is tuple else words
