"""Converting data frames to Arrow tables of numbers, text, times, and lists of those types."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from d3rl.datasets.formats.table.column import as_text

_NO_CONVERSION = (pa.ArrowException, ValueError, TypeError, OverflowError)


def as_arrow(source: Any) -> pa.Table:
    """Return a pandas, Polars or Arrow table, or a dict of columns, as an Arrow table.

    A column that Arrow cannot convert becomes text, so it causes an error only if it is used.
    """
    if isinstance(source, Mapping):
        columns = list(source.items())
        for name, cells in columns:
            if isinstance(cells, str) or not hasattr(cells, "__len__"):
                raise ValueError(f"column {name!r} is one value. Make each column a list.")
    elif hasattr(source, "iloc") and hasattr(source, "columns"):  # pandas
        named = [name for name in source.index.names if name and name not in source.columns]
        columns = list((source.reset_index(named) if named else source).items())
    elif hasattr(source, "get_columns"):  # Polars
        columns = [(column.name, column) for column in source.get_columns()]
    elif hasattr(source, "__arrow_c_stream__"):
        return pa.table(source)
    else:
        raise ValueError(
            "table must be a pandas, Polars or Arrow table, a dict of columns, or a file's path, "
            f"not a {type(source).__name__}."
        )
    return pa.table([_array(cells) for _, cells in columns], [str(name) for name, _ in columns])


def simplified(table: pa.Table) -> pa.Table:
    """Return the table with structs flattened, and dictionary and extension types unwrapped."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()  # {"a": {"b": 1}} becomes the column a.b
    return pa.table(list(map(_simple, table.columns)), table.column_names)


def _array(cells: Any) -> Any:
    """Return one column as an Arrow array, falling back to Python values and then to text."""
    with suppress(*_NO_CONVERSION):
        is_polars = hasattr(cells, "to_arrow")
        array = cells.to_arrow() if is_polars else pa.array(cells, from_pandas=True)
        # pandas' own types, such as intervals and periods, become the text that pandas prints.
        if "pandas." not in str(array.type):
            return array
        return pa.array(map(as_text, cells), pa.string())
    plain = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]
    with suppress(*_NO_CONVERSION):
        return pa.array(plain, from_pandas=True)
    return pa.array(map(as_text, plain), pa.string())


def _simple(values: Any) -> Any:
    if isinstance(values.type, pa.FixedShapeTensorType):
        return pa.chunked_array([values.combine_chunks().storage])
    if isinstance(values.type, pa.BaseExtensionType):
        return pa.array(map(as_text, values.to_pylist()), pa.string())
    return values if (kind := _simple_type(values.type)) == values.type else _cast(values, kind)


def _simple_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _simple_type(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        inner = _simple_type(kind.value_type)
        return kind if inner == kind.value_type else pa.large_list(inner)
    return pa.large_string() if str(kind) in ("string_view", "null") else kind


def _cast(values: Any, kind: pa.DataType) -> Any:
    with suppress(*_NO_CONVERSION):
        return values.cast(kind)
    return pa.array(values.to_pylist(), kind)
