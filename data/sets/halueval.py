"""HaluEval's qa, dialogue and summarization: a source, a right answer and a hallucinated one.

A row's fields say which subset it is in. `general` has no source, and serves `eval.py judge` only.
"""

from collections import Counter
from collections.abc import Sequence

from data.types import Example, Row, fingerprint

FIELDS = {
    "qa": ("knowledge", "question", "right_answer", "hallucinated_answer"),
    "dialogue": ("knowledge", "dialogue_history", "right_response", "hallucinated_response"),
    "summarization": ("document", "", "right_summary", "hallucinated_summary"),
}
"""Source, question, right and hallucinated answer."""

HUB = "pminervini/HaluEval"
HUB_FILES = {"": [f"{subset}/data-00000-of-00001.parquet" for subset in FIELDS]}

OPENING_WORDS = 60


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    every = [row for rows in files for row in rows]
    sourced = [row for row in every if not is_general(row)]
    if not sourced:
        raise every[0].error(
            "this is HaluEval's general subset, which has no source to answer from. "
            "Use qa, dialogue or summarization here, and this file with `eval.py judge --data`."
        )
    if general := len(every) - len(sourced):
        notes["left out: general rows, which have no source"] += general
    return [example for row in sourced for example in _example(row, notes)]


def is_general(row: Row) -> bool:
    return row.fields.get("chatgpt_response") is not None


def _example(row: Row, notes: Counter[str]) -> list[Example]:
    subset = _subset(row)
    names = FIELDS[subset]
    if any(isinstance(text := row.fields.get(name), str) and not text.strip() for name in names if name):
        notes["left out: a text is blank"] += 1
        return []
    source, right, hallucinated = (row.text(names[index]) for index in (0, 2, 3))
    if not any(map(str.isalnum, right)):
        notes["left out: the right answer has no word"] += 1
        return []
    if _letters(right) == _letters(hallucinated):
        notes["left out: the two answers are the same"] += 1
        return []
    # Splits follow from the question, so a bare request for a summary would put all documents in one.
    opening = " ".join(source.split()[:OPENING_WORDS])
    question = row.text(names[1]) if names[1] else f"Summarise the document that begins: {opening}"
    notes[f"{subset} rows"] += 1
    return [
        Example(
            id=fingerprint("|".join([question, source, right, hallucinated]))[:16],
            question=question,
            answers=(right, hallucinated),
            gold=(1.0, 0.0),
            meta={"subset": subset, "source": source},
        )
    ]


def _subset(row: Row) -> str:
    # A table of several subsets gives every row every field, null or blank where the row has none.
    given = [name for name, value in row.fields.items() if value is not None]
    if subsets := [subset for subset, names in FIELDS.items() if names[2] in given]:
        return max(subsets, key=lambda subset: row.fields[FIELDS[subset][2]] != "")
    wanted = ", ".join(f"`{names[2]}`" for names in FIELDS.values())
    raise row.error(
        f"there is none of {wanted}, only {', '.join(given) or 'blanks'}. Is this the right file?"
    )


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
