"""Checks that make it safe to open untrusted files. docs/limits.md states the limits."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.core.bounds import check_memory as check_memory
from d3rl.core.bounds import parse_json as parse_json
from d3rl.core.extras import MissingExtraError
from d3rl.core.limits import MAX_DEPTH, MAX_JSON_BYTES, MAX_VALUES_PER_STEP
from d3rl.types import NDArray, PathLike

_SUSPICION = "it is damaged or cut short, or is not what its format allows"
_LFS_POINTER = b"version https://git-lfs"
_HDF5 = b"\x89HDF\r\n\x1a\n"


class FileError(ValueError):
    """An error whose message already names the file, so ``blaming`` leaves it unchanged."""


class UnknownEndingError(ValueError):
    """The data does not tell whether its episodes ended by themselves or were cut off."""


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Turn an error of the block into a ``FileError`` that names ``path``.

    Errors about a missing file, a permission or a missing package pass through unchanged.
    """
    try:
        yield
    except (FileError, FileNotFoundError, PermissionError, MissingExtraError, Warning):
        raise
    except MemoryError as error:
        raise FileError(f"{path} does not fit in memory. Load it with mmap=True.") from error
    except Exception as error:  # each library has its own classes for bad input
        ours = type(error) in (ValueError, UnknownEndingError)
        cause = error if ours else f"{_SUSPICION} ({type(error).__name__}: {error})"
        raise FileError(f"{path}: {cause}") from error


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Put ``prefix`` before the message of any ``ValueError`` that the block raises."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{prefix}{error}") from error


def check_file(path: Path) -> Path:
    """Return ``path``, or raise an error if the file is missing, empty or a Git LFS pointer."""
    if not path.is_file():
        raise FileNotFoundError(f"The file {path} is missing.")
    start = first_bytes(path, len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise FileError(f"{path} is a Git LFS pointer, not the data. Run: git lfs pull")
    if not start:
        raise FileError(f"{path} is empty.")
    return path


def first_bytes(path: Path, count: int) -> bytes:
    """Return the first ``count`` bytes of a file, or no bytes if ``path`` is not a file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(count)


def hdf5_members(path: Path) -> set[str]:
    """Return the names at the root of an HDF5 file, or an empty set if it cannot be opened."""
    import h5py

    with suppress(OSError, RuntimeError):
        if path.is_file() and h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                return set(file)
    return set()


def is_hdf5(path: Path) -> bool:
    """Return whether the file starts like an HDF5 file. The rest of it may be damaged."""
    return first_bytes(path, len(_HDF5)) == _HDF5


def inside(root: Path, relative: str) -> Path:
    """Return ``root / relative``, or raise a ``FileError`` if that path is outside ``root``.

    Symbolic links are not resolved, because the hub's cache is made of them.
    """
    path = Path(os.path.normpath(root.absolute() / relative))
    if not path.is_relative_to(os.path.normpath(root.absolute())):
        raise FileError(f"{root} names the file {relative!r:.200}, which is outside its folder.")
    return path


def read_json(path: Path) -> Any:
    """Return the content of a JSON file, within the limits on size and nesting."""
    if check_file(path).stat().st_size > MAX_JSON_BYTES:
        raise FileError(f"{path} is larger than the limit of {MAX_JSON_BYTES >> 20} MB for JSON.")
    with blaming(path):
        return parse_json(path.read_bytes())


def check_step_shape(shape: Any, name: str) -> tuple[int, ...]:
    """Return the shape that a file declares for one step of ``name``, as a tuple.

    Raise a ``ValueError`` if the shape is malformed or too large.
    """
    sizes: Sequence[Any] = shape if isinstance(shape, (list, tuple)) else [None]
    if len(sizes) > MAX_DEPTH or not all(type(n) is int and n >= 0 for n in sizes):
        raise ValueError(f"{name} has the shape {shape!r:.60}, which is not a list of sizes.")
    if math.prod(sizes) > MAX_VALUES_PER_STEP:
        raise ValueError(
            f"{name} declares the shape {tuple(sizes)}, beyond the limit of "
            f"{MAX_VALUES_PER_STEP:,} values in one step."
        )
    return tuple(sizes)


def allocate(shape: Sequence[int], dtype: Any, name: str) -> NDArray:
    """Return an uninitialised array, or raise a ``ValueError`` if it would not fit in memory."""
    check_memory(shape, np.dtype(dtype).itemsize, name)
    return np.empty(shape, dtype)


def read_whole(array: Any, name: str) -> NDArray:
    """Return an HDF5 array's values, or raise a ``ValueError`` if they would not fit in memory."""
    check_memory(array.shape, array.dtype.itemsize, name)
    return np.asarray(array[()])
