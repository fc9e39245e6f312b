"""Seeding, and separate random streams for purposes such as sampling, updates and evaluation.

The numbers that a stream gives depend only on the seed, the process's rank, the purpose, and how
often that purpose has been used.
"""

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

_GOLDEN_RATIO = 0x9E3779B9  # odd, so a purpose repeats no 32-bit seed within 2**32 uses


def seed(n: int) -> None:
    """Seed the global random number generators of Python, NumPy and torch.

    Models that are built afterwards derive their own seeds from torch's generator.
    """
    random.seed(check_seed(n))
    np.random.seed(n)
    torch.manual_seed(n)


def check_seed(value: int) -> int:
    """Return ``value`` as an ``int``, or raise a ``ValueError`` if it is not a 32-bit seed."""
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**32:
        raise ValueError(f"A seed is a whole number from 0 to 2**32 - 1, but got {value!r}.")
    return int(value)


@lru_cache(maxsize=256)
def _key(seed: int | None, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:8], "little")


class RandomStreams:
    """Gives each purpose its own random stream, through the global NumPy and torch generators.

    A block such as ``with streams.use("evaluation")`` seeds the global generators from that
    purpose's stream, and restores them afterwards. Code inside the block draws random numbers in
    the ordinary way, so a user's own buffer, loss or evaluator is as reproducible as a built-in
    one.

    The whole state is ``seed`` and ``counts``, the number of seeds that each purpose has taken.
    """

    def __init__(self, device: str, seed: int | None = None, rank: int = 0) -> None:
        self.rank = rank
        self.seed = None if seed is None else check_seed(seed)
        self.counts: dict[str, int] = {}
        self._device = torch.device(device)
        self._idle: list[np.random.MT19937] = []  # reused, because creating a generator is slow

    def copy(self) -> "RandomStreams":
        """Return an independent copy, which gives the same seeds as this object from now on."""
        other = copy.copy(self)
        other.counts = dict(self.counts)
        return other

    def reseed(self, seed: int | None) -> None:
        """Set the seed. ``None`` draws it from torch's generator, which ``d3rl.seed`` controls."""
        self.seed = int(torch.randint(2**32, ())) if seed is None else check_seed(seed)

    def next_seed(self, purpose: str) -> int:
        """Return the next 32-bit seed of the stream for ``purpose``, and advance that stream."""
        if self.seed is None:
            self.reseed(None)
        count = self.counts.get(purpose, 0)
        self.counts[purpose] = count + 1
        key = _key(self.seed, f"{purpose}/{self.rank}" if self.rank else purpose)
        return (key + count * _GOLDEN_RATIO) % 2**32

    @contextmanager
    def numpy(self, purpose: str) -> Iterator[None]:
        """Seed NumPy's global generator for ``purpose`` within the block."""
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
        """Seed torch's generators of the CPU and the device for ``purpose`` within the block."""
        seed = self.next_seed(purpose)
        with preserved_torch_generators(self._device):
            seed_torch(seed, self._device)
            yield

    @contextmanager
    def use(self, purpose: str) -> Iterator[None]:
        """Seed both NumPy and torch for ``purpose`` within the block."""
        with self.numpy(purpose), self.torch(purpose):
            yield

    @contextmanager
    def sampling(self, purpose: str) -> Iterator[None]:
        """Seed NumPy and torch within a block that samples a batch.

        Unlike ``use``, it counts torch's seeds under a separate purpose, as saved runs expect.
        """
        with self.numpy(purpose), self.torch("own sampling"):
            yield


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed torch's generators of the CPU and of ``device``, and those of no other device."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        fresh = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(fresh, device)


@contextmanager
def preserved_torch_generators(device: torch.device) -> Iterator[None]:
    """Restore torch's generators of the CPU and of ``device`` when the block ends."""
    backend = None if device.type == "cpu" else torch.get_device_module(device)
    on_cpu, on_device = torch.get_rng_state(), backend and backend.get_rng_state(device)
    try:
        yield
    finally:
        torch.set_rng_state(on_cpu)
        if backend:
            backend.set_rng_state(on_device, device)
