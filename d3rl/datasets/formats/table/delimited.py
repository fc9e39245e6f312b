"""Reading CSV and similar files, as people and spreadsheets save them. Cells stay text."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from d3rl.core.limits import MAX_COLUMNS, MAX_ROW_BYTES
from d3rl.dataset.table_schema import plain
from d3rl.datasets.formats.table.decimals import Decimals
from d3rl.datasets.formats.table.frame import Frame
from d3rl.types import NDArray

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 1 << 18
_SAMPLE_ROWS = 300
_LONGEST_NAME = 1000
_BLOCK_BYTES = 1 << 21
_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n)|[^\r\n]+")
ROWS_TO_FIND_THE_HEADER = 50


class _Layout(NamedTuple):
    """A file's delimiter and header."""

    delimiter: str
    names: list[str]
    row: int  # the header's row number, from 1
    offset: int  # the position of the first byte after the header


def read(content: bytes, expected: Collection[str]) -> Frame:
    """Return the table in UTF-8 ``content``.

    The header row and the delimiter are chosen so that the header has as many of the ``expected``
    column names as possible.
    """
    with _long_cells():
        layout = _find_layout(content, {plain(name) for name in expected})
        rows_after = _first_rows(content, layout.offset, layout.delimiter)
        body = [row for row, _ in itertools.islice(rows_after, _SAMPLE_ROWS)]
    # Some programs end every row but the header with a delimiter.
    whole_rows = [row for row in body[:-1] or body if any(row)]
    trailing = all(len(row) == len(layout.names) + 1 and not row[-1] for row in whole_rows)
    names = layout.names + [""] * bool(trailing and whole_rows)

    if not content[layout.offset : layout.offset + _SAMPLE_BYTES].strip():
        return Frame.of(pa.table([pa.array([], pa.string())] * len(names), names))
    blank: list[int] = []
    try:
        table = _parse(content, layout, len(names), None)
    except pa.ArrowInvalid:
        table, blank = _parse_with_care(content, layout, len(names))
    rows = np.delete(np.arange(len(table) + len(blank)), np.array(blank, int) - 1) + layout.row + 1
    if quoted := (content.find(b'"') >= 0):
        _check_quotes(table, rows, layout.delimiter, content)
    has_commas = quoted or layout.delimiter != ","
    decimals = Decimals(doubt_points=True, has_commas=has_commas)
    return Frame(table.rename_columns(names), rows, decimals, is_delimited=True)


def _check_quotes(table: pa.Table, rows: NDArray, delimiter: str, content: bytes) -> None:
    """Raise a ``ValueError`` for a quote that is never closed.

    Arrow does not report this mistake, and reads the following rows as part of one cell.
    """
    advice = "Close the quote, or double it if it is part of the text. Is the file cut short?"
    per_row = table.num_columns - 1
    for cells in filter(_may_span_lines, table.columns):
        spanning = np.flatnonzero(pc.match_substring_regex(cells, r"[\r\n]\S"))
        for row, text in zip(rows[spanning], cells.take(spanning).to_pylist(), strict=True):
            counts = [line.count(delimiter) for line in text.splitlines() if line.strip()]
            if sum(counts) >= per_row * (len(counts) - 1) and max(counts[1:], default=0) <= per_row:
                raise ValueError(f"a quote in row {row} swallows the rows after it. {advice}")
    lines = content[-_SAMPLE_BYTES:].decode(errors="ignore").rstrip().splitlines()
    if len(lines) < 2:  # the last line is too long to be seen whole
        return
    # If the last line leaves a quote open, csv.reader joins it with the next line into one row.
    with _long_cells():
        joined = len(list(csv.reader([f"{lines[-1]}\n", "next"], delimiter=delimiter))) == 1
    if joined and lines[-1].count(delimiter) >= per_row:
        raise ValueError(f"a quote in row {rows[-1]} is never closed. {advice}")


def _may_span_lines(cells: pa.ChunkedArray) -> bool:
    """Return false if no cell has a line break. This is many times quicker than a search."""
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in cells.chunks)
    return any(text.min(initial=255) <= ord("\r") for text in texts)


def _parse(content: bytes, layout: _Layout, width: int, on_other_width: Any) -> pa.Table:
    keys = list(map(str, range(width)))
    # A row must fit in a block, and each block costs some time and memory for each column.
    block_size = (
        MAX_ROW_BYTES if on_other_width else min(MAX_ROW_BYTES, _BLOCK_BYTES + 4096 * width)
    )
    return pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(content)[layout.offset :]),
        # Arrow reports the number of an invalid row only when it uses a single thread.
        pyarrow.csv.ReadOptions(
            column_names=keys, use_threads=not on_other_width, block_size=block_size
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=content.find(b'"') >= 0,
            ignore_empty_lines=False,
            invalid_row_handler=on_other_width,
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(keys, pa.string())),
    )


def _parse_with_care(content: bytes, layout: _Layout, width: int) -> tuple[pa.Table, list[int]]:
    """Return the table, and the numbers of the blank rows of another width that were skipped.

    Any other row with the wrong number of cells raises a ``ValueError`` that names it.
    """
    blank: list[int] = []
    ragged: list[Any] = []

    def skip_if_blank(row: Any) -> str:
        if row.text.replace(layout.delimiter, "").strip():
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    try:
        return _parse(content, layout, width, skip_if_blank), blank
    except pa.ArrowInvalid as error:
        if not ragged:
            raise ValueError(
                f"a row is longer than the limit of {MAX_ROW_BYTES >> 20} MB, or a quote is never "
                f"closed ({error})."
            ) from error
        raise ValueError(
            f"row {layout.row + ragged[0].number} has {ragged[0].actual_columns} cells, but the "
            f"header has {len(layout.names)}. Is the file cut short, or a {layout.delimiter!r} "
            f"unquoted? The row is: {ragged[0].text:.80}"
        ) from error


@contextmanager
def _long_cells() -> Iterator[None]:
    """Lift the ``csv`` module's limit of 128 kB for a cell, which holds for the whole process."""
    before = csv.field_size_limit(MAX_ROW_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _first_rows(content: bytes, start: int, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Yield the rows in the first lines from ``start`` on, each with the position after it."""
    stop = start

    def lines() -> Iterator[str]:
        nonlocal stop
        for line in _LINE.finditer(content, start, start + MAX_ROW_BYTES):
            if stop > start + _SAMPLE_BYTES:
                return
            stop = line.end()
            yield line[0].decode(errors="ignore")

    with suppress(csv.Error):  # under the wrong delimiter, a quote may never close
        for row in csv.reader(lines(), delimiter=delimiter):
            yield row, stop


def _find_layout(content: bytes, expected: set[str]) -> _Layout:
    """Try each delimiter on the first rows, and return the layout with the best header."""
    best, best_score = None, (-1, -1)
    for delimiter in _DELIMITERS:
        rows = itertools.islice(_first_rows(content, 0, delimiter), ROWS_TO_FIND_THE_HEADER)
        for number, (row, offset) in enumerate(rows, 1):
            names = [cell.strip().strip('"') for cell in row]
            found = expected & {plain(name[:_LONGEST_NAME].lstrip("#")) for name in {*names}}
            score = len(found), sum(map(bool, names))
            if score[0] > best_score[0] or (score > best_score and best and number <= best.row):
                best, best_score = _Layout(delimiter, names, number, offset), score
    if best is None or not best.names:
        raise ValueError("the file holds no table.")
    if len(best.names) > MAX_COLUMNS:
        raise ValueError(
            f"it has {len(best.names):,} columns, and the limit for a text file is "
            f"{MAX_COLUMNS:,}. Save the numbers of a row as one list, in a Parquet or an npz file."
        )
    first = best.names[0]
    best.names[0] = first.removeprefix("#").strip() or first  # NumPy starts its header with #
    # If there is only one column, a comma is a decimal mark and must not split a cell.
    return best if len(best.names) > 1 else best._replace(delimiter="\t")
