"""Reading the Parquet data files, which have one row per frame, one row group at a time."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from d3rl.datasets.formats import guards
from d3rl.datasets.formats.lerobot.meta import Feature, Meta
from d3rl.types import NDArray

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class Holders:
    """Finds the data file that holds an episode's rows.

    In v3, lerobot goes by the column ``episode_index`` of all data files. So the file that
    meta/episodes names may be wrong, and some of lerobot's own tools have written it wrongly.
    """

    PATTERN = "data/*/*.parquet"

    def __init__(self, meta: Meta) -> None:
        self._meta = meta
        self._contents: dict[str, set[int] | None] = {}
        self._anywhere: dict[int, str] | None = None

    def find(self, episode: int) -> str | None:
        """Return the file relative to the dataset's folder, or ``None`` if it is not there."""
        meta, named = self._meta, self._meta.data_file(episode)
        if meta.path(named).is_file():
            # If the file does not say what it holds, reading it reports the reason.
            held = None if meta.is_v2 else self._episodes_in(named)
            if held is None or episode in held:
                return named
        if self._anywhere is None:
            paths = [] if meta.is_v2 else sorted(meta.root.glob(self.PATTERN))
            files = (path.relative_to(meta.root).as_posix() for path in paths)
            self._anywhere = {n: file for file in files for n in self._episodes_in(file) or ()}
        return self._anywhere.get(episode)

    def _episodes_in(self, file: str) -> set[int] | None:
        if file not in self._contents:
            self._contents[file] = None
            with suppress(guards.FileError, FileNotFoundError):
                self._contents[file] = DataFile(self._meta.path(file)).episodes()
        return self._contents[file]


class DataFile:
    """A Parquet data file, with an index of each episode's rows.

    No file is kept open between calls, so the object still works after a fork.
    """

    def __init__(self, path: Path) -> None:
        self.path = guards.check_file(path)
        with guards.blaming(path), pq.ParquetFile(path) as file:
            self._footer = file.metadata
            self.columns: list[str] = file.schema_arrow.names
            sizes = [self._footer.row_group(i).num_rows for i in range(file.num_row_groups)]
            guards.check_memory([sum(sizes)], 8, "its row count")
            self.group_starts = np.cumsum([0, *sizes])
        present = [name for name in ("frame_index", "episode_index") if name in self.columns]
        keys = self.read([Feature(name, "int64", (1,), {}) for name in present])
        self._order = np.lexsort(list(keys.values())) if keys else np.arange(sum(sizes))
        self._episodes = keys["episode_index"][self._order] if "episode_index" in keys else None

    def episodes(self) -> set[int] | None:
        """Return the episodes that have rows here, or ``None`` if the file does not say."""
        return None if self._episodes is None else set(np.unique(self._episodes).tolist())

    def rows_of(self, episode: int, length: int) -> NDArray:
        """Return the episode's row numbers in the order of its frames. There must be ``length``."""
        rows = self._order
        if self._episodes is not None:
            start, stop = (self._episodes.searchsorted(episode, s) for s in ("left", "right"))
            rows = rows[start:stop]
        if len(rows) != length:
            raise guards.FileError(
                f"{self.path} has {len(rows)} rows of episode {episode}, "
                f"but meta/episodes gives it the length {length}."
            )
        return rows

    def read(self, features: Sequence[Feature], group: int | None = None) -> dict[str, NDArray]:
        """Return the features of one row group, or by default of the whole file.

        A numeric feature is (N, *shape), or (N,) if its shape is [1]. Strings and encoded images
        are (N,) arrays of objects.
        """
        names = [feature.name for feature in features]
        groups = range(len(self.group_starts) - 1) if group is None else [group]
        with guards.blaming(self.path), pq.ParquetFile(self.path, metadata=self._footer) as file:
            if absent := [name for name in names if name not in self.columns]:
                raise ValueError(f"it has no column {absent[0]}, which info.json declares.")
            table = file.read_row_groups(groups, names, use_threads=False)
            return {feature.name: _values(table[feature.name], feature) for feature in features}


def _values(column: pa.ChunkedArray, feature: Feature) -> NDArray:
    if feature.is_numeric:
        return _numbers(column.combine_chunks(), feature)
    cells = column.to_pylist()
    if feature.dtype == "image":
        cells = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells]
        if not all(isinstance(cell, bytes) for cell in cells):
            raise ValueError(f"{feature.name} has a row without the bytes of an image.")
    return np.fromiter(cells, object, len(cells))


def _numbers(array: pa.Array, feature: Feature) -> NDArray:
    """Return a column of numbers or nested lists as an array of the feature's declared shape."""
    count, shape = len(array), []
    while True:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        if array.null_count and not pa.types.is_floating(array.type):  # a null float becomes NaN
            raise ValueError(f"{feature.name} has empty cells.")
        if not isinstance(array.type, _LISTS):
            break
        sizes = array.value_lengths().unique().to_pylist()
        if len(sizes) > 1:
            raise ValueError(f"{feature.name} has rows of the sizes {sizes[0]} and {sizes[1]}.")
        shape += sizes
        array = array.flatten()
    values: NDArray = array.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{feature.name} holds {array.type}, but info.json declares numbers.")
    if len(shape) > 1 and len(feature.shape) > 1:
        agrees = tuple(shape) == feature.shape
    else:  # either the stored or the declared shape may be flattened
        agrees = values.size == count * math.prod(feature.shape)
    if not agrees:
        raise ValueError(
            f"{feature.name} has the shape {shape or [1]}, "
            f"but info.json declares {list(feature.shape)}."
        )
    return values.reshape((count,) if feature.shape == (1,) else (count, *feature.shape))
