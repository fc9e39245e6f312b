"""Reading Minari's HDF5 storage, which has all episodes in one file.

This module uses h5py's low-level interface, because most of the time goes into opening many small
arrays.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5s, h5t

from d3rl.core import limits
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.minari.folder import MAIN_DATA
from d3rl.types import NDArray

_METADATA_CACHE_BYTES = 1 << 19
_SMALL_BYTES = 1 << 24
_BEST_COMPRESSION = 10_000  # the highest plausible compression ratio; gzip reaches 1,032


class Hdf5Storage:
    """Reads episodes from ``main_data.hdf5``."""

    index_prefix = "_index_"  # part i of a tuple is stored under this prefix, followed by i

    def __init__(self, folder: Path) -> None:
        self._path = guards.check_file(folder / MAIN_DATA)
        with guards.blaming(self._path):
            # Each array is read whole and once, so a cache of chunks only costs time.
            self._file = h5py.File(self._path, "r", rdcc_nbytes=0, rdcc_nslots=1)
        # A small cache of metadata is quicker, as no episode is read twice.
        cache = self._file.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = _METADATA_CACHE_BYTES
        self._file.id.set_mdc_config(cache)
        self._openers: dict[str, Any] = {}
        self._types: dict[str, tuple[Any, np.dtype[Any], Any]] = {}

    def close(self) -> None:
        self._file.close()

    def numbers(self) -> list[int]:
        """Return the numbers of the stored episodes."""
        endings = (name.partition(b"episode_")[2] for name in _names(self._file.id))
        return [int(ending) for ending in endings if ending.isdigit()]

    def columns(self, number: int) -> list[str]:
        """Return the names at the top level of an episode, such as ``observations``."""
        return [name.decode() for name in _names(self._episode(number))]

    def read(self, number: int, columns: Sequence[str]) -> dict[str, NDArray]:
        """Return the arrays of an episode's ``columns``, by paths such as ``observations/arm``."""
        episode = self._episode(number)
        arrays: dict[str, NDArray] = {}
        for name in columns:
            self._collect(episode, name.encode(), name, arrays)
        return arrays

    def _episode(self, number: int) -> Any:
        name, root = b"episode_%d" % number, self._file.id
        if not root.links.exists(name):
            raise ValueError("it is missing.")
        if root.links.get_info(name).type == h5l.TYPE_EXTERNAL:
            raise ValueError("it is a link to another file. Load the dataset that holds it.")
        return h5g.open(root, name)

    def _collect(self, parent: Any, name: bytes, key: str, arrays: dict[str, NDArray]) -> None:
        member = self._member(parent, name, key)
        if isinstance(member, h5d.DatasetID):
            arrays[key] = self._array(member, key)
        elif member is not None:
            if key.count("/") > limits.MAX_DEPTH:
                raise ValueError(f"its groups are nested more than {limits.MAX_DEPTH} deep.")
            for part in _names(member):
                self._collect(member, part, f"{key}/{part.decode()}", arrays)

    def _member(self, parent: Any, name: bytes, key: str) -> Any:
        """Open and return a member of ``parent``, or return ``None`` if it does not exist.

        Opening is much faster if it is known whether the member is an array or a group. So the kind
        that this key had in an earlier episode is tried first.
        """
        if key in self._openers:
            with suppress(KeyError, ValueError):
                return self._openers[key](parent, name)
        if not parent.links.exists(name):
            return None
        most = limits.MAX_MINARI_NAMES  # with links, a small file can hold a huge tree
        if len(self._openers) > most:
            raise ValueError(f"it has more than {most:,} different arrays and groups.")
        member = h5o.open(parent, name)
        self._openers[key] = h5d.open if isinstance(member, h5d.DatasetID) else h5g.open
        return member

    def _array(self, dataset: Any, key: str) -> NDArray:
        stored, shape = dataset.get_type(), dataset.shape or ()
        if key not in self._types or not stored.equal(self._types[key][0]):
            dtype = stored.dtype if stored.dtype.isnative else stored.dtype.newbyteorder("=")
            self._types[key] = stored, dtype, h5t.py_create(dtype)
        _, dtype, in_memory = self._types[key]
        if (n_bytes := math.prod(shape) * dtype.itemsize) > _SMALL_BYTES:
            guards.check_step_shape(shape[1:], key)
            guards.check_memory(shape, dtype.itemsize, key)
            if n_bytes > dataset.get_storage_size() * _BEST_COMPRESSION:
                raise ValueError(f"{key} declares the shape {shape}, far more than it holds.")
        if dtype.kind not in "biuf":
            return np.asarray(h5py.Dataset(dataset)[()])
        array = np.empty(shape, dtype)
        dataset.read(h5s.ALL, h5s.ALL, array, in_memory)
        return array


def _names(group: Any) -> list[bytes]:
    names: list[bytes] = []
    group.links.iterate(names.append)
    return names
