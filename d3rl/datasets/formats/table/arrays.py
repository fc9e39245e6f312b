"""Making a table of flat arrays, in which each row of an array is one cell."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.core.notices import warn
from d3rl.datasets.formats import array_files, guards
from d3rl.datasets.formats.table.frame import Frame
from d3rl.types import NDArray

_PER_STEP = {"obs", "acts", "rews"}


def read(file: Any) -> Frame:
    """Return the arrays of an open npz or HDF5 file."""
    with array_files.members(file) as members:
        return _frame(array_files.steps(members))


def without_trajectory_rows(frame: Frame) -> Frame:
    """Return a frame of steps, even if imitation saved it with a whole trajectory in each row."""
    table = frame.table
    if not {*table.column_names} >= array_files.IMITATION - {"indices"}:
        return frame
    if not all(frame.column(name).is_vector for name in ("obs", "acts")):
        return frame
    lengths = pc.list_value_length(table["acts"]).to_numpy()
    # A table of steps may have these names too, but its observations are not lists of lists.
    if not pa.types.is_nested(table["obs"].type.value_type):
        return frame
    arrays = {name: _steps(table[name]) for name in frame.names if name in _PER_STEP}
    arrays |= {"terminal": table["terminal"].to_numpy(), "indices": np.cumsum(lengths)[:-1]}
    return _frame(array_files.steps(arrays))


def _steps(trajectories: pa.ChunkedArray) -> NDArray:
    """Return lists of steps as one array (N, ...)."""
    values = pc.list_flatten(trajectories)
    shape = [len(values)]
    while pa.types.is_nested(values.type):
        shape.append(len(values[0]))
        values = pc.list_flatten(values)
    return np.asarray(values).reshape(shape)


def _frame(arrays: Mapping[str, Any]) -> Frame:
    if images := [name for name, a in arrays.items() if array_files.is_image(a.shape[1:])]:
        warn(f"The arrays {images} are left out, because a table holds no images or matrices.")
    columns = {
        name.replace("/", "."): _column(guards.read_whole(array, name))
        for name, array in arrays.items()
        if name not in images
    }
    return Frame.of(pa.table(columns))


def _column(array: NDArray) -> pa.Array:
    dtype = np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("=")
    cells, width = pa.array(array.astype(dtype, copy=False).ravel()), array.size // len(array)
    return cells if width == 1 else pa.FixedSizeListArray.from_arrays(cells, width)
