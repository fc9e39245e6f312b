"""Reading a sheet of an Excel or OpenDocument workbook."""

import datetime
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from d3rl.dataset.spelling import option
from d3rl.dataset.table_schema import plain
from d3rl.datasets.formats.table.decimals import Decimals
from d3rl.datasets.formats.table.delimited import ROWS_TO_FIND_THE_HEADER
from d3rl.datasets.formats.table.frame import Frame
from d3rl.datasets.formats.table.words import as_text
from d3rl.logging import LOG


def read(
    file: Any, expected: Collection[str], decimal: str | None, sheet: str | int | None
) -> Frame:
    """Return the table on ``sheet``, or else on the sheet with most of the ``expected`` names."""
    wanted = set(map(plain, expected))
    try:
        sheets = _candidates(calamine.CalamineWorkbook.from_filelike(file), sheet)
    except calamine.CalamineError as error:
        raise ValueError(f"it cannot be read as a workbook: {error}") from error
    headers = {name: _header(one, wanted) for name, one in sheets.items() if one.height}
    if not headers:
        raise ValueError("the table has no rows.")
    most = max(found for found, _ in headers.values())
    name, *rivals = (name for name, (found, _) in headers.items() if found == most)
    if rivals:
        raise ValueError(
            f"the table could be on any of the sheets {[name, *rivals]}. Pass {option('sheet')}."
        )
    if len(headers) > 1:
        LOG.info("The sheet was found by the names of its columns", sheet=name)

    top = headers[name][1]
    names, *rows = _cells(sheets[name])[top:]
    columns = [_column([row[i] for row in rows], decimal) for i in range(len(names))]
    table = pa.table(columns, [as_text(name) for name in names])
    return Frame(table, np.arange(len(rows)) + top + 2, Decimals(), is_delimited=True)


def _candidates(book: Any, sheet: str | int | None) -> dict[str, Any]:
    """Return the sheet with this name or index, or all visible sheets, by name."""
    if sheet is None:
        visible = calamine.SheetVisibleEnum.Visible
        names = [one.name for one in book.sheets_metadata if one.visible == visible]
    elif str(sheet) in book.sheet_names:
        names = [str(sheet)]
    elif type(sheet) is int and sheet in range(len(book.sheet_names)):
        names = [book.sheet_names[sheet]]
    else:
        raise ValueError(f"there is no sheet {sheet!r}. The sheets are {book.sheet_names}.")
    with warnings.catch_warnings():
        # Newer versions ask for an argument, which those that run on Python 3.10 do not take.
        warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
        return {name: book.get_sheet_by_name(name) for name in names}


def _header(sheet: Any, wanted: set[str]) -> tuple[int, int]:
    """Return how many of the ``wanted`` names the best header has, and the index of its row."""
    rows = sheet.to_python(skip_empty_area=False, nrows=sheet.start[0] + ROWS_TO_FIND_THE_HEADER)
    names = [{plain(cell) for cell in row if cell and isinstance(cell, str)} for row in rows]
    best = max(range(len(rows)), key=lambda i: (len(names[i] & wanted), len(names[i])))
    return len(names[best] & wanted), best


def _cells(sheet: Any) -> list[list[Any]]:
    """Return the rows from A1 on. A cell that is merged down several rows is in each of them."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    with suppress(calamine.CalamineError):  # OpenDocument's merged cells cannot be read
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1] if left < len(rows[0]) else ():
                row[left] = rows[top][left]
    return rows


def _column(cells: Sequence[Any], decimal: str | None) -> pa.Array:
    """Return cells of one type with that type, and any others as the text of a CSV file."""
    midnight = datetime.time()
    cells = [
        datetime.datetime.combine(c, midnight) if type(c) is datetime.date else c for c in cells
    ]
    kinds = {float if type(cell) is int else type(cell) for cell in cells if cell != ""}
    if len(kinds) == 1:
        return pa.array([None if cell == "" else cell for cell in cells])
    mark = decimal or "."
    texts = [as_text(c).replace(".", mark) if type(c) is float else as_text(c) for c in cells]
    return pa.array(texts, pa.string())
