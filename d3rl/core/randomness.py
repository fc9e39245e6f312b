"""Random streams: what is drawn depends on a seed, a rank, a purpose and a count alone."""

import copy
import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from numbers import Integral

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_GOLDEN_RATIO = 0x9E3779B9  # odd, so no two blocks of a purpose share a 32-bit torch seed


def seed(n: int) -> None:
    """Seed Python, NumPy and torch. Models that are built afterwards draw their seed from it."""
    random.seed(check_seed(n))
    np.random.seed(n)
    torch.manual_seed(n)


def check_seed(value: int) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**32:
        raise ValueError(f"A seed is a whole number from 0 to 2**32 - 1, but got {value!r}.")
    return int(value)


@lru_cache(maxsize=256)
def _key(seed: int | None, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:8], "little")


class RandomStreams:
    """Lends the global NumPy and torch generators to one purpose at a time.

    Code inside a block draws in the ordinary way, so a user's own buffer, loss or evaluator is
    as repeatable as a built-in one. The caller's generators are left as they were. The whole
    state is ``seed`` and ``counts``, the number of blocks that each purpose has had.
    """

    def __init__(self, device: str, seed: int | None = None, rank: int = 0) -> None:
        self.rank = rank
        self.seed = None if seed is None else check_seed(seed)
        self.counts: dict[str, int] = {}
        self._device = torch.device(device)
        self._idle: list[np.random.MT19937] = []  # reused, because making one is slow

    def copy(self) -> "RandomStreams":
        """One that gives what this one is about to."""
        other = copy.copy(self)
        other.counts = dict(self.counts)
        return other

    def reseed(self, seed: int | None) -> None:
        """``None`` draws a seed from torch's generator, so that ``d3rl.seed`` decides it."""
        self.seed = int(torch.randint(2**32, ())) if seed is None else check_seed(seed)

    def next_seed(self, purpose: str) -> int:
        """A 32-bit seed, such as an env takes."""
        if self.seed is None:
            self.reseed(None)
        count = self.counts.get(purpose, 0)
        self.counts[purpose] = count + 1
        key = _key(self.seed, f"{purpose}/{self.rank}" if self.rank else purpose)
        return (key + count * _GOLDEN_RATIO) % 2**32

    @contextmanager
    def numpy(self, purpose: str) -> Iterator[None]:
        bits = self._idle.pop() if self._idle else np.random.MT19937(0)
        seed = self.next_seed(purpose)
        outer = get_bit_generator()
        set_bit_generator(bits)
        try:
            np.random.seed(seed)
            yield
        finally:
            set_bit_generator(outer)
            self._idle.append(bits)

    @contextmanager
    def torch(self, purpose: str) -> Iterator[None]:
        seed = self.next_seed(purpose)
        with preserved_torch_generators(self._device):
            torch.default_generator.manual_seed(seed)
            if self._device.type != "cpu":
                fresh = torch.Generator(self._device).manual_seed(seed).get_state()
                torch.get_device_module(self._device).set_rng_state(fresh, self._device)
            yield

    @contextmanager
    def use(self, purpose: str) -> Iterator[None]:
        with self.numpy(purpose), self.torch(purpose):
            yield

    @contextmanager
    def sampling(self, purpose: str) -> Iterator[None]:
        """Like ``use``, for making a batch. Stored runs count torch's part under its own name."""
        with self.numpy(purpose), self.torch("own sampling"):
            yield


@contextmanager
def preserved_torch_generators(device: torch.device) -> Iterator[None]:
    """Undo all draws from the generators of the CPU and of ``device``."""
    backend = None if device.type == "cpu" else torch.get_device_module(device)
    on_cpu, on_device = torch.get_rng_state(), backend and backend.get_rng_state(device)
    try:
        yield
    finally:
        torch.set_rng_state(on_cpu)
        if backend:
            backend.set_rng_state(on_device, device)
