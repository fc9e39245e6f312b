"""Reading Minari's Arrow and Parquet storages, which have a folder for each episode."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from d3rl.core import limits
from d3rl.datasets.formats import guards
from d3rl.types import NDArray

# Minari pads these columns with one row, so that they are as long as the observations.
_PADDED = ("actions", "rewards", "terminations", "truncations")
_LISTS = (pa.FixedSizeListArray, pa.ListArray, pa.LargeListArray)


class ArrowStorage:
    """Reads episodes from Arrow or Parquet files. ``Hdf5Storage`` documents the methods."""

    index_prefix = ""

    def __init__(self, folder: Path, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix

    def close(self) -> None:
        pass

    def numbers(self) -> list[int]:
        return [int(path.name) for path in self._folder.iterdir() if path.name.isdecimal()]

    def columns(self, number: int) -> list[str]:
        return list(self._table(number).schema.names)

    def read(self, number: int, columns: Sequence[str]) -> dict[str, NDArray]:
        table = self._table(number)
        arrays: dict[str, NDArray] = {}
        for field, column in zip(table.schema, table.columns, strict=True):
            if (name := field.name) in columns:
                _collect(column[:-1] if name in _PADDED else column, field, name, arrays)
        return arrays

    def _table(self, number: int) -> Any:
        folder = f"{self._folder}/{number}"  # pathlib is too slow for so many small files
        names = os.listdir(folder) if os.path.isdir(folder) else []  # noqa: PTH112, PTH208
        parts = [name for name in names if name.endswith(self._suffix) and name[0] != "."]
        if not parts:
            raise FileNotFoundError(f"The file {folder}/part-0{self._suffix} is missing.")
        batches = [
            batch
            for name in sorted(parts, key=lambda name: (len(name), name))
            for batch in self._batches(f"{folder}/{name}")
        ]
        return batches[0] if len(batches) == 1 else _joined(batches)

    def _batches(self, path: str) -> list[Any]:
        try:
            with pa.OSFile(path) as file:
                content = file.read_buffer()
            if self._suffix == ".parquet":
                return _parquet_batches(content)
            reader = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False))
            batches = [reader.get_batch(i) for i in range(reader.num_record_batches)]
            for batch in batches:
                batch.validate(full=True)  # otherwise Arrow trusts the offsets in the file
            return batches
        except (pa.ArrowException, OSError):
            with guards.blaming(guards.check_file(Path(path))):
                raise


def _parquet_batches(content: Any) -> list[Any]:
    file = parquet.ParquetFile(pa.BufferReader(content))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    n_values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
    guards.check_memory([n_values], 4, "its table")
    return list(file.read(use_threads=False).to_batches())


def _joined(batches: list[Any]) -> Any:
    if not sum(map(len, batches)):
        raise ValueError("its table has no rows.")
    return pa.Table.from_batches(batches).combine_chunks().to_batches()[0]


def _collect(column: Any, field: Any, key: str, arrays: dict[str, NDArray]) -> None:
    """Add the column to ``arrays`` under ``key``, or a struct's fields under ``key/field``."""
    if not isinstance(column, pa.StructArray):
        array = _as_array(column)
        if array.ndim > 1 and (shape := (field.metadata or {}).get(b"shape")):
            array = array.reshape(len(array), *map(int, shape.split(b",")))
        arrays[key] = array
    elif key.count("/") > limits.MAX_DEPTH:
        raise ValueError(f"its columns are nested more than {limits.MAX_DEPTH} deep.")
    else:
        for part, values in zip(column.type, column.flatten(), strict=True):
            _collect(values, part, f"{key}/{part.name}", arrays)


def _as_array(column: Any) -> NDArray:
    """Return the column as an array (N, ...). Ragged lists and nulls give an array of ``None``."""
    count = len(column)
    if column.null_count:
        return np.full(count, None)
    if not isinstance(column, _LISTS):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if isinstance(column, pa.FixedSizeListArray):
        width = column.type.list_size
        # flatten() gives the same, but goes through Arrow's slower compute functions.
        values = column.values.slice(column.offset * width, count * width)
    elif len(widths := set(np.diff(column.offsets).tolist())) == 1:
        width, values = widths.pop(), column.flatten()
    else:
        return np.full(count, None)
    array = _as_array(values)
    return array.reshape(count, width, *array.shape[1:])
