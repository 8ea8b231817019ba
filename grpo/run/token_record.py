"""Every sampled token of a step with its figures, in `tokens/step-N.parquet`. No torch here.

The figures are the trainer's own float32 values. Those that follow from two others are not stored.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from grpo.run.folder import by_step, write_whole
from grpo.types import Group, Key, RunError

Figures = Mapping[str, np.ndarray]
"""One completion's pass: for each figure, a value for each sampled token."""
Columns = dict[str, list[Any]]

PLACE = ("slot", "attempt", "completion")
FLOATS = ("sampler_logp", "old_logp", "logp", "ref_logp", "ratio", "entropy", "weight_cap", "weight", "loss")
SCHEMA = pa.schema(
    dict.fromkeys((*PLACE, "id"), pa.int32())
    | {"text": pa.string(), "clipped": pa.bool_()}
    | dict.fromkeys(FLOATS, pa.float32())
)
MAX_LOG_RATIO = 20.0
"""A copy of the value in `loss.py`, which imports torch."""
BROKEN = "\N{REPLACEMENT CHARACTER}"


class Speller:
    """Gives each token its own text, so that the texts in a row read as the completion does.

    A character that takes several tokens belongs to the last of them, and the others' text is empty.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        # Decoded at the start of a text, a token may lose its leading space. So a letter goes first.
        self.lead = tokenizer.encode("a", add_special_tokens=False)
        self.lead_text = tokenizer.decode(self.lead)
        self.alone = cache(lambda token: self._decode([token]))

    def __call__(self, ids: Sequence[int]) -> list[str]:
        texts: list[str] = []
        for broken, run in groupby(ids, lambda token: BROKEN in self.alone(token)):
            tokens = list(run)
            texts += self._joined(tokens) if broken else map(self.alone, tokens)
        return texts

    def _joined(self, ids: list[int]) -> Iterator[str]:
        """For tokens that each hold a part of a character."""
        start = shown = waiting = 0
        for end in range(1, len(ids) + 1):
            text = self._decode(ids[start:end])
            # No character takes over four tokens. What is still broken by then is broken in the text too.
            whole = text if end == len(ids) or waiting == 4 else text.rstrip(BROKEN)
            yield whole[shown:]
            shown, waiting = (len(whole), 0) if len(whole) > shown else (shown, waiting + 1)
            if whole == text:
                start, shown, waiting = end, 0, 0

    def _decode(self, ids: list[int]) -> str:
        text = self.tokenizer.decode(self.lead + ids, clean_up_tokenization_spaces=False)
        return str(text).removeprefix(self.lead_text)


def table(
    groups: Sequence[Group], passes: Mapping[Key, Figures], spell: Speller, cap: float | None
) -> pa.Table:
    """A row for each sampled token of this rank's groups. Without a pass, it has the sampler's log-prob.

    cap: the cap on the importance weights, if there are any.
    """
    batches = []
    for group in groups:
        for index, completion in enumerate(group.completions):
            ids, key = completion.tokens, group.key(index)
            own: dict[str, Any] = {name: [n] * len(ids) for name, n in zip(PLACE, key, strict=True)}
            own |= {"id": ids, "text": spell(ids), "sampler_logp": completion.logprobs}
            own |= passes.get(key, {"loss": np.zeros(len(ids), np.float32)})
            if "clip_share" in own:
                own["clipped"] = pa.array(own["clip_share"] > 0, mask=np.isnan(own["clip_share"]))
            if "importance_weight" in own:
                own["weight_cap"] = np.full(len(ids), cap, np.float32)
            if "logp" in own and np.array_equal(own["logp"], own["old_logp"]):
                del own["old_logp"]
            columns = [own.get(field.name, pa.nulls(len(ids), field.type)) for field in SCHEMA]
            batches.append(pa.record_batch(columns, schema=SCHEMA))
    return pa.Table.from_batches(batches, SCHEMA).combine_chunks()


def write(run: Path, step: int, tables: Sequence[pa.Table]) -> None:
    """`tables` are all ranks'."""
    rows = pa.concat_tables(tables).sort_by([(name, "ascending") for name in PLACE])
    pq.write_table(
        rows,
        sink := pa.BufferOutputStream(),
        compression="zstd",
        use_dictionary=[*PLACE, "id", "text"],
        use_byte_stream_split=list(FLOATS),
        write_statistics=False,
        write_page_checksum=True,
        store_schema=False,
    )
    write_whole(_path(run, step), sink.getvalue().to_pybytes())


def steps(run: Path) -> list[int]:
    """The steps that have a token record."""
    return list(by_step(run / "tokens", ".parquet"))


def read(run: Path, step: int, slot: int | None = None) -> dict[tuple[int, int], list[Columns]]:
    """The step's groups by (slot, attempt), or those of one slot. Empty if the step has no record.

    A group is a list of its completions, and each of those has a list for every figure, with an entry for
    each sampled token. None stands for what was not measured, or was not finite.
    """
    if not (path := _path(run, step)).exists():
        return {}
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            rows = file.read(use_threads=False).select(SCHEMA.names)
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise RunError(f"{path} is damaged: {reason}. Restore the file, or remove it.") from None
    places = np.stack([rows[name].to_numpy() for name in PLACE], axis=1)
    groups: dict[tuple[int, int], list[Columns]] = {}
    for place, start, size in zip(*np.unique(places, True, return_counts=True, axis=0), strict=True):
        if slot in (None, place[0]):
            groups.setdefault((int(place[0]), int(place[1])), []).append(_columns(rows.slice(start, size)))
    return groups


@np.errstate(all="ignore")
def _columns(rows: pa.Table) -> Columns:
    """One completion, with the figures that were not stored. Their formulas are those of `loss.py`."""
    own = {name: rows[name].to_numpy().astype(float) for name in FLOATS}  # Null becomes NaN.
    if rows["old_logp"].null_count:
        own["old_logp"] = own["logp"]
    d = np.minimum(own["ref_logp"] - own["logp"], MAX_LOG_RATIO)
    own["kl"] = np.expm1(d) - d
    own["importance_weight"] = np.minimum(
        np.exp(own["old_logp"] - own["sampler_logp"]), own.pop("weight_cap")
    )
    floats = {name: np.where(np.isfinite(values), values, None).tolist() for name, values in own.items()}  # type: ignore[call-overload]
    return rows.select(["id", "text", "clipped"]).to_pydict() | floats


def _path(run: Path, step: int) -> Path:
    return run / "tokens" / f"step-{step:06d}.parquet"
