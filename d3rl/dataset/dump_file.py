"""Writes and reads the HDF5 file of ``dump``.

The file has d3rlpy's layout 2.1, plus a group ``d3rl`` that d3rlpy ignores. docs/formats.md
describes both.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import numpy as np
import optree

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.files import atomic_path
from d3rl.core.hdf5 import new_hdf5
from d3rl.dataset.components import DatasetInfo, EpisodeBase, extras_of, final_observation_of, id_of
from d3rl.types import PathLike

if TYPE_CHECKING:
    import h5py

E = TypeVar("E", bound=EpisodeBase)

D3RLPY_VERSION = "2.1"
FORMAT_VERSION = 2
_OWN_FIELDS = ("final_observation", "extras")


def dump(episodes: Sequence[EpisodeBase], f: BinaryIO | PathLike) -> None:
    """Write ``episodes`` to ``f``, a path or a binary file, in d3rlpy's HDF5 layout."""
    write(episodes, f, None)


def load(episode_cls: type[E], f: BinaryIO | PathLike) -> Sequence[E]:
    """Return the episodes that d3rl's or d3rlpy's ``dump`` wrote, as ``episode_cls`` objects."""
    with open_hdf5(f) as file:
        return Reader(file).episodes(episode_cls)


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
    episodes: Sequence[EpisodeBase], f: BinaryIO | PathLike, info: DatasetInfo | None
) -> None:
    """Write ``episodes`` to ``f``, a path or a binary file.

    If ``info`` is given, the file also records the dataset's action space and metadata.
    """
    if len(episodes) == 0:
        raise ValueError("There are no episodes to dump.")
    if isinstance(f, (str, os.PathLike)):
        with atomic_path(f) as temporary:
            _write(episodes, temporary, info)
        return
    # HDF5 reads back what it writes, which a file opened with "wb" does not allow.
    with tempfile.TemporaryDirectory() as folder:
        temporary = Path(folder) / "dump.h5"
        _write(episodes, temporary, info)
        with temporary.open("rb") as source:
            shutil.copyfileobj(source, f)
    f.flush()


def _write(episodes: Sequence[EpisodeBase], path: Path, info: DatasetInfo | None) -> None:
    first = episodes[0].serialize()
    # An id that is not text is a field of the user's own class, and keeps its type as a column.
    own = (*_OWN_FIELDS, "id") if isinstance(first.get("id"), str) else _OWN_FIELDS
    columns = [name for name in first if name not in own]
    structure = trees.structure(episodes[0].observations)
    header: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "observations": optree.tree_unflatten(structure, range(structure.num_leaves)),
        "extras": [sorted(extras_of(episode)) for episode in episodes],
        "ids": list(map(id_of, episodes)),
    }
    if info is not None and not info.ambiguous_actions:
        header |= {"action_space": info.action_space.name, "action_size": info.action_size}
    if info is not None:
        header |= {"has_rewards": info.has_rewards, "metadata": dict(info.metadata)}

    with new_hdf5(path) as file:
        file["version"], file["num_episodes"] = D3RLPY_VERSION, len(episodes)
        file["columns"], file["d3rl/header"] = columns, json.dumps(header)
        for i, episode in enumerate(episodes):
            data = episode.serialize()
            for name in columns:
                _put(file, f"{name}_{i}", data[name])
            if (final := final_observation_of(episode)) is not None:
                _put(file, f"d3rl/final_observation_{i}", final)
            _put(file, f"d3rl/extras_{i}", extras_of(episode))


class Reader:
    """Reads an open file that ``dump`` wrote. ``count`` is its number of episodes.

    The error messages start in lower case, because ``open_hdf5`` puts the file's name before them.
    """

    def __init__(self, file: "h5py.File") -> None:
        if "num_episodes" not in file:
            raise ValueError("dump() did not write this file. Read it with d3rl.datasets.load.")
        if (version := hdf5_text(file["version"][()])) != D3RLPY_VERSION:
            raise ValueError(f"its layout has version {version}; only {D3RLPY_VERSION} is known.")
        self._header = json.loads(hdf5_text(file["d3rl/header"][()])) if "d3rl" in file else {}
        if self._header.get("version", 0) > FORMAT_VERSION:
            raise ValueError("a newer d3rl wrote it. Upgrade d3rl.")
        self._file, self.count = file, int(file["num_episodes"][()])
        self._columns = [hdf5_text(name) for name in file["columns"][()]]

    def description(self) -> dict[str, Any]:
        """Return the action space and metadata in the file, as arguments for ``ReplayBuffer``."""
        names = ("action_size", "has_rewards", "metadata")
        space = self._header.get("action_space")
        stated = {name: self._header[name] for name in names if name in self._header}
        return stated | {"action_space": space and ActionSpace[space]}

    def episodes(self, episode_cls: type[E]) -> list[E]:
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
        value = hdf5_member(file, name)[()]
        if isinstance(value, bytes):
            return value.decode()
        return value.item() if isinstance(value, np.bool_) else value
    parts: list[Any] = []
    while f"{name}_{len(parts)}" in file:
        parts.append(hdf5_member(file, f"{name}_{len(parts)}")[()])
    return tuple(parts) or None


def hdf5_text(value: Any) -> str:
    """Return a string that h5py has read as ``str``. h5py often returns ``bytes``."""
    return value.decode() if isinstance(value, bytes) else str(value)
