"""Where our time goes: each phase of a run, by kind of operation, under torch's profiler."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

KINDS = {
    "products": re.compile(r"_linear_pointwise|linear_dynamic_fp16|aten::(add)?mm_?$"),
    "attention": re.compile(r"attention|bmm"),
    "other operations": re.compile("::"),
    "Python": re.compile(""),
}
"""The first that matches an event's name is its kind. Products are the linear layers' and the adapter's."""


@cache
def kind_of(name: str) -> str:
    return next(kind for kind, names in KINDS.items() if names.search(name))


def command(flags: Sequence[str]) -> None:
    """Of `train.py` with these flags."""
    import train

    with shown():
        train.train(flags)


@contextmanager
def shown() -> Iterator[None]:
    """The times are the host's, and include the profiler's own. Start-up is left out."""
    import torch

    from grpo.runtime.clock import Clock

    timed, spent = Clock.__call__, defaultdict[str, Counter[str]](Counter)

    @contextmanager
    def marked(clock: Clock, phase: str) -> Iterator[None]:
        with timed(clock, phase), torch.profiler.record_function(f"phase {phase}"):
            yield

    with patch.object(Clock, "__call__", marked), torch.profiler.profile() as profiler:
        yield
    # The raw events: torch takes minutes to make a tree of them.
    events = profiler.profiler.kineto_results.events()
    inside: list[tuple[int, str, str]] = []  # The end, phase and kind of each event that is still running.
    for start, end, name in sorted((e.start_ns(), -e.end_ns(), e.name()) for e in events):
        end = -end  # It was negated so that a caller comes before a callee that starts with it.
        while inside and inside[-1][0] <= start:
            inside.pop()
        _, phase, caller = inside[-1] if inside else (0, "", "")
        spent[phase][caller] -= (end - start) / 1e9
        phase = name.removeprefix("phase ") if name.startswith("phase ") else phase
        inside.append((end, phase, kind_of(name)))
        spent[phase][kind_of(name)] += (end - start) / 1e9
    del spent[""]
    spent["all"] = sum(spent.values(), Counter())
    for phase, kinds in spent.items():
        if (total := sum(kinds.values())) >= 0.01 * spent["all"].total():
            print(f"{phase}: {total:.1f} s; " + ", ".join(f"{k} {kinds[k] / total:.0%}" for k in KINDS))
