"""The figures of each token, for as many of the page's groups as there is room for."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise, zip_longest
from typing import Any

from grpo.diagnosis.figures import FIGURES
from grpo.run import token_record
from grpo.run.history import History
from grpo.types import RunError

MOST_GROUPS = 200
"""Each one costs a read of its step's file."""
TOKENS, FEWEST = 800, 80
"""A longer completion keeps this many tokens from its two ends. Its turns share them, down to FEWEST each."""


def in_turn(groups: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The page's groups whose tokens were recorded, in the order in which they get room for them.

    The last and the first group lead. Then come one of each task and cause after another, at random.
    """
    able = [place for place, group in enumerate(groups) if "unrecorded" not in group]
    kinds = defaultdict(list)
    for place in random.Random(0).sample(able, len(able)):
        kinds[groups[place]["task"], groups[place]["kind"]].append(place)
    order = dict.fromkeys(chain(able[-1:], able[:1], *zip_longest(*kinds.values())))
    return [groups[place] for place in order if place is not None][:MOST_GROUPS]


def figures(history: History, group: Mapping[str, Any]) -> dict[str, Any]:
    """For each completion, the tokens of each of its turns."""
    try:
        completions = token_record.read(history.run, group["step"], group["slot"])
    except RunError as error:  # The rest of the report is still of use.
        return {"unrecorded": str(error)}
    turns = []
    for index, columns in enumerate(completions.get((group["slot"], group["attempt"]), [])):
        sizes = [len(columns["text"])]
        if "episodes" in group:
            sizes = [said["sampled"] for said in group["episodes"][index]["messages"] if said["sampled"]]
        room = max(FEWEST, TOKENS // max(1, len(sizes)))
        turns.append([_turn(columns, *ends, room) for ends in pairwise(accumulate(sizes, initial=0))])
    return {"figures": turns} if turns else {"unrecorded": "The step's record of tokens lacks this group."}


def _turn(columns: Mapping[str, list[Any]], start: int, end: int, room: int) -> dict[str, Any]:
    """`omitted` tokens are left out after the first `head`. A figure that all share is given once."""
    omitted = max(0, end - start - room)
    head = room * 3 // 4 if omitted else end - start
    places = [*range(start, start + head), *range(start + head + omitted, end)]
    turn = {"start": start, "head": head, "omitted": omitted, "text": [columns["text"][i] for i in places]}
    for name in FIGURES:
        values = [None if (value := columns[name][i]) is None else float(f"{value:.4g}") for i in places]
        turn[name] = values[0] if len(set(values)) == 1 else values
    return turn
