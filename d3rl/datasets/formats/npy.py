"""Reading episodes from npy arrays inside compressed files: npz files and the Atari logs."""

import math
import zlib
from collections.abc import Iterator, Mapping
from gzip import BadGzipFile
from io import BufferedIOBase
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from d3rl.core import trees
from d3rl.dataset import validation
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.table import dtype_for
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.interface import Request
from d3rl.types import NDArray

_BLOCK_BYTES = 32 << 20
_READ_BYTES = 1 << 20


class NpyStream:
    """Reads rows of a numeric npy array from a compressed file.

    Read the rows in ascending order, because seeking backwards decompresses from the start again.
    """

    def __init__(self, file: IO[bytes] | BufferedIOBase, name: str) -> None:
        npy: Any = np.lib.format
        with guards.prefixed(f"{name} is not an npy array: "):
            is_first_version = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, self._by_column, self._stored = header(file)
        if self._stored.kind not in "biuf" or not shape or min(shape) < 1:
            raise ValueError(f"{name} must be rows of numbers, but is {self._stored} {shape}.")
        self.shape = (shape[0], *guards.check_step_shape(shape[1:], name))
        self.dtype = self._stored.newbyteorder("=")
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self._file, self._name, self._origin = file, name, file.tell()
        self._unpacked: NDArray | None = None

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice | tuple[()]) -> NDArray:
        """Return a run of rows, or all rows for ``()``, as an HDF5 array does."""
        start, stop, _ = (rows or slice(None)).indices(len(self))
        array = guards.allocate((stop - start, *self.shape[1:]), self.dtype, self._name)
        self.copy_rows(start, array)
        return array

    @property
    def outline(self) -> NDArray:
        """A placeholder array with the same shape and dtype, which takes no memory."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def whole(self) -> NDArray:
        """Return the whole array."""
        return self[()]

    def copy_rows(self, start: int, out: NDArray) -> None:
        """Fill ``out`` with the rows from ``start`` on."""
        try:
            self._copy_rows(start, out)
        except (EOFError, zlib.error, BadGzipFile, BadZipFile) as error:
            raise ValueError(f"{self._name} is damaged or cut short: {error}") from error

    def _copy_rows(self, start: int, out: NDArray) -> None:
        if self._by_column:  # in Fortran order, no row is complete until the end of the file
            if self._unpacked is None:
                guards.check_memory(self.shape, self.dtype.itemsize, self._name)
                self._unpacked = self._next(self.shape[::-1]).T
            out[:] = self._unpacked[start : start + len(out)]
            return
        self._file.seek(self._origin + start * self.row_bytes)
        count = max(1, _READ_BYTES // self.row_bytes)
        for row in range(0, len(out), count):
            part = out[row : row + count]
            part[:] = self._next(part.shape)
        if start + len(out) == self.shape[0]:
            self._file.read(1)  # reading past the end makes the decompressor verify its checksum

    def _next(self, shape: tuple[int, ...]) -> NDArray:
        size = math.prod(shape) * self.dtype.itemsize
        if len(content := self._file.read(size)) < size:
            raise ValueError(f"{self._name} is cut short: it declares {self.shape[0]:,} rows.")
        return np.frombuffer(content, self._stored).reshape(shape)


def spans_to(stops: NDArray, terminated: NDArray, has_final: bool) -> dict[str, NDArray]:
    """Return the spans of E consecutive episodes, in the form that a ``ColumnStore`` takes.

    Args:
        stops: (E,), the row after the end of each episode.
        terminated: (E,) booleans.
        has_final: Whether each episode's last row is only a final observation, and not a step.
    """
    start, finals = np.append(0, stops[:-1]), np.full(len(stops), has_final)
    length = stops - start - finals
    return {"start": start, "length": length, "terminated": terminated, "has_final": finals}


def stores(
    columns: Mapping[str, Any], spans: dict[str, NDArray], request: Request, discrete: bool
) -> Iterator[ColumnStore]:
    """Yield the episodes at ``spans`` in blocks, without holding any other rows in memory.

    Args:
        columns: An ``NpyStream`` for ``observations``, ``actions`` and optionally ``rewards``, and
            a dict of streams for ``extras``.
        spans: The episodes' places in the file, in the form that a ``ColumnStore`` takes.
        discrete: Whether to convert the actions to integer indices.
    """
    row_bytes = sum(stream.row_bytes for stream in trees.leaves(columns))
    counts = spans["length"] + spans["has_final"]
    block = (np.cumsum(counts) - counts) // max(1, _BLOCK_BYTES // row_bytes) * request.stream
    numbers = np.array(request.episodes or range(len(counts)))
    request.flaws.total = len(numbers)
    for part in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(block)) + 1):
        guards.check_memory([int(counts[part].sum())], row_bytes, "the data")
        store = _store(columns, trees.take(spans, part), discrete)
        if request.check:
            store = request.flaws.finite(store, numbers[part], spans["start"][part])
        yield store


def _store(streams: Mapping[str, Any], spans: dict[str, NDArray], discrete: bool) -> ColumnStore:
    """Return one block. Image observations change from (H, W, C) to (C, H, W)."""
    counts = spans["length"] + spans["has_final"]
    starts, total = np.cumsum(counts) - counts, int(counts.sum())
    in_file_order = np.stack([spans["start"], starts, counts], 1)[spans["start"].argsort()].tolist()

    def gather(stream: NpyStream) -> NDArray:
        is_observation = stream is streams["observations"]
        if is_observation and len(stream.shape) == 4:
            _, height, width, channels = stream.shape
            column = np.empty((total, channels, height, width), stream.dtype)
            as_stored = column.transpose(0, 2, 3, 1)
        else:
            column = as_stored = np.empty((total, *stream.shape[1:]), stream.dtype)
        for source, target, count in in_file_order:
            stream.copy_rows(source, as_stored[target : target + count])
        if not is_observation:  # beside a final observation, a column repeats its last value
            finals = (starts + spans["length"])[spans["has_final"]]
            column[finals] = column[finals - 1]
        return column

    arrays = {"rewards": np.zeros(total, np.float32)} | trees.apply(gather, dict(streams))
    if discrete:
        indices = arrays["actions"]
        arrays["actions"] = indices.astype(dtype_for(indices, np.dtype(np.int32)))
    return ColumnStore(validation.as_columns(**arrays), spans | {"start": starts})
