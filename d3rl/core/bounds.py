"""Checks on nesting and memory, for input that may be small and yet describe something huge."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from d3rl.core.limits import MAX_DEPTH

_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep."
_CONTAINERS = (dict, list, tuple)


def parse_json(text: str | bytes, name: str = "its JSON") -> Any:
    """Return the parsed JSON, or raise a ``ValueError`` if it is nested too deeply."""
    with refusing_depth(name):
        content = json.loads(text)
    check_depth(content, name)
    return content


def check_depth(content: Any, name: str) -> None:
    """Raise a ``ValueError`` if the dicts and lists in ``content`` are nested too deeply."""
    level: list[Any] = [[content]]
    for _ in range(MAX_DEPTH + 1):
        parts = (node.values() if isinstance(node, dict) else node for node in level)
        level = [*{id(x): x for part in parts for x in part if isinstance(x, _CONTAINERS)}.values()]
    if any(level):
        raise ValueError(f"{name} {_TOO_DEEP}")


@contextmanager
def refusing_depth(name: str) -> Iterator[None]:
    """Raise a ``ValueError`` if the block, a parser of ``name``, exhausts Python's stack."""
    try:
        yield
    except RecursionError:
        raise ValueError(f"{name} {_TOO_DEEP}") from None


def check_memory(shape: Sequence[int], itemsize: int, name: str) -> None:
    """Raise a ``ValueError`` if an array of this shape would exceed the machine's memory.

    Call this before allocating the array, because a small file can declare any size.
    """
    with suppress(AttributeError):  # Windows has no sysconf
        size, memory = math.prod(shape) * itemsize, os.sysconf("SC_PHYS_PAGES")
        if size > (memory := memory * os.sysconf("SC_PAGE_SIZE")):
            raise ValueError(
                f"{name} declares {size / 2**30:,.1f} GB, more than this machine's memory of "
                f"{memory / 2**30:.1f} GB. If that is right, load it with mmap=True."
            )


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether ``error`` is a failed allocation. On a CPU, torch has no class for that."""
    phrases = ("can't allocate memory", "not enough memory", "out of memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    )
