"""Keeping a dataset's observations, which are most of its size, in a GPU's memory."""

import math
import zlib
from typing import Any

import numpy as np
import torch

from d3rl.core import devices, trees
from d3rl.dataset.validation import chunks
from d3rl.types import NDArray

_ROWS_WATCHED = 256


class DeviceColumn:
    """A column with a copy on the device, which serves every index that is an array of rows."""

    def __init__(self, column: NDArray, device: str) -> None:
        self._host, self._device = column, device
        dtype = _kept_type(column)
        like = torch.from_numpy(np.empty(0, dtype))
        self._copy = torch.empty(column.shape, dtype=like.dtype, device=device)
        for start, part in chunks(column):  # a mapped file may be larger than the host's memory
            self._copy[start : start + len(part)] = torch.from_numpy(np.array(part, dtype))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, np.ndarray):
            return self._copy[devices.upload(torch.from_numpy(index), self._device)]
        return self._host[index]


class ResidentObservations:
    """Copies the observations to ``device`` if they fit, and if ``n_rows`` samples repay that."""

    def __init__(self, device: str, n_rows: int) -> None:
        self._device, self._n_rows = device, n_rows
        self._observations: Any = None
        self._version: list[Any] = []

    def of(self, columns: Any, count: int) -> Any:
        """Return the columns to read in place of a store's observations, of ``count`` rows.

        They are copied again if the store has grown, or if a sample of its rows has changed.
        """
        arrays = trees.leaves(columns)
        if self._n_rows < count or not all(isinstance(array, np.ndarray) for array in arrays):
            return columns
        has_room = devices.spare_memory(self._device) > 0
        watched = np.linspace(0, count - 1, _ROWS_WATCHED * has_room).astype(int)
        version = [count, *((id(a), zlib.crc32(a[watched].tobytes())) for a in arrays)]
        if version != self._version:
            self._version, self._observations = version, columns
            size = count * sum(math.prod(a.shape[1:]) * _kept_type(a).itemsize for a in arrays)
            if size <= devices.spare_memory(self._device):
                self._observations = trees.apply(
                    lambda column: DeviceColumn(column[:count], self._device), columns
                )
        return self._observations


def _kept_type(column: NDArray) -> np.dtype[Any]:
    return column.dtype if column.dtype == np.uint8 else np.dtype(np.float32)
