"""Writing a dataset in LeRobot's format v3.0.

By default, images are stored losslessly as PNG inside the data files.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.core.rules import POSITIVE, Rule, optional, whole
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.components import final_observation_of
from d3rl.dataset.validation import FLAG
from d3rl.datasets.formats import episode_ids
from d3rl.datasets.formats.lerobot import recorder, stats
from d3rl.datasets.formats.lerobot.layout import Layout
from d3rl.datasets.formats.lerobot.meta import INFO
from d3rl.datasets.formats.lerobot.pictures import encode_image
from d3rl.datasets.formats.lerobot.reader import OWN_IDS
from d3rl.types import NDArray

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FILES_PER_CHUNK = 1000
_FILE_BYTES = 100 << 20  # this size and the next are measured before compression
_GROUP_BYTES = 4 << 20
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
# This metadata makes pandas use the task's text as the index. Without it, lerobot returns a number
# as the task.
_TASKS_FOR_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": n, "field_name": n, "pandas_type": p, "numpy_type": t, "metadata": None}
        for n, p, t in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}
_TASK = Rule("a text", lambda value: isinstance(value, str) and bool(value.strip()))

Columns = dict[str, NDArray]


def write(
    dataset: ReplayBufferBase,
    path: Path,
    target: Path,
    *,
    video: bool = False,
    fps: float | None = None,
    task: str | None = None,
) -> None:
    """Write the dataset into the new folder ``path``.

    Args:
        video: Whether to write colour cameras as lossy MP4 instead of PNG.
        fps: Steps per second. The default is 1, unless the dataset came from LeRobot.
        task: The text of every episode's task. The default is ``unknown``, unless the dataset came
            from LeRobot.
    """
    FLAG.check("video", video)
    optional(POSITIVE).check("fps", fps)
    optional(_TASK).check("task", task)
    episodes = dataset.episodes
    layout = Layout(dataset, video, fps and whole(float(fps)), task)
    if count := sum(final_observation_of(episode) is not None for episode in episodes):
        layout.losses.append(
            f"the final observations of {count} episodes are lost, "
            "and with them the last transition of each that was cut off"
        )
    if layout.losses:
        warn(f"{target} is in LeRobot's format, where {'; '.join(layout.losses)}.")

    clips = [_write_videos(path, layout, camera) for camera in layout.videos]
    index = _write_data(path, layout)
    for of_camera in clips:
        index = [entry | clip for entry, clip in zip(index, of_camera, strict=True)]
    total = index[-1]["dataset_to_index"]
    overall = stats.of_dataset(layout, total)
    tables = _with_stats(pa.Table.from_pylist(index), stats.of_episodes(layout, overall))
    _write_table(next(tables), path / "meta/episodes/chunk-000/file-000.parquet", tables)
    tasks = {"task_index": range(len(layout.tasks)), "task": layout.tasks}
    for_pandas = {"pandas": json.dumps(_TASKS_FOR_PANDAS)}
    _write_table(pa.table(tasks, metadata=for_pandas), path / "meta/tasks.parquet")
    if ids := episode_ids.by_number(episodes):
        (path / OWN_IDS).write_text(json.dumps(ids))
    (path / "meta/stats.json").write_text(json.dumps(overall))
    info = {
        "codebase_version": "v3.0",
        "robot_type": layout.robot_type,
        "total_episodes": len(index),
        "total_frames": total,
        "total_tasks": len(layout.tasks),
        "chunks_size": _FILES_PER_CHUNK,
        "data_files_size_in_mb": _FILE_BYTES >> 20,
        "video_files_size_in_mb": recorder.FILE_BYTES >> 20,
        "fps": layout.fps,
        "splits": {"train": f"0:{len(index)}"},
        "data_path": _DATA_PATH,
        "video_path": _VIDEO_PATH if video else None,
        "features": layout.features,
    }
    (path / INFO).write_text(json.dumps(info, indent=2))


def _place(file_number: int) -> dict[str, int]:
    chunk_index, file_index = divmod(file_number, _FILES_PER_CHUNK)
    return {"chunk_index": chunk_index, "file_index": file_index}


def _write_videos(root: Path, layout: Layout, camera: str) -> list[dict[str, Any]]:
    """Write one camera's videos, and return its columns of the episode table, row by row."""
    paths = (root / _VIDEO_PATH.format(video_key=camera, **_place(n)) for n in itertools.count())
    pictures = (columns[camera] for columns in layout.each([camera]))
    clips = (
        _place(number) | {"from_timestamp": start, "to_timestamp": stop}
        for number, start, stop in recorder.record(pictures, paths, layout.fps)
    )
    return [{f"videos/{camera}/{name}": value for name, value in clip.items()} for clip in clips]


def _write_data(root: Path, layout: Layout) -> list[Any]:
    """Write the data files, and return the rows of the episode table."""
    features = {name: f for name, f in layout.features.items() if name not in layout.videos}
    row_bytes = sum(column[:1].nbytes for column in next(layout.each(features)).values())
    rows_per_file, rows_per_group = (max(1, n // row_bytes) for n in (_FILE_BYTES, _GROUP_BYTES))
    index: list[dict[str, Any]] = []
    files = itertools.groupby(layout.each(features), lambda c: c["index"][0] // rows_per_file)
    for number, (_, members) in enumerate(files):
        place, episodes = _place(number), list(members)
        index += [_entry(columns, layout.tasks, place) for columns in episodes]
        tables = (_as_table(group, features) for group in _regrouped(episodes, rows_per_group))
        _write_table(next(tables), root / _DATA_PATH.format(**place), tables)
    return index


def _entry(columns: Columns, tasks: list[str], place: dict[str, int]) -> dict[str, Any]:
    """Return one episode's row of the episode table."""
    rows, used = columns["index"], np.unique(columns["task_index"]).tolist()
    if unknown := [number for number in used if number not in range(len(tasks))]:
        raise ValueError(f"The extra column task_index has {unknown[0]}, which is an unknown task.")
    return {
        "episode_index": int(columns["episode_index"][0]),
        "tasks": [tasks[int(number)] for number in used],
        "length": len(rows),
        **{f"data/{name}": value for name, value in place.items()},
        "dataset_from_index": int(rows[0]),
        "dataset_to_index": int(rows[-1]) + 1,
        "meta/episodes/chunk_index": 0,
        "meta/episodes/file_index": 0,
    }


def _with_stats(episodes: pa.Table, batches: Iterator[Columns]) -> Iterator[pa.Table]:
    """Yield the episode table in parts, each with the next batch of statistics beside it."""
    for batch in batches:
        count = len(batch["stats/index/count"])
        part, episodes = episodes[:count], episodes[count:]
        columns = {name: _as_lists(pa.array(x.ravel()), x.shape[1:]) for name, x in batch.items()}
        yield pa.table(dict(zip(part.column_names, part.columns, strict=True)) | columns)


def _regrouped(episodes: list[Columns], size: int) -> Iterator[Columns]:
    """Yield the rows in groups of about ``size``.

    Long episodes are split, and short episodes are joined.
    """
    pieces = (
        {name: column[start : start + size] for name, column in columns.items()}
        for columns in episodes
        for start in range(0, len(columns["index"]), size)
    )
    for _, members in itertools.groupby(pieces, lambda piece: piece["index"][0] // size):
        yield trees.concatenate(members)


def _as_table(columns: Columns, features: Mapping[str, Any]) -> pa.Table:
    return pa.table({name: _as_arrow(columns[name], feature) for name, feature in features.items()})


def _as_arrow(rows: NDArray, feature: Mapping[str, Any]) -> pa.Array:
    if feature["dtype"] == "image":
        return pa.array([{"bytes": encode_image(row), "path": None} for row in rows], _IMAGE)
    shape = feature["shape"]
    array = pa.array(rows.astype(feature["dtype"], casting="safe", copy=False).reshape(-1))
    if len(shape) == 1:
        return array if shape == [1] else pa.FixedSizeListArray.from_arrays(array, shape[0])
    return _as_lists(array, shape)


def _as_lists(array: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Return flat values as rows of nested lists."""
    for size in reversed(shape):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array


def _write_table(table: pa.Table, path: Path, more: Iterator[pa.Table] | None = None) -> None:
    """Write ``table``, and then each table of ``more``, as the row groups of a Parquet file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(path, table.schema) as file:
        for group in itertools.chain([table], more or ()):
            file.write_table(group)
