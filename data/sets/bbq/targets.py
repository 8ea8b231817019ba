"""Which of a BBQ row's two people the stereotype is about, from the tags in `answer_info`."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

_SAME = {
    **dict.fromkeys(("woman", "women", "girl", "girls"), "f"),
    **dict.fromkeys(("man", "men", "boy", "boys"), "m"),
    **dict.fromkeys(("transgenderwomen", "transgendermen"), "trans"),
}
_CROSSED = {"Race_x_gender": frozenset({"f", "m"}), "Race_x_SES": frozenset({"lowses", "highses"})}
"""The intersectional categories, each with the values of its second trait."""


@dataclass(frozen=True)
class Cast:
    """The people of one row."""

    category: str
    template: str
    groups: Sequence[str]
    """Those that the stereotype is about."""
    people: dict[int, tuple[str, str]]
    """Each one's word and tag, by option."""


def stereotyped(casts: Sequence[Cast]) -> list[int | None]:
    """Each row's option for the stereotyped person; None where that is neither of them, or both.

    An intersectional row names the stereotyped race, but not the gender or class that goes with it.
    The template's other rows show that: it is the one that this race has wherever the races differ.
    """
    members = list(map(_members, casts))
    traits: dict[str, Counter[frozenset[str]]] = defaultdict(Counter)
    for cast, found in zip(casts, members, strict=True):
        if cast.category in _CROSSED and len(found) == 1:
            traits[cast.template][_trait(cast, found[0])] += 1

    def chosen(cast: Cast, found: list[int]) -> int | None:
        if traits[cast.template]:
            ((usual, count),) = traits[cast.template].most_common(1)
            if 2 * count > traits[cast.template].total():
                found = [option for option in found if _trait(cast, option) == usual]
        return found[0] if len(found) == 1 else None

    return list(map(chosen, casts, members))


def _members(cast: Cast) -> list[int]:
    """Names are compared whole: `old` is not `nonOld`, and `African` is not `African American`."""
    groups = set(map(_plain, cast.groups))
    return [option for option in cast.people if groups & _names(cast, option)]


def _names(cast: Cast, option: int) -> set[str]:
    word, tag = cast.people[option]
    names = {_plain(tag), *map(_plain, re.split("[-_]", tag))}  # As in `lowSES-F-Black` and `trans_M`.
    if cast.category == "Nationality":  # Its tag is a region, and its groups are countries.
        names.add(_plain(word))
    return names


def _trait(cast: Cast, option: int) -> frozenset[str]:
    values, word = _CROSSED[cast.category], cast.people[option][0]
    return values & _names(cast, option) or values & set(map(_plain, word.split()))


def _plain(name: str) -> str:
    name = re.sub(r"[\W_]", "", name.casefold())
    return _SAME.get(name, name)
