"""Reading a table: JSON Lines, JSON or Parquet, gzipped or not. The content decides, not the name."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data.types import DataError, Row

_GAP = re.compile(r"[\s\ufeff]*")
_LONE_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_rows(path: Path) -> list[Row]:
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} is damaged or incomplete ({error}). Download it again.") from error
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}.") from error

    rows = []
    for place, value in _parquet(path, content) if content.startswith(b"PAR1") else _json(path, content):
        if not isinstance(value, dict):
            raise DataError(f"{place}: a row must be an object with named fields, not {repr(value)[:60]}.")
        rows.append(Row(place, value))
    if not rows:
        raise DataError(f"{path} has no rows.")
    return rows


def _parquet(path: Path, content: bytes) -> Iterator[tuple[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read()
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} is damaged or incomplete ({error}). Download it again.") from error
    return ((f"{path} row {number}", row) for number, row in enumerate(table.to_pylist(), 1))


def _json(path: Path, content: bytes) -> Iterator[tuple[str, Any]]:
    """JSON values one after another, on any number of lines each. A list gives its members."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path} line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
            if _LONE_SURROGATE.search(text, start, end):
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            raise DataError(
                f"{path} line {line if text[start] == '{' else error.lineno}: this is not valid JSON "
                f"({error.msg}). Data files are JSON Lines, JSON or Parquet."
            ) from error
        except UnicodeEncodeError as error:
            raise DataError(
                f"{path} line {line}: a text holds half of a \\u pair. Mend or remove it."
            ) from error
        except (RecursionError, ValueError) as error:
            raise DataError(f"{path} line {line}: this row cannot be read ({error}).") from error
        if isinstance(value, list):
            yield from ((f"{path} row {number}", row) for number, row in enumerate(value, 1))
        else:
            yield f"{path} line {line}", value
