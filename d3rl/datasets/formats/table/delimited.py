"""Reading CSV and similar files, as people and spreadsheets save them. Cells stay text."""

import csv
import io
import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from d3rl.dataset.table_schema import plain
from d3rl.datasets.formats.table.decimals import Decimals
from d3rl.datasets.formats.table.frame import Frame
from d3rl.types import NDArray

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 1 << 18
_SAMPLE_ROWS = 300
_ROWS_TO_FIND_THE_HEADER = 50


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
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore")
    layout = _find_layout(sample, {plain(name) for name in expected})
    text = io.StringIO(content[layout.offset : _SAMPLE_BYTES].decode(errors="ignore"), newline="")
    body = list(itertools.islice(csv.reader(text, delimiter=layout.delimiter), _SAMPLE_ROWS))
    # Some programs end every row but the header with a delimiter.
    whole_rows = [row for row in body[:-1] or body if any(row)]
    trailing = all(len(row) == len(layout.names) + 1 and not row[-1] for row in whole_rows)
    names = layout.names + [""] * bool(trailing and whole_rows)

    if not content[layout.offset : layout.offset + _SAMPLE_BYTES].strip():
        raise ValueError("the table has a header, but no rows.")
    blank: list[int] = []
    try:
        table = _parse(content, layout, len(names), None)
    except pa.ArrowInvalid:
        table, blank = _parse_with_care(content, layout, len(names))
    rows = np.delete(np.arange(len(table) + len(blank)), np.array(blank, int) - 1) + layout.row + 1
    if quoted := (content.find(b'"') >= 0):
        _check_quotes(table, rows, layout.delimiter, content[-_SAMPLE_BYTES:])
    has_commas = quoted or layout.delimiter != ","
    decimals = Decimals(doubt_points=True, has_commas=has_commas)
    return Frame(table.rename_columns(names), rows, decimals, is_delimited=True)


def _check_quotes(table: pa.Table, rows: NDArray, delimiter: str, end: bytes) -> None:
    """Raise a ``ValueError`` for a quote that is never closed.

    Arrow does not report this mistake, and reads the following rows as part of one cell.
    """
    advice = "Close the quote, or double it if it is part of the text. Is the file cut short?"
    for cells in table.columns:
        spanning = np.flatnonzero(pc.match_substring_regex(cells, r"[\r\n]\S"))
        for row, text in zip(rows[spanning], cells.take(spanning).to_pylist(), strict=True):
            if text.count(delimiter) >= (table.num_columns - 1) * (len(text.splitlines()) - 1):
                raise ValueError(f"a quote in row {row} swallows the rows after it. {advice}")
    last_line = end.decode(errors="ignore").rstrip().splitlines()[-1]
    # If the last line leaves a quote open, csv.reader joins it with the next line into one row.
    lines = csv.reader([f"{last_line}\n", "next"], delimiter=delimiter)
    if len(list(lines)) == 1 and last_line.count(delimiter) >= table.num_columns - 1:
        raise ValueError(f"a quote in row {rows[-1]} is never closed. {advice}")


def _parse(content: bytes, layout: _Layout, width: int, on_other_width: Any) -> pa.Table:
    keys = list(map(str, range(width)))
    return pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(content)[layout.offset :]),
        # Arrow reports the number of an invalid row only when it uses a single thread.
        pyarrow.csv.ReadOptions(
            column_names=keys, use_threads=not on_other_width, block_size=1 << 21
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
            raise
        raise ValueError(
            f"row {layout.row + ragged[0].number} has {ragged[0].actual_columns} cells, but the "
            f"header has {len(layout.names)}. Is the file cut short, or a {layout.delimiter!r} "
            f"unquoted? The row is: {ragged[0].text:.80}"
        ) from error


def _find_layout(sample: str, expected: set[str]) -> _Layout:
    """Try each delimiter on the first rows, and return the layout with the best header."""
    best, best_score = None, (-1, -1)
    for delimiter in _DELIMITERS:
        text = io.StringIO(sample, newline="")
        reader = csv.reader(iter(text.readline, ""), delimiter=delimiter)
        try:
            for number, row in enumerate(itertools.islice(reader, _ROWS_TO_FIND_THE_HEADER), 1):
                names = [cell.strip().strip('"') for cell in row]
                found = expected & {plain(name.lstrip("#")) for name in names}
                score = len(found), sum(map(bool, names))
                if score[0] > best_score[0] or (score > best_score and best and number <= best.row):
                    offset = len(sample[: text.tell()].encode())
                    best, best_score = _Layout(delimiter, names, number, offset), score
        except csv.Error:  # a quote that never closes, under this delimiter
            continue
    if best is None:
        raise ValueError("the file holds no table.")
    first = best.names[0]
    best.names[0] = first.removeprefix("#").strip() or first  # NumPy starts its header with #
    # If there is only one column, a comma is a decimal mark and must not split a cell.
    return best if len(best.names) > 1 else best._replace(delimiter="\t")
