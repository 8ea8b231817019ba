"""Stored replies of graders to simple-evals' prompt, as verdicts on labelled cases."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from data.tables.files import read_rows
from data.types import DataError, fingerprint
from evals.checks.agreement.labels import Case
from judge.backends.messages import _met, _objects
from judge.rubric import after_reasoning
from judge.types import GradingFailed

_PROMPT = re.compile(r"# Conversation\n(.*)\n# Rubric item\n(.*)\n# Instructions\n", re.DOTALL)


def read(path: Path, cases: Iterable[Case]) -> tuple[dict[str, dict[Case, list[bool]]], dict[str, int]]:
    """Each grader's verdicts, and how many replies were read, parsed and matched to a case."""
    known = {
        (fingerprint(f"{role}{case.question} assistant: {case.answer}"), fingerprint(case.item)): case
        for case in cases
        for role in ("", "user: ")  # Our question has no role if it is a single turn.
    }
    verdicts: dict[str, dict[Case, list[bool]]] = defaultdict(dict)
    counts = Counter(read=0, parsed=0, matched=0)
    for row in read_rows(path):
        turns = [row.inner(f"turn {n}", turn) for n, turn in enumerate(row.need("convo", list), 1)]
        if len(turns) < 2 or not (asked := _PROMPT.search(turns[-2].text("content"))):
            raise row.error("`convo` must end with simple-evals' grader prompt and the grader's reply.")
        own = verdicts[row.text("grader")]
        counts["read"] += 1
        if (met := verdict_of(str(turns[-1].fields.get("content")))) is not None:
            counts["parsed"] += 1
            if case := known.get((fingerprint(asked[1]), fingerprint(asked[2]))):
                counts["matched"] += 1
                own.setdefault(case, []).append(met)
    if not counts["matched"]:
        raise DataError(
            f"{path}: {counts['parsed']} of {counts['read']} replies hold a verdict, and none of those is "
            "about a labelled answer and item. Give their labels with --data."
        )
    return dict(sorted(verdicts.items())), dict(counts)


def verdict_of(reply: str) -> bool | None:
    """None unless the reply holds one verdict, once or more."""
    try:
        found = {_met(o["criteria_met"]) for o in _objects(after_reasoning(reply)) if "criteria_met" in o}
    except GradingFailed:
        return None
    return found.pop() if len(found) == 1 else None
