"""Reading a table: JSON Lines, JSON, Parquet, CSV or TSV, gzipped or not.

Nearly any text is valid CSV, so that takes a name that says so. Otherwise the content decides.
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from data.tables import limits
from data.tables.text_tables import csv_rows, json_rows
from data.types import DataError, Row

NAMED_TABLE = re.compile(r"^[^.].*\.(jsonl?|ndjson|parquet|[ct]sv)(\.gz)?$", re.IGNORECASE)
QUESTION_COLUMNS = ("question", "prompt", "problem")

_NAMED_CSV = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_NO_TABLES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


def read_rows(path: Path) -> list[Row]:
    """A spreadsheet's columns are named in lower case."""
    return list(stream_rows(path))


def stream_rows(
    path: Path, known: Collection[str] = QUESTION_COLUMNS, *, as_written: bool = False
) -> Iterator[Row]:
    count = 0
    try:
        with path.open("rb") as file:
            for count, row in enumerate(_rows(path, file, known, as_written), 1):
                limits.check_rows(row.place, count)
                yield row
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise _damaged(path, error) from error
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save the file as UTF-8.") from error
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}.") from error
    if not count:
        raise DataError(f"{path} has no rows.")


def tables_in(folder: Path) -> list[Path]:
    """A folder's own data files; without any, those in its data/, or else in all of its subfolders."""
    for pattern in ("*", "data/*", "[!.]*/*"):
        if found := sorted(filter(is_table, folder.glob(pattern))):
            return found
    raise DataError(
        f"{folder} holds no .jsonl, .json, .parquet, .csv or .tsv file. Name the files themselves."
    )


def is_table(path: Path) -> bool:
    return bool(NAMED_TABLE.match(path.name)) and path.name not in _NO_TABLES and not path.is_dir()


def _rows(path: Path, file: Any, known: Collection[str], as_written: bool) -> Iterator[Row]:
    in_place = file.seekable()
    if packed := file.peek(2).startswith(b"\x1f\x8b"):
        if in_place:
            _check_packing(path, file)
        file = io.BufferedReader(gzip.GzipFile(fileobj=file))
    head = file.peek(4)[:4]
    if head == b"PAR1":
        return _parquet(path, file if in_place and not packed else io.BytesIO(file.read()))
    if head == b"PK\x03\x04":
        raise DataError(f"{path} is a workbook or a zip archive. Save it as CSV, or unpack it.")
    # Bytes that do not decode are kept, so that the reader can name their line.
    text = io.TextIOWrapper(file, json.detect_encoding(head), errors="surrogateescape")
    if _NAMED_CSV.search(path.name):
        return csv_rows(path, text, known, as_written=as_written)
    return json_rows(path, text)


def _check_packing(path: Path, file: Any) -> None:
    """Unpack it without keeping anything, which is quick beside making rows of it."""
    unpacked = gzip.GzipFile(fileobj=file)
    while unpacked.read(1 << 20):
        if unpacked.tell() > max(limits.ROW_SIZE, limits.GZIP_RATIO * file.tell()):
            raise DataError(
                f"{path} unpacks to over the limit of {limits.GZIP_RATIO} times its size. "
                "If it really is your data, unpack it first."
            )
    file.seek(0)


def _parquet(path: Path, file: Any) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file)
        limits.check_rows(str(path), table.metadata.num_rows)
        kind = pyarrow.struct(table.schema_arrow)
        if _depth(kind) > limits.DEPTH:
            raise limits.too_deep(f"{path} row 1")
        for group in map(table.metadata.row_group, range(table.num_row_groups)):
            limits.check_size(str(path), group.total_byte_size // max(1, group.num_rows))
        number, has_json = 0, "arrow.json" in str(kind)
        for batch in table.iter_batches(256, use_threads=False):
            for index in range(len(batch) if batch.nbytes > limits.ROW_SIZE else 0):
                limits.check_size(f"{path} row {number + index + 1}", batch.slice(index, 1).nbytes)
            for fields in batch.to_pylist():
                number += 1
                yield Row(f"{path} row {number}", _with_json(fields, kind) if has_json else fields)
    except (pyarrow.ArrowException, OSError, json.JSONDecodeError, RecursionError) as error:
        raise _damaged(path, error) from error


def _depth(kind: Any) -> int:
    return max((1 + _depth(kind.field(index).type) for index in range(kind.num_fields)), default=0)


def _with_json(value: Any, kind: Any) -> Any:
    """Parse what is stored as JSON, as `datasets` does with values that differ in type from row to row."""
    if isinstance(value, dict) and kind.num_fields:
        return {name: _with_json(member, kind.field(name).type) for name, member in value.items()}
    if isinstance(value, list) and kind.num_fields:
        return [_with_json(member, kind.field(0).type) for member in value]
    return json.loads(value) if isinstance(value, str) and "arrow.json" in str(kind) else value


def _damaged(path: Path, error: Exception) -> DataError:
    return DataError(f"{path} is damaged or incomplete ({' '.join(str(error).split())}). Download it again.")
