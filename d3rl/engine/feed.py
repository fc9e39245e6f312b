"""Turning a sampler's draws into batches of tensors, for many steps at once where it can."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from d3rl.core import devices, trees
from d3rl.core.randomness import RandomStreams
from d3rl.dataset.samplers.base import Sampler, StoreSampler
from d3rl.engine.backends.device_columns import ResidentObservations
from d3rl.engine.batches import TorchBatch

# The most observed values in a block of batches. On a CPU, the block has to stay in the cache.
_BLOCK_VALUES, _BLOCK_VALUES_ON_GPU = 1 << 17, 1 << 23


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
    ) -> Iterator[TorchBatch]:
        """Yield ``count`` batches of ``size`` rows. Nothing may change the data meanwhile."""
        if sampler.row_size and count > 1:
            yield from self._in_blocks(sampler, to_tensors, count, size)
            return
        # A sampler without a row size may run a user's code, which may draw from torch too.
        seeded = self._streams.numpy if sampler.row_size else self._streams.sampling
        for _ in range(count):
            with seeded("batches"):
                batch = to_tensors(sampler.sample(size))
            yield batch

    def _in_blocks(
        self, sampler: Sampler[Any], to_tensors: Callable[[Any], TorchBatch], count: int, size: int
    ) -> Iterator[TorchBatch]:
        per_block = max(self._room // (size * (sampler.row_size or 1)), 1)
        if isinstance(sampler, StoreSampler):
            resident = {"observations": self._resident.of(sampler.rows)}
            sampler = replace(sampler, columns={**sampler.columns, **resident})
        ahead = self._streams.copy()
        for first in range(0, count, per_block):
            drawn = []
            for _ in range(min(per_block, count - first)):
                with ahead.numpy("batches"):
                    drawn.append(sampler.draw(size))
            for batch in to_tensors(sampler.gather(trees.concatenate(drawn)))._split(size):
                self._streams.next_seed("batches")  # a checkpoint counts only the batches used
                yield batch
