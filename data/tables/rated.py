"""The rated file: s1K's rows with self-ratings in their reasoning, and the benchmarks that they overlap."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from data.overlap import Index, boilerplate
from data.splits import SPLITS
from data.types import Example, Row

FORMAT = 1


def line_of(example: Example, rated_by: str) -> str:
    meta = example.meta
    row = {
        "format": FORMAT,
        "id": example.id,
        "split": example.split,
        "question": example.question,
        "thinking_rated": meta["thinking"],
        "answer": meta["reply"],
        "ground_truth": meta.get("key"),
        "rated_by": rated_by,
        "source_type": meta.get("source_type", ""),
        "overlaps": ",".join(meta.get("overlaps", ())),
    }
    return json.dumps(row) + "\n"


def read(row: Row) -> tuple[dict[str, Any], str]:
    """A row's meta and split. A file from elsewhere needs only the four main columns."""
    if (version := row.optional("format")) not in ("", str(FORMAT), str(float(FORMAT))):
        raise row.error(f"`format` is {version[:60]}, and this release reads {FORMAT}. Rate the data again.")
    if (split := row.optional("split").lower()) not in ("", *SPLITS):
        raise row.error(f"`split` is {split[:60]!r}: write {', '.join(SPLITS)} or nothing.")
    source = row.optional("source_type")
    overlaps = row.optional("overlaps").replace(",", " ").split() + ["gpqa"] * ("gpqa" in source.lower())
    meta = {
        "key": row.optional("ground_truth"),
        "thinking": row.text("thinking_rated"),
        "reply": row.text("answer"),
        "source_type": source,
        "overlaps": sorted(set(overlaps)),
    }
    return meta, split


def with_overlaps(examples: Sequence[Example], name: str, benchmark: Sequence[Example]) -> list[Example]:
    """The examples, with `name` among the `overlaps` of those that nearly repeat one of its questions."""
    index = Index(benchmark, boilerplate(benchmark) | boilerplate(examples))
    return [
        replace(e, meta={**e.meta, "overlaps": sorted({name, *e.meta.get("overlaps", ())})})
        if any(index.near(e))
        else e
        for e in examples
    ]
