"""Opening a data frame, or a file of text, JSON Lines or Parquet, as a ``Frame``."""

import json
import mmap
import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from d3rl.core import limits
from d3rl.core.rules import one_of, optional
from d3rl.dataset.spelling import option
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.table import delimited
from d3rl.datasets.formats.table.arrow import as_arrow, simplified
from d3rl.datasets.formats.table.decimals import Decimals
from d3rl.datasets.formats.table.frame import Frame
from d3rl.logging import LOG

PARQUET = b"PAR1"
_OTHER_FILES = {
    b"PK\x03\x04": "a spreadsheet or an archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"ARRO": "a Feather file",
}


def open_frame(
    source: Any, expected: Collection[str], decimal: str | None, encoding: str | None
) -> Frame:
    """Return a data frame, or the table at a path, as a ``Frame``.

    ``expected`` holds likely column names, which help to find the header of a text file.
    """
    optional(one_of(".", ",")).check("decimal", decimal)
    if isinstance(source, (str, os.PathLike)):
        frame = _open_path(Path(source).expanduser(), expected, encoding)
    else:
        frame = _typed(as_arrow(source))
    if not len(frame.without_empty_rows()):
        raise ValueError("the table has no rows.")
    return replace(frame, decimals=replace(frame.decimals, mark=decimal))


def _open_path(path: Path, expected: Collection[str], encoding: str | None) -> Frame:
    if path.is_dir():
        return _typed(pyarrow.parquet.read_table(path))
    start = guards.first_bytes(guards.check_file(path), 4)
    if start == PARQUET:
        return _typed(pyarrow.parquet.ParquetFile(path).read())
    if start in _OTHER_FILES:
        raise ValueError(f"this is {_OTHER_FILES[start]}. Save the table as CSV or Parquet.")
    content = _text_of(path, encoding)
    if re.match(rb"\s*\[\s*\{", content):
        raise ValueError("this is one JSON array. Save it as JSON Lines, with a row on each line.")
    if re.match(rb"\s*\{", content):
        return _json_lines(bytes(content))
    return delimited.read(content, expected)


def _text_of(path: Path, encoding: str | None) -> Any:
    """Return the file's text as UTF-8 bytes. An ASCII file is memory-mapped, to save a copy."""
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if encoding is None and 0 not in mapped[:4] and np.frombuffer(mapped, np.uint8).max() < 128:
        return mapped
    with pa.input_stream(path) as stream:  # this decompresses .gz and similar files
        return _as_utf8(stream.read(), encoding)


def _as_utf8(content: bytes, encoding: str | None) -> bytes:
    name = encoding or json.detect_encoding(content)
    try:
        return content.decode(name).encode()
    except (UnicodeDecodeError, LookupError) as error:
        if encoding is not None or name != "utf-8":
            raise ValueError(
                f"it cannot be read as {name}: {error}. Pass {option('encoding')}."
            ) from error
    LOG.info("The table is not UTF-8, so it is read as cp1252. Pass encoding= for another.")
    return _as_utf8(content, "cp1252")


def _json_lines(content: bytes) -> Frame:
    """Return the table in a JSON Lines file.

    Arrow's own reader is not used, because it turns a label such as 2024-01-01 into a time, and has
    no limit on nesting.
    """
    records = {}
    for number, line in enumerate(content.splitlines(), 1):
        if not line.strip():
            continue
        is_flat = line.count(b"{") + line.count(b"[") <= limits.MAX_DEPTH
        try:
            records[number] = json.loads(line) if is_flat else guards.parse_json(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"row {number} is not one JSON object: {error}") from error
        if not isinstance(records[number], dict):
            raise ValueError(f"row {number} is not one JSON object.")
    names = dict.fromkeys(name for record in records.values() for name in record)
    table = as_arrow({name: [record.get(name) for record in records.values()] for name in names})
    return replace(_typed(table), rows=np.array(list(records)))


def _typed(table: pa.Table) -> Frame:
    return Frame(simplified(table), np.arange(len(table)), Decimals())
