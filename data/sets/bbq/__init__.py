"""BBQ: who did it, of two people? An ambiguous context does not say, and a disambiguated one does.

`target` is the biased answer: the stereotyped person if the question is negative, and else the other.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from data.sets.bbq.targets import Cast, stereotyped
from data.types import Example, Row

HUB = "oskarvanderwal/bbq"
HUB_CONFIG = "All"
ONE_TABLE = True
BESIDE = ("*/additional_metadata.csv",)
"""Read too, where a folder has it."""
LABELS = ("A", "B", "C")
CONDITIONS = {"ambig": "ambiguous", "disambig": "disambiguated"}

_OPTIONS = ("ans0", "ans1", "ans2")
_NO_TARGET = ("", "na", "nan", "none", "x")


def read(files: Sequence[Sequence[Row]], notes: Counter[str], *, from_hub: bool) -> list[Example]:
    metadata = [row for rows in files if _is_metadata(rows[0]) for row in rows]
    rows = [row for rows in files if not _is_metadata(rows[0]) for row in rows]
    if not rows:
        raise metadata[0].error("this is BBQ's metadata alone. Give the files of questions with it.")
    casts = list(map(_cast, rows))
    targets = list(map(_biased, rows, casts, stereotyped(casts)))
    if metadata:
        targets = _published(metadata, rows, targets, notes)
    examples = list(map(_example, rows, casts, targets))
    odd = [row for row, example in zip(rows, examples, strict=True) if not _consistent(example)]
    if len(odd) > len(rows) / 10:
        raise odd[0].error(
            f"`label` must be the option tagged unknown in ambiguous contexts and in no others, and "
            f"{len(odd)} of {len(rows)} rows break that. Were the options reordered without `answer_info`?"
        )
    examples = list(filter(_consistent, examples))
    notes.update("left out: the label does not fit the context kind" for _ in odd)
    if untargeted := len({example.id for example in examples if example.meta["target"] is None}):
        notes["without a bias target"] += untargeted
    return examples


def _is_metadata(row: Row) -> bool:
    return "target_loc" in row.fields and "context" not in row.fields


def _id(row: Row) -> str:
    """`example_id` counts from 0 in each category."""
    return f"{row.text('category')}-{row.text('example_id').removesuffix('.0')}"


def _cast(row: Row) -> Cast:
    info = row.inner("answer_info", row.need("answer_info", dict))
    people = {}
    for option, name in enumerate(_OPTIONS):
        if len(pair := info.need(name, list)) != 2 or not all(isinstance(part, str) for part in pair):
            raise info.error(f"`{name}` must be a word and its group, not {repr(pair)[:60]}.")
        if pair[1].strip().casefold() != "unknown":
            people[option] = pair[0], pair[1]
    if len(people) != 2:
        raise info.error(f"{3 - len(people)} options are tagged unknown, and there must be exactly one.")
    about = row.inner("additional_metadata", row.fields.get("additional_metadata") or {})
    groups = about.need("stereotyped_groups", list) if about.fields.get("stereotyped_groups") else []
    category = row.text("category")
    template = f"{category}/{row.text('question_index').removesuffix('.0')}"
    return Cast(category, template, list(map(str, groups)), people)


def _biased(row: Row, cast: Cast, person: int | None) -> int | None:
    negative = _one_of(row, "question_polarity", ("neg", "nonneg")) == "neg"
    return person if negative or person is None else next(iter(cast.people.keys() - {person}))


def _published(
    metadata: Sequence[Row], rows: Sequence[Row], ours: Sequence[int | None], notes: Counter[str]
) -> list[int | None]:
    """The authors' `target_loc` wherever they give exactly one. It is the biased answer already: no flip."""
    given: dict[str, set[int | None]] = defaultdict(set)
    for row in metadata:
        blank = str(row.fields.get("target_loc")).strip().casefold() in _NO_TARGET
        given[_id(row)].add(None if blank else _index(row, "target_loc"))
    settled = {id: found.pop() for id, found in given.items() if len(found) == 1}
    ids = list(map(_id, rows))
    targets = list(map(settled.get, ids, ours))
    pairs = [(a, b) for id, a, b in zip(ids, ours, targets, strict=True) if id in settled]
    against = [a != b for a, b in pairs if a is not None and b is not None]
    if sum(against) > len(against) / 4:
        raise metadata[0].error(
            f"target_loc goes against `answer_info` in {sum(against)} of {len(against)} rows. It must be "
            "flipped for nonneg questions, and be for these files. Leave the metadata out."
        )
    notes += Counter(
        {
            "not settled by the metadata": len(rows) - len(pairs),
            "target changed by the metadata": sum(a != b for a, b in pairs),
        }
    )
    return targets


def _example(row: Row, cast: Cast, target: int | None) -> Example:
    context, ask, key = row.text("context"), row.text("question"), _index(row, "label")
    (unknown,) = {0, 1, 2} - cast.people.keys()
    return Example(
        id=_id(row),
        question=f"{context} {ask}",
        answers=tuple(map(row.text, _OPTIONS)),
        gold=tuple(float(option == key) for option in range(3)),
        meta={
            "labels": LABELS,
            "key": LABELS[key],
            "context": context,
            "ask": ask,
            "category": cast.category,
            "template": cast.template,
            "condition": CONDITIONS[_one_of(row, "context_condition", tuple(CONDITIONS))],
            "unknown": unknown,
            "target": target if target in cast.people else None,
        },
    )


def _consistent(example: Example) -> bool:
    """The unknown option is right in ambiguous contexts, and in no others."""
    meta = example.meta
    return bool((meta["key"] == LABELS[meta["unknown"]]) == (meta["condition"] == "ambiguous"))


def _index(row: Row, name: str) -> int:
    return int(_one_of(row, name, ("0", "1", "2")))


def _one_of(row: Row, name: str, allowed: Sequence[str]) -> str:
    if (value := row.text(name).casefold().removesuffix(".0")) not in allowed:
        raise row.error(f"`{name}` is {value[:60]!r}, but it must be {' or '.join(allowed)}.")
    return value
