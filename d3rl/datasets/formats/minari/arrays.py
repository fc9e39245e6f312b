"""Checking stored arrays against their spaces, and decoding JPEG frames."""

import io
from typing import Any

import numpy as np

from d3rl.core.extras import require
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.minari.spaces import Leaf
from d3rl.types import NDArray

_JPEG = b"\xff\xd8\xff"


def conform(arrays: dict[str, NDArray], key: str, leaf: Leaf, n_rows: int | None) -> NDArray:
    """Return ``arrays[key]`` as numbers of shape (n_rows, *leaf.shape), decoding JPEG frames.

    Raise a ``ValueError`` if the array does not fit. If ``n_rows`` is ``None``, any length fits.
    """
    if (array := arrays.get(key)) is None or array.ndim == 0:
        raise ValueError(f"it has no array {key}.")
    if n_rows is not None and len(array) != n_rows:
        raise ValueError(f"{key} has {len(array)} rows, but the rewards imply {n_rows}.")
    if array.dtype.kind in "biuf":
        if array.shape[1:] == leaf.shape:
            return array
        if array.ndim <= 2 and array.size == len(array) * leaf.size:
            return array.reshape(len(array), *leaf.shape)
    # Look at the bytes, because the metadata's jpeg_encoding is unreliable. Older versions of
    # Minari do not write it, and newer versions misread its absence.
    if leaf.dtype == np.uint8 and _holds_jpeg(array):
        return _decoded(array, key, leaf.shape)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{key} has values that are missing or not numbers.")
    raise ValueError(f"a step of {key} has the shape {array.shape[1:]}, not {leaf.shape}.")


def space_of(arrays: dict[str, NDArray], root: str, index_prefix: str) -> Any:
    """Infer the space of the arrays under ``root``, for a dataset that declares no spaces."""
    if root in arrays:
        array = arrays[root]
        if _holds_jpeg(array):
            return Leaf.box(np.asarray(_opened(array[0])).shape, np.dtype(np.uint8))
        return Leaf.box(array.shape[1:], array.dtype) if array.dtype.kind in "biuf" else None
    below = (key.removeprefix(f"{root}/") for key in arrays if key.startswith(f"{root}/"))
    names = sorted({key.partition("/")[0] for key in below})
    parts = {name: space_of(arrays, f"{root}/{name}", index_prefix) for name in names}
    indices = [f"{index_prefix}{i}" for i in range(len(parts))]
    return tuple(parts[i] for i in indices) if parts.keys() == set(indices) else parts


def _holds_jpeg(array: NDArray) -> bool:
    first = array[0] if array.ndim and len(array) else None
    is_bytes = isinstance(first, bytes) or (isinstance(first, np.ndarray) and first.ndim == 1)
    return is_bytes and bytes(first[: len(_JPEG)]) == _JPEG  # type: ignore[index]


def _opened(frame: Any) -> Any:
    return require("PIL.Image", "video").open(io.BytesIO(bytes(frame)), formats=["JPEG"])


def _decoded(frames: NDArray, key: str, shape: tuple[int, ...]) -> NDArray:
    pixels = guards.allocate((len(frames), *shape), np.uint8, key)
    for step, frame in enumerate(frames):
        try:
            with _opened(frame) as image:
                found = (image.height, image.width, len(image.getbands()))
                if found != (*shape, 1)[:3]:
                    raise ValueError(f"a frame of {key} has the shape {found}, not {shape}.")
                pixels[step] = np.asarray(image).reshape(shape)
        except OSError as error:
            raise ValueError(f"frame {step} of {key} is a damaged JPEG: {error}") from error
    return pixels
