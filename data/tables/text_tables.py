"""Rows of JSON and of CSV, from a stream of text. No more than a row's limit is read ahead."""

import csv
import json
import re
import sys
from collections.abc import Collection, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

from data.tables import limits
from data.types import DataError, Row

_CHUNK = 1 << 20
_GAP, _GAP_IN_LIST = re.compile(r"[\s\ufeff]*"), re.compile(r"[\s,]*")
_LONE_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20


def json_rows(path: Path, stream: TextIO, text: str = "") -> Iterator[Row]:
    """JSON values one after another, on any number of lines each. A list gives its members.

    text: what was already taken from the stream.
    """
    decoder, at, line, ended = json.JSONDecoder(), 0, 1, False
    member = 0  # Within a list, the number of the next one.
    while True:
        start = _skip(_GAP_IN_LIST if member else _GAP, text, at)
        first = line + text.count("\n", at, start)
        if text.startswith("]" if member else "[", start):
            at, line, member = start + 1, first, int(not member)
            continue
        if ended and start == len(text) and not member:
            return
        place = f"{path} row {member}" if member else f"{path} line {first}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cut_short = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
            if ended or not cut_short:
                fault = first + text.count("\n", start, error.pos) * bool(member)
                raise DataError(
                    f"{path} line {fault}: this is not valid JSON ({error.msg}). "
                    "Data files are JSON Lines, JSON or Parquet, or are named .csv or .tsv."
                ) from error
            limits.check_size(place, held := len(text) - at)
            more = stream.read(max(_CHUNK, min(held, limits.ROW_SIZE + 1 - held)))
            text, at, ended = text[at:] + more, 0, not more
            _check_decoded(path, text, line)
            continue
        except RecursionError:
            raise limits.too_deep(place) from None
        except ValueError as error:
            raise DataError(f"{place}: this row cannot be read ({error}).") from error
        limits.check_size(place, end - start)
        if not isinstance(value, dict):
            raise DataError(f"{place}: a row must be an object with named fields, not {repr(value)[:60]}.")
        if text.count("[", start, end) + text.count("{", start, end) > limits.DEPTH:
            limits.check_depth(place, value)
        if _LONE_SURROGATE.search(text, start, end):
            _check_pairs(place, value)
        yield Row(place, {sys.intern(name): field for name, field in value.items()})  # Rows share names.
        at, line, member = end, first + text.count("\n", start, end), member + bool(member)


def csv_rows(path: Path, stream: TextIO, known: Collection[str], *, as_written: bool) -> Iterator[Row]:
    """Cells are text. known: names in lower case, by which the header is told from a title above it."""
    size, number = 0, 0

    def read_lines() -> Iterator[str]:
        nonlocal size, number
        while text := stream.readline(limits.ROW_SIZE + 1):
            number += 1
            size = len(text) + size * (number > _TITLE_LINES)  # The top is read ahead of its rows.
            limits.check_size(f"{path} line {number}", size)
            _check_decoded(path, text, number)
            yield text

    lines = read_lines()
    top = list(islice(lines, _TITLE_LINES))
    if "".join(top).lstrip().startswith("{"):  # JSON under the wrong name.
        yield from json_rows(path, stream, "".join(top))
        return
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_SIZE))
    skipped, delimiter = _header_in(top, known)
    spaced = f"{delimiter} " in "".join(top[skipped : skipped + 1])
    reader = csv.reader(
        chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    header: list[str] = []
    try:
        for cells in (cells for cells in reader if any(map(str.strip, cells)) and cells != ["```"]):
            size, place = 0, f"{path} line {skipped + reader.line_num}"
            if not header:
                header = [name.strip() if as_written else name.strip().lower() for name in cells]
                if len(set(named := list(filter(None, header)))) < len(named):
                    twice = next(name for name in named if named.count(name) > 1)
                    raise DataError(f"{place}: two columns are named {twice}. Keep one of them.")
            elif any(map(str.strip, cells[len(header) :])):
                raise DataError(f"{place}: there are more cells than columns. Put texts in quotes.")
            elif [cell.strip("\ufeff ") for cell in cells] != header:  # Files that were joined repeat it.
                fields = {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}
                yield Row(place, fields, sheet=True)
    except csv.Error as error:
        raise DataError(
            f"{path} line {skipped + reader.line_num}: this is not valid CSV ({error})."
        ) from error


def _header_in(top: list[str], known: Collection[str]) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter. One column has none."""
    first, widest = None, 1
    for number, line in enumerate(top):
        delimiter = max(_DELIMITERS, key=re.sub('"[^"]*"', "", line).count)
        names = [name for cell in line.lower().split(delimiter) if (name := cell.strip('" \t\n'))]
        if not names:
            continue
        found = number, delimiter if delimiter in line else "\x1f"
        first = first or found
        if any(name in known for name in names) and (widest == 1 or len(names) > widest):
            return found
        widest = max(widest, len(names))
    return first or (0, ",")


def _skip(gap: re.Pattern[str], text: str, at: int) -> int:
    match = gap.match(text, at)
    return match.end() if match else at


def _check_decoded(path: Path, text: str, line: int) -> None:
    if not text.isascii() and (found := _UNDECODED.search(text)):
        line += text.count("\n", 0, found.start())
        raise DataError(f"{path} line {line}: this is not UTF-8 text. Save the file as UTF-8.")


def _check_pairs(place: str, value: Any) -> None:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise DataError(f"{place}: a text holds half of a \\u pair. Mend or remove it.") from error
