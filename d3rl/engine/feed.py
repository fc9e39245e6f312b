"""Gathering and scaling the batches of many steps at once. They are those of single steps."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from d3rl.core import devices, trees
from d3rl.core.overrides import is_stock
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import TransitionMiniBatch
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.pickers import WindowPicker
from d3rl.dataset.replay_buffer import samples_evenly
from d3rl.dataset.validation import chunks
from d3rl.engine.batches import TorchBatch
from d3rl.types import NDArray

# Observed values in a block. On a CPU, it has to stay in the cache.
_BLOCK_VALUES, _BLOCK_VALUES_AHEAD = 1 << 17, 1 << 23
_ROWS_WATCHED = 256


class DeviceColumn:
    """An array of rows is looked up in a copy on the device, and anything else on the host."""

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


class Feed:
    """A run's batches of transitions. It expects to be asked for ``n_rows`` in all.

    The observations, which are most of a dataset, stay on the device if they fit there.
    """

    def __init__(self, dataset: Any, streams: RandomStreams, device: str, n_rows: int) -> None:
        self._dataset, self._streams, self._device, self._n_rows = dataset, streams, device, n_rows
        self._observations: Any = None
        self._version: list[Any] = []

    @property
    def is_usable(self) -> bool:
        """Whether many batches can be gathered at once.

        They cannot with a buffer or picker of the user's, which may draw random numbers. Nor can
        they with action masks, because their loss weights are normalised within each batch.
        """
        dataset: Any = self._dataset
        return (
            samples_evenly(self._dataset)
            and is_stock(dataset.transition_picker, WindowPicker, "__call__", "gather")
            and ACTION_MASK not in dataset.buffer.store.rows.columns["extras"]
        )

    def batches(
        self, count: int, size: int, to_tensors: Callable[[TransitionMiniBatch], TorchBatch]
    ) -> Iterator[TorchBatch]:
        """``count`` batches of ``size`` rows. Nothing may change the dataset meanwhile."""
        dataset, ahead = self._dataset, self._streams.copy()
        self._place(dataset.buffer.store.rows)
        per_block = self._steps_per_block(size)
        for first in range(0, count, per_block):
            drawn = []
            for _ in range(min(per_block, count - first)):
                with ahead.numpy("batches"):
                    drawn.append(dataset._draw(size))
            steps = dataset.buffer.select(np.concatenate(drawn))
            # No built-in loss reads an extra column.
            used = {"observations": self._observations, "extras": {}}
            steps = replace(steps, columns=steps.columns | used)
            for batch in to_tensors(dataset.transition_picker.gather(steps))._split(size):
                self._streams.next_seed("batches")  # a checkpoint counts only those that were used
                yield batch

    def _steps_per_block(self, size: int) -> int:
        shapes = self._dataset.dataset_info.observation_signature.shape
        values = size * self._dataset.transition_picker._n_frames * sum(map(math.prod, shapes))
        room = _BLOCK_VALUES_AHEAD if devices.runs_ahead(self._device) else _BLOCK_VALUES
        return max(room // int(values), 1)

    def _place(self, rows: Any) -> None:
        """Again if the dataset has grown, or if a sample of its rows has been overwritten."""
        columns, count = rows.columns["observations"], rows.stop - rows.base
        if self._version == (version := self._version_of(columns, count)):
            return
        self._version, self._observations, arrays = version, columns, trees.leaves(columns)
        size = count * sum(math.prod(a.shape[1:]) * _kept_type(a).itemsize for a in arrays)
        is_worth_it = self._n_rows >= count and all(isinstance(a, np.ndarray) for a in arrays)
        if is_worth_it and size <= devices.spare_memory(self._device):
            self._observations = trees.apply(
                lambda column: DeviceColumn(column[:count], self._device), columns
            )

    def _version_of(self, columns: Any, count: int) -> list[Any]:
        arrays = trees.leaves(columns)
        has_room = devices.spare_memory(self._device) > 0
        rows = np.linspace(0, count - 1, _ROWS_WATCHED * has_room).astype(int)
        return [count, *((id(array), zlib.crc32(array[rows].tobytes())) for array in arrays)]


def _kept_type(column: NDArray) -> np.dtype[Any]:
    return column.dtype if column.dtype == np.uint8 else np.dtype(np.float32)
