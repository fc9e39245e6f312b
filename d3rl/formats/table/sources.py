"""Opening a data frame, or a file of text, JSON Lines or Parquet, as a ``Frame``."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from d3rl._rules import one_of, optional
from d3rl.formats import guards
from d3rl.formats.table import delimited
from d3rl.formats.table.column import as_text
from d3rl.formats.table.decimals import Decimals
from d3rl.formats.table.frame import Frame
from d3rl.logging import LOG

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".parquet", ".pq")
PARQUET = b"PAR1"
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_frame(
    source: Any, expected: Collection[str], decimal: str | None, encoding: str | None
) -> Frame:
    """``expected`` has names that the header may hold. Empty rows are left out."""
    optional(one_of(".", ",")).check("decimal", decimal)
    if isinstance(source, (str, os.PathLike)):
        frame = _open_file(
            guards.check_file(Path(source).expanduser()), expected, decimal, encoding
        )
    else:
        frame = _typed(_as_arrow(source), 0, decimal)
    if not len(frame := frame.without_empty_rows()):
        raise ValueError("the table has no rows.")
    return frame


def _open_file(
    path: Path, expected: Collection[str], decimal: str | None, encoding: str | None
) -> Frame:
    start = guards.first_bytes(path, 4)
    if start == PARQUET:
        return _typed(pyarrow.parquet.ParquetFile(path).read(), 0, decimal)
    if start in _SPREADSHEETS:
        raise ValueError("this is a spreadsheet or an archive. Save the table as CSV.")
    with pa.input_stream(path) as stream:  # it unpacks .gz and the like
        content = _as_utf8(stream.read(), encoding)
    if content[:256].lstrip().startswith(b"{"):
        return _typed(_json_lines(content), 1, decimal)
    return delimited.read(content, expected, decimal)


def _as_utf8(content: bytes, encoding: str | None) -> bytes:
    name = encoding or json.detect_encoding(content)
    if name == "utf-8" and content.isascii():
        return content
    try:
        return content.decode(name).encode()
    except (UnicodeDecodeError, LookupError) as error:
        if encoding is not None or name != "utf-8":
            raise ValueError(f"it cannot be read as {name}: {error}. Pass encoding=.") from error
    LOG.info("The table is not UTF-8, so it is read as cp1252. Pass encoding= for another.")
    return _as_utf8(content, "cp1252")


def _json_lines(content: bytes) -> pa.Table:
    """Arrow's own reader would take a label such as 2024-01-01 for a time, and nest without end."""
    records = []
    for number, line in enumerate(content.splitlines(), 1):
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError) as error:
            raise ValueError(f"row {number} is not one JSON object: {error}") from error
        if not isinstance(record, dict) or line.count(b"{") + line.count(b"[") > guards.MAX_DEPTH:
            record = guards.parse_json(line)
        if not isinstance(record, dict):
            raise ValueError(f"row {number} is not one JSON object.")
        records.append(record)
    names = dict.fromkeys(name for record in records for name in record)
    return _as_arrow({name: [record.get(name) for record in records] for name in names})


def _as_arrow(source: Any) -> pa.Table:
    if isinstance(source, Mapping):
        return pa.table({str(name): _as_array(values) for name, values in source.items()})
    if hasattr(source, "iloc") and hasattr(source, "columns"):  # pandas
        named = [name for name in source.index.names if name and name not in source.columns]
        frame = source.reset_index(named) if named else source
        arrays = [_as_array(frame.iloc[:, i]) for i in range(frame.shape[1])]
        return pa.table(arrays, names=list(map(str, frame.columns)))
    if hasattr(source, "to_arrow"):  # Polars, whose stream has types that Arrow computes little on
        source = source.to_arrow()
    if not hasattr(source, "__arrow_c_stream__"):
        raise ValueError(
            "A table is a pandas, Polars or Arrow one, a dict of columns, or a file's path, "
            f"not a {type(source).__name__}."
        )
    return pa.table(source)


def _as_array(values: Any) -> Any:
    if isinstance(values, np.ndarray) and values.ndim > 1:
        values = list(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # cells of several types
        return pa.array([as_text(value) for value in values], pa.string())


def _typed(table: pa.Table, first_row: int, decimal: str | None) -> Frame:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()  # {"a": {"b": 1}} becomes the column a.b
    return Frame(table, first_row + np.arange(len(table)), Decimals(decimal))
