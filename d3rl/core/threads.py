"""Sharing work on large arrays among threads, which NumPy and Arrow let run at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_ROWS_WORTH_THREADS = 100_000


def in_threads(function: Callable[[Any], T], items: Iterable[Any], n_rows: int) -> list[T]:
    """Return ``function`` of each item. It uses as many threads as torch if ``n_rows`` repay it."""
    if n_rows < _ROWS_WORTH_THREADS:
        return list(map(function, items))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, items))
