"""Turning a sampler's draws into batches of tensors, for many steps at once where it can."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from d3rl.core import devices, trees
from d3rl.core.randomness import RandomStreams
from d3rl.dataset.samplers.base import ColumnSampler, Sampler
from d3rl.engine.backends.device_columns import ResidentObservations
from d3rl.engine.batches import TorchBatch

# The most observed values in a block of batches. On a CPU, the block has to stay in the cache.
_BLOCK_VALUES, _BLOCK_VALUES_ON_GPU = 1 << 17, 1 << 23


class Batches:
    """``count`` batches of ``size`` rows, which lie end to end in ``rows``.

    ``on_use`` is called once for each batch that is taken.
    """

    def __init__(
        self, rows: TorchBatch, size: int, count: int = 1, on_use: Callable[[], Any] = lambda: None
    ) -> None:
        self._rows, self._size, self._count, self._on_use = rows, size, count, on_use
        self._n_taken = 0

    def __len__(self) -> int:
        """The number of batches that are left."""
        return self._count - self._n_taken

    def part(self, first: int, count: int) -> TorchBatch:
        """Return ``count`` of the batches that are left, from number ``first`` on, as one."""
        if count == self._count:
            return self._rows
        start = (self._n_taken + first) * self._size
        return self._rows._part(slice(start, start + count * self._size))

    def take(self, count: int) -> TorchBatch:
        """Remove the next ``count`` batches, and return them as one."""
        taken = self.part(0, count)
        self._n_taken += count
        for _ in range(count):
            self._on_use()
        return taken


class Feed:
    """The batches of one run, which is expected to take ``n_rows`` rows in all.

    Each step draws its rows from a seed of its own. So a batch is the same whether it is gathered
    alone or in a block, and a resumed run gets the batches that it would have had.
    """

    def __init__(self, streams: RandomStreams, device: str, n_rows: int = 0) -> None:
        self._streams, self._resident = streams, ResidentObservations(device, n_rows)
        self._room = _BLOCK_VALUES_ON_GPU if devices.runs_ahead(device) else _BLOCK_VALUES

    def batches(
        self, sampler: Sampler[Any], to_tensors: Callable[[Any], TorchBatch], count: int, size: int
    ) -> Iterator[Batches]:
        """Yield ``count`` batches of ``size`` rows in all. The data must not change."""
        if sampler.row_size and count > 1:
            yield from self._in_blocks(sampler, to_tensors, count, size)
            return
        # A sampler without a row size may run a user's code, which may draw from torch too.
        seeded = self._streams.numpy if sampler.row_size else self._streams.sampling
        for _ in range(count):
            with seeded("batches"):
                batch = to_tensors(sampler.sample(size))
            yield Batches(batch, size)

    def _in_blocks(
        self, sampler: Sampler[Any], to_tensors: Callable[[Any], TorchBatch], count: int, size: int
    ) -> Iterator[Batches]:
        per_block = max(self._room // (size * (sampler.row_size or 1)), 1)
        if isinstance(sampler, ColumnSampler):
            resident = {"observations": self._resident.of(sampler.observations, sampler.row_count)}
            sampler = replace(sampler, columns={**sampler.columns, **resident})
        ahead = self._streams.copy()
        for first in range(0, count, per_block):
            drawn = []
            for _ in range(min(per_block, count - first)):
                with ahead.numpy("batches"):
                    drawn.append(sampler.draw(size))
            rows = to_tensors(sampler.gather(trees.concatenate(drawn)))
            # A checkpoint counts only the batches that were used.
            yield Batches(rows, size, len(drawn), partial(self._streams.next_seed, "batches"))
