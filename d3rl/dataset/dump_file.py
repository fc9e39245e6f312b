"""Writes and reads the HDF5 file of ``dump``.

In the format "d3rlpy", the file has d3rlpy's layout 2.1, plus a group ``d3rl`` that d3rlpy ignores.
In the format "d3rl", that group holds everything, as flat columns. docs/formats.md describes both.
"""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, cast

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.bounds import check_memory, parse_json
from d3rl.core.files import atomic_path
from d3rl.core.hdf5 import new_hdf5
from d3rl.core.notices import warn
from d3rl.core.rules import one_of
from d3rl.dataset.components import (
    DatasetInfo,
    Episode,
    EpisodeBase,
    extras_of,
    final_observation_of,
    id_of,
)
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.validation import as_columns, check_finite
from d3rl.types import PathLike

if TYPE_CHECKING:
    import h5py

E = TypeVar("E", bound=EpisodeBase)

D3RLPY_VERSION = "2.1"
FORMAT_VERSION = 2
_OWN_FIELDS = ("final_observation", "extras")
_SPANS = {"length": np.int64, "terminated": bool, "has_final": bool}
_BLOCK_BYTES = 1 << 24
_MANY_EPISODES = 20_000


def dump(episodes: Sequence[EpisodeBase], f: BinaryIO | PathLike) -> None:
    """Write ``episodes`` to ``f``, a path or a binary file, in d3rlpy's HDF5 layout."""
    write(episodes, f, None)


def load(episode_cls: type[E], f: BinaryIO | PathLike) -> Sequence[E]:
    """Return the episodes that d3rl's or d3rlpy's ``dump`` wrote, as ``episode_cls`` objects."""
    with open_hdf5(f) as file:
        return list(reader_for(file).episodes(episode_cls))


@contextmanager
def open_hdf5(f: BinaryIO | PathLike) -> Iterator["h5py.File"]:
    """Yield an HDF5 file for reading. Errors raised within the block get the file's name."""
    import h5py

    name = os.fspath(f) if isinstance(f, (str, os.PathLike)) else getattr(f, "name", "the file")
    try:
        with h5py.File(f, "r") as file:
            yield file
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no file {name}.") from None
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(f"{name} is damaged, cut short or not an HDF5 dataset: {error}") from error
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def hdf5_member(group: "h5py.Group", name: str) -> Any:
    """Return ``group[name]``, or raise a ``ValueError`` if its contents are in another file."""
    import h5py

    if not isinstance(group.get(name, getlink=True), h5py.ExternalLink):
        member = group[name]
        if not (isinstance(member, h5py.Dataset) and (member.external or member.is_virtual)):
            return member
    raise ValueError(f"{name} refers to another file, which d3rl does not follow.")


def write(
    episodes: Sequence[EpisodeBase],
    f: BinaryIO | PathLike,
    info: DatasetInfo | None,
    format: str = "d3rlpy",
) -> None:
    """Write ``episodes`` to ``f``, a path or a binary file.

    If ``info`` is given, the file also records the dataset's action space and metadata.
    """
    one_of(*_WRITERS).check("format", format)
    if len(episodes) == 0:
        raise ValueError("There are no episodes to dump.")
    if isinstance(f, (str, os.PathLike)):
        with atomic_path(f) as temporary:
            _write(episodes, temporary, info, format)
        return
    # HDF5 reads back what it writes, which a file opened with "wb" does not allow.
    with tempfile.TemporaryDirectory() as folder:
        temporary = Path(folder) / "dump.h5"
        _write(episodes, temporary, info, format)
        with temporary.open("rb") as source:
            shutil.copyfileobj(source, f)
    f.flush()


def _write(
    episodes: Sequence[EpisodeBase], path: Path, info: DatasetInfo | None, format: str
) -> None:
    header: dict[str, Any] = {"version": FORMAT_VERSION}
    if info is not None and not info.ambiguous_actions:
        header |= {"action_space": info.action_space.name, "action_size": info.action_size}
    if info is not None:
        header |= {"has_rewards": info.has_rewards, "metadata": dict(info.metadata)}
    with new_hdf5(path) as file:
        file["d3rl/header"] = json.dumps(header | _WRITERS[format](episodes, file))


def _write_episodes(episodes: Sequence[EpisodeBase], file: "h5py.File") -> dict[str, Any]:
    """Write d3rlpy's layout, and return what the header needs to say about it."""
    if len(episodes) > _MANY_EPISODES:
        warn(
            f"d3rlpy's layout takes a millisecond and 2 kB for each of these {len(episodes):,} "
            "episodes. Unless d3rlpy has to read the file, write it in the format 'd3rl'."
        )
    first = episodes[0].serialize()
    # An id that is not text is a field of the user's own class, and keeps its type as a column.
    own = (*_OWN_FIELDS, "id") if isinstance(first.get("id"), str) else _OWN_FIELDS
    file["version"], file["num_episodes"] = D3RLPY_VERSION, len(episodes)
    file["columns"] = columns = [name for name in first if name not in own]
    for i, episode in enumerate(episodes):
        data = episode.serialize()
        for name in columns:
            _put(file, f"{name}_{i}", data[name])
        if (final := final_observation_of(episode)) is not None:
            _put(file, f"d3rl/final_observation_{i}", final)
        _put(file, f"d3rl/extras_{i}", extras_of(episode))
    return {
        "observations": _numbered(episodes[0].observations),
        "extras": [sorted(extras_of(episode)) for episode in episodes],
        "ids": list(map(id_of, episodes)),
    }


def _write_columns(episodes: Sequence[EpisodeBase], file: "h5py.File") -> dict[str, Any]:
    """Write one array for each column, and return what the header needs to say about them."""
    if own := episodes[0].serialize().keys() - {field.name for field in fields(Episode)}:
        raise ValueError(
            f"The format 'd3rl' cannot hold the field {min(own)!r} of your episodes. "
            "Make it one of their extras, or use the format 'd3rlpy'."
        )
    store = ColumnStore.of(episodes)
    spans = store.spans.columns
    sizes = spans["length"] + spans["has_final"]
    # A part of a split shares its columns, so only some of their rows are its own.
    rows = np.repeat(spans["start"] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    for name in _SPANS:
        file[f"d3rl/episodes/{name}"] = spans[name]
    for j, column in enumerate(trees.leaves(store.rows.columns)):
        array = file.create_dataset(f"d3rl/rows/{j}", (len(rows), *column.shape[1:]), column.dtype)
        size = max(_BLOCK_BYTES // _row_bytes(column), 1)  # the column may not fit in memory
        for start in range(0, len(rows), size):
            array[start : start + size] = column[rows[start : start + size]]
    ids = {"ids": spans["id"].tolist()} if spans["id"].any() else {}
    return {"rows": _numbered(store.rows.columns), **ids}


_WRITERS = {"d3rlpy": _write_episodes, "d3rl": _write_columns}


def reader_for(file: "h5py.File") -> "Reader | ColumnReader":
    """Return the reader for the format of an open file that ``dump`` wrote."""
    return ColumnReader(file) if "d3rl/rows" in file else Reader(file)


class _Described:
    """An open file and its header.

    The error messages start in lower case, because ``open_hdf5`` puts the file's name before them.
    """

    def __init__(self, file: "h5py.File") -> None:
        self._file = file
        self._header = parse_json(hdf5_text(_read(file, "d3rl/header"))) if "d3rl" in file else {}
        if self._header.get("version", 0) > FORMAT_VERSION:
            raise ValueError("a newer d3rl wrote it. Upgrade d3rl.")

    def description(self) -> dict[str, Any]:
        """Return the action space and metadata in the file, as arguments for ``ReplayBuffer``."""
        names = ("action_size", "has_rewards", "metadata")
        space = self._header.get("action_space")
        stated = {name: self._header[name] for name in names if name in self._header}
        return stated | {"action_space": space and ActionSpace[space]}


class ColumnReader(_Described):
    """Reads an open file in the format "d3rl". ``count`` is its number of episodes."""

    def __init__(self, file: "h5py.File") -> None:
        super().__init__(file)
        self.columns = trees.apply(
            lambda j: hdf5_member(file, f"d3rl/rows/{j}"), self._header["rows"]
        )
        spans = {
            name: _read(file, f"d3rl/episodes/{name}").astype(kind) for name, kind in _SPANS.items()
        }
        self.count = len(spans["length"])
        spans["id"] = np.array(self._header.get("ids") or [None] * self.count, object)
        sizes = spans["length"] + spans["has_final"]
        self._spans, self._edges = spans, np.append(0, np.cumsum(sizes))
        n_rows = {len(array) for array in trees.leaves(self.columns)}
        if (
            {span.shape for span in spans.values()} != {(self.count,)}
            or {*map(type, spans["id"])} - {str, NoneType}
            or n_rows != {self._edges[-1]}
            or not ((spans["length"] >= 1) & (sizes <= self._edges[-1])).all()
        ):
            raise ValueError("it is damaged: its list of episodes does not fit its rows.")

    def episodes(self, episode_cls: type[E]) -> Sequence[E]:
        """Return all the episodes, as ``episode_cls`` objects."""
        store: Sequence[Any] = self._store(0, self.count, check=True)
        if episode_cls is Episode:
            return store
        return [cast(E, episode_cls.deserialize(episode.serialize())) for episode in store]

    def blocks(self, numbers: Sequence[int], small: bool, check: bool) -> Iterator[ColumnStore]:
        """Yield the episodes ``numbers``, with neighbours in one store.

        With ``small``, a store has one episode or some megabytes. With ``check``, values that are
        not finite are refused.
        """
        chosen = np.asarray(numbers)
        is_apart = np.diff(chosen) != 1
        if small:
            row_bytes = sum(map(_row_bytes, trees.leaves(self.columns)))
            is_apart |= np.diff(self._edges[chosen + 1] * row_bytes // _BLOCK_BYTES) != 0
        for run in np.split(chosen, np.flatnonzero(is_apart) + 1):
            yield self._store(run[0], run[-1] + 1, check)

    def _store(self, first: int, stop: int, check: bool) -> ColumnStore:
        """Return the episodes from ``first`` up to ``stop``."""
        top, end = int(self._edges[first]), int(self._edges[stop])
        check_memory([end - top], sum(map(_row_bytes, trees.leaves(self.columns))), "the data")
        where = f"counting from row {top}, " if top else ""
        rows = trees.as_arrays(trees.take(self.columns, slice(top, end)))
        columns = as_columns(**rows, where=where)
        if check:
            check_finite(columns, where)
        spans = {name: span[first:stop] for name, span in self._spans.items()}
        return ColumnStore(columns, spans | {"start": self._edges[first:stop] - top})


class Reader(_Described):
    """Reads an open file in the format "d3rlpy". ``count`` is its number of episodes."""

    def __init__(self, file: "h5py.File") -> None:
        if "num_episodes" not in file:
            raise ValueError("dump() did not write this file. Read it with d3rl.datasets.load.")
        if (version := hdf5_text(file["version"][()])) != D3RLPY_VERSION:
            raise ValueError(f"its layout has version {version}; only {D3RLPY_VERSION} is known.")
        super().__init__(file)
        self.count = int(file["num_episodes"][()])
        self._columns = [hdf5_text(name) for name in file["columns"][()]]

    def episodes(self, episode_cls: type[E]) -> Sequence[E]:
        """Return all the episodes, as ``episode_cls`` objects."""
        return [self.episode(number, episode_cls) for number in range(self.count)]

    def episode(self, i: int, episode_cls: type[EpisodeBase]) -> Any:
        """Return episode ``i``, as an ``episode_cls`` object."""
        data = {name: _get(self._file, f"{name}_{i}") for name in self._columns}
        if missing := [name for name in data if data[name] is None]:
            raise ValueError(f"episode {i} has no {missing[0]}.")
        if "observations" in data:
            data["observations"] = self._nested(data["observations"])
        if (final := _get(self._file, f"d3rl/final_observation_{i}")) is not None:
            data["final_observation"] = self._nested(final)
        if self._header and (names := self._header["extras"][i]):
            extras = _get(self._file, f"d3rl/extras_{i}") or ()
            data["extras"] = dict(zip(names, extras, strict=True))
        if (ids := self._header.get("ids")) and ids[i] is not None:
            data.setdefault("id", ids[i])
        return episode_cls.deserialize(data)

    def _nested(self, parts: Any) -> Any:
        """Return an observation's arrays in the nesting that the header records, if it has one."""
        if "observations" not in self._header:
            return parts
        arrays = trees.leaves(parts)
        return trees.as_arrays(trees.apply(arrays.__getitem__, self._header["observations"]))


def _numbered(tree: Any) -> Any:
    """Return ``tree`` with each array's number in place of the array."""
    structure = trees.structure(tree)
    return structure.unflatten(range(structure.num_leaves))


def _row_bytes(array: Any) -> int:
    return max(int(math.prod(array.shape[1:]) * array.dtype.itemsize), 1)


def _read(file: "h5py.File", name: str) -> Any:
    """Return the values of an array, or raise a ``ValueError`` if they would not fit in memory."""
    array = hdf5_member(file, name)
    check_memory(array.shape, array.dtype.itemsize, name)
    return array[()]


def _put(file: "h5py.File", name: str, tree: Any) -> None:
    """Write one array as ``name``, or the leaves of a tree as ``name_0``, ``name_1`` and so on."""
    if trees.structure(tree) == trees.LEAF:
        file[name] = tree
        return
    for j, leaf in enumerate(trees.leaves(tree)):
        file[f"{name}_{j}"] = leaf


def _get(file: "h5py.File", name: str) -> Any:
    """Return the value or tuple of leaves that ``_put`` wrote, or ``None`` if there is none."""
    if name in file:
        value = _read(file, name)
        if isinstance(value, bytes):
            return value.decode()
        return value.item() if isinstance(value, np.bool_) else value
    parts: list[Any] = []
    while f"{name}_{len(parts)}" in file:
        parts.append(_read(file, f"{name}_{len(parts)}"))
    return tuple(parts) or None


def hdf5_text(value: Any) -> str:
    """Return a string that h5py has read as ``str``. h5py often returns ``bytes``."""
    return value.decode() if isinstance(value, bytes) else str(value)
