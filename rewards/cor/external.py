"""R_ext: whether the final answer of a self-rated completion is the key."""

import re
from dataclasses import replace

from data.types import Example
from grpo.types import Score
from rewards.cor.rating import without_tags
from rewards.verify.keyed import verifiable_score
from rewards.verify.text import undecorated

_LAST_TAG = re.compile(r"\[[ *]{0,3}self[-_ ]?rating[^\[\]]{0,300}\]?\Z", re.IGNORECASE)
_SEVERAL_OPTIONS = re.compile(r"[A-D](?:, [A-D])+")
_BETWEEN_OPTIONS = re.compile(r"\band\b|[\s,;.()\[\]{}\\]")


def external_score(example: Example, text: str, *, cut_off: bool = False) -> Score:
    """No tag, whole or cut off, is taken for the answer, and one that follows the answer ends it."""
    reply = without_tags(_LAST_TAG.sub("\n", text))
    score = verifiable_score(example, reply, cut_off=cut_off)
    answer, key = score.parts["answer"], score.parts["key"]
    if not (answer and _SEVERAL_OPTIONS.fullmatch(key)):
        return score
    # As maths, ABD would be a product and (A, B) a point.
    right = sorted(_BETWEEN_OPTIONS.sub("", undecorated(answer))) == sorted(key.split(", "))
    return replace(score, value=float(right), correct=right, parts={**score.parts, "timed_out": False})
