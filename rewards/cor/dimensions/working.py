"""Following the numbers of a piece of reasoning from the question to its last result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rewards.cor.dimensions import text as read
from rewards.cor.dimensions.arithmetic import Equation, equations

_RELATES = re.compile(r"[=<>]|[\d)] ?[-+*/^] ?[\d(]")


@dataclass
class Working:
    """Numbers are as `rounded` gives them, except in `results`. A repeated calculation counts once."""

    sound: int = 0
    """True calculations that make something new of the question's numbers, or of results from them."""
    wrong: int = 0
    unchecked: int = 0
    """Steps that relate things in a way that cannot be checked, such as algebra."""
    sourced: dict[float, bool] = field(default_factory=dict)
    """For each number that was calculated with, whether anything had given it by then."""
    used: set[float] = field(default_factory=set)
    """Those numbers, and the ones in unchecked steps."""
    results: list[float] = field(default_factory=list)
    loose: set[float] = field(default_factory=set)
    """Results before the last that no later calculation takes up."""


def working(question: str, steps: Sequence[str]) -> Working:
    work = Working()
    anchored = set[float]().union(*read.quantities(question))
    known = anchored | read.implied(question)
    seen: set[Equation] = set()
    for step in dict.fromkeys(steps):
        stated = list(equations(step))
        if not stated and _RELATES.search(step):
            numbers = set(read.numbers(step))
            work.unchecked += 1
            work.used |= numbers
            work.loose -= numbers
            known |= numbers
            anchored |= numbers
        for equation in stated:
            if equation in seen:
                continue
            seen.add(equation)
            operands, value = set(map(read.rounded, equation.operands)), read.rounded(equation.value)
            for operand in operands:
                work.sourced.setdefault(operand, operand in known)
            work.wrong += not equation.holds
            work.used |= operands
            work.loose -= operands
            known.update((value, read.rounded(value / 100)) if "%" in step else (value,))
            if not operands.isdisjoint(anchored):
                work.sound += equation.holds and not (value in operands and operands & {0, 1})
                anchored.add(value)
            if equation.final:
                work.results.append(equation.value)
                work.loose.add(value)
            else:  # The next link of the chain calculates with the parts of this one.
                known.update(read.numbers(step[:1000]))
    work.loose -= set(map(read.rounded, work.results[-1:]))
    return work
