"""Converting frames and rows to Arrow tables of numbers, text, times, and lists of those."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from d3rl.datasets.formats.table.words import as_text

_NO_CONVERSION = (pa.ArrowException, ValueError, TypeError, OverflowError)
_PLAIN = (pa.string(), pa.float64(), pa.int64(), pa.bool_())


def as_arrow(source: Any) -> pa.Table:
    """Return a data frame, a dict of columns, a list of rows or one row as an Arrow table.

    A row is a dict, or a pandas ``Series``. A dict is one row if any of its values is a single
    value. A column that Arrow cannot convert becomes text, so it is an error only if it is used.
    """
    if hasattr(source, "iloc") and not hasattr(source, "columns"):
        source = [source.to_dict()]
    if isinstance(source, Mapping) and any(map(_is_one_value, source.values())):
        source = [source]
    if isinstance(source, Mapping):
        columns = [(n, [*c.values()] if isinstance(c, Mapping) else c) for n, c in source.items()]
    elif isinstance(source, (list, tuple)):
        if odd := [i for i, row in enumerate(source) if not isinstance(row, Mapping)]:
            raise ValueError(f"row {odd[0]} does not name its columns. Make each row a dict.")
        names = dict.fromkeys(name for row in source for name in row)
        columns = [(name, [row.get(name) for row in source]) for name in names]
    elif hasattr(source, "iloc") and hasattr(source, "columns"):  # pandas
        named = [name for name in source.index.names if name and name not in source.columns]
        columns = list((source.reset_index(named) if named else source).items())
    elif hasattr(source, "get_columns"):  # Polars
        columns = [(column.name, column) for column in source.get_columns()]
    elif hasattr(source, "__arrow_c_stream__"):
        return pa.table(source)
    else:
        raise ValueError(
            "table must be a pandas, Polars or Arrow table, a dict of columns, a list of dicts, "
            f"or a file's path, not a {type(source).__name__}."
        )
    return pa.table([_array(cells) for _, cells in columns], [str(name) for name, _ in columns])


def simplified(table: pa.Table) -> pa.Table:
    """Return the table with structs flattened, and dictionary and extension types unwrapped."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()  # {"a": {"b": 1}} becomes the column a.b
    if all(kind in _PLAIN for kind in table.schema.types):
        return table
    return pa.table(list(map(_simple, table.columns)), table.column_names)


def _is_one_value(value: Any) -> bool:
    if isinstance(value, Mapping):  # a nested record, unless it is a column of pandas' to_dict()
        return all(isinstance(key, str) for key in value)
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return isinstance(value, (str, bytes)) or not is_sized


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
