"""The interface of a sampler, and the two samplers from which the others are made."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from d3rl.dataset.buffers import ColumnBuffer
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
class StoreSampler(Sampler[Batch]):
    """Draws the transitions of ``buffer`` uniformly, and makes a batch of them with ``build``.

    ``columns`` are read in place of the store's own columns of the same names.
    """

    buffer: ColumnBuffer
    build: Callable[[Selection], Batch]
    row_size: int | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> Any:
        """The store's rows, with their ``columns``."""
        return self.buffer.store and self.buffer.store.rows

    def draw(self, size: int) -> NDArray:
        return np.random.randint(self.buffer.transition_count, size=size)

    def gather(self, drawn: NDArray) -> Batch:
        steps = self.buffer.select(drawn)
        return self.build(replace(steps, columns={**steps.columns, **self.columns}))


@dataclass
class FunctionSampler(Sampler[Batch]):
    """Wraps code that draws and gathers in one call, such as a user's own buffer or picker."""

    function: Callable[[int], Batch]

    def draw(self, size: int) -> Batch:
        return self.function(size)

    def gather(self, drawn: Batch) -> Batch:
        return drawn
