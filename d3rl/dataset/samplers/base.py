"""The interface of a sampler, and the samplers from which the others are made."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from d3rl.core import trees
from d3rl.dataset.buffers import ColumnBuffer
from d3rl.dataset.mixed import MixedReplayBuffer
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.dataset.store import Selection
from d3rl.types import NDArray

Batch = TypeVar("Batch")


class Sampler(ABC, Generic[Batch]):
    """Makes batches in two parts: ``draw`` is random, and ``gather`` is not.

    Attributes:
        row_size: About how many numbers one row holds. A sampler that states it promises that no
            row depends on the others, so the engine may gather the draws of many steps at once.
    """

    row_size: int | None = None

    @abstractmethod
    def draw(self, size: int) -> Any:
        """Choose ``size`` rows with ``np.random``. The result is usually their numbers, (size,)."""

    @abstractmethod
    def gather(self, drawn: Any) -> Batch:
        """Return the batch for what ``draw`` returned. It must draw no random numbers."""

    def sample(self, size: int) -> Batch:
        """Return a random batch of ``size`` rows."""
        return self.gather(self.draw(size))


@dataclass
class ColumnSampler(Sampler[Batch]):
    """A sampler that reads the columns of ``buffer``'s store.

    ``columns`` are read in place of the store's own columns of the same names.
    """

    buffer: ColumnBuffer
    row_size: int | None = field(default=None, kw_only=True)
    columns: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    @property
    def rows(self) -> Any:
        """The store's rows, with their ``columns``."""
        return self.buffer.store and self.buffer.store.rows

    @property
    def row_count(self) -> int:
        """The number of rows in use. The columns may have room for more."""
        return int(self.rows.stop - self.rows.base)

    @property
    def observations(self) -> Any:
        """The columns from which observations are read."""
        return self.columns.get("observations", self.rows.columns["observations"])

    def reading(self, steps: Selection) -> Selection:
        """Return ``steps`` with this sampler's ``columns``."""
        return replace(steps, columns={**steps.columns, **self.columns}) if self.columns else steps


@dataclass
class StoreSampler(ColumnSampler[Batch]):
    """Draws the transitions of ``buffer`` uniformly, and makes a batch of them with ``build``."""

    build: Callable[[Selection], Batch]

    def draw(self, size: int) -> NDArray:
        return np.random.randint(self.buffer.transition_count, size=size)

    def gather(self, drawn: NDArray) -> Batch:
        return self.build(self.reading(self.buffer.select(drawn)))


@dataclass
class FunctionSampler(Sampler[Batch]):
    """Wraps code that draws and gathers in one call, such as a user's own buffer or picker."""

    function: Callable[[int], Batch]

    def draw(self, size: int) -> Batch:
        return self.function(size)

    def gather(self, drawn: Batch) -> Batch:
        return drawn


def observation_size(dataset: ReplayBufferBase, n_frames: int) -> int:
    """Return the number of values in a stack of ``n_frames`` of the dataset's observations."""
    return n_frames * sum(map(math.prod, dataset.dataset_info.observation_signature.shape))


def mixed(
    dataset: MixedReplayBuffer,
    sampler: Callable[[ReplayBufferBase], Sampler[Batch]],
    join: Callable[[Batch, Batch], Batch],
) -> Sampler[Batch]:
    """Return the sampler that takes each of two buffers' shares from its own ``sampler``."""
    return FunctionSampler(lambda size: dataset._mix(size, lambda d, n: sampler(d).sample(n), join))


def joined(a: Any, b: Any) -> Any:
    """Return the rows of two batches whose fields are all trees of arrays."""
    return type(a)(**trees.concatenate([vars(a), vars(b)]))
