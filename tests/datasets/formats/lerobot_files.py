"""Small LeRobot datasets, made without d3rl. Each value gives away its row in the whole dataset."""

import io
import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

LENGTHS, STARTS, FPS = (5, 7, 4), (0, 5, 12, 16), 10
CAMERA, PHOTO = "observation.images.top", "observation.photo"
TASKS = ["lift", "drop"]
PATHS = {
    "v2": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}


def grey(rows):
    return 20 + 12 * np.asarray(rows)


def make(root, version="v3.0", more=None):
    """In v3, episodes 0 and 1 share a data file, and 1 and 2 a video. ``more`` has 16 rows each."""
    root, rows = Path(root), np.arange(STARTS[-1])
    episode = np.repeat(range(3), LENGTHS)
    step = rows - np.take(STARTS, episode)
    columns = {
        "observation.state": np.stack([rows, -rows], 1).astype(np.float32),
        "action": np.stack([rows, 2 * rows], 1).astype(np.float32),
        "next.reward": rows.astype(np.float32),
        "next.done": np.isin(rows + 1, STARTS),
        "time": 1.7e9 + rows / 1000,
        "timestamp": (step / FPS).astype(np.float32),
        "frame_index": step,
        "episode_index": episode,
        "index": rows,
        "task_index": episode % 2,
    } | (more or {})
    columns = {name: column for name, column in columns.items() if column is not None}
    features = {
        name: {"dtype": column.dtype.name, "shape": list(column.shape[1:]) or [1], "names": None}
        for name, column in columns.items()
    }
    features[CAMERA] = {"dtype": "video", "shape": [16, 32, 3]}
    features[PHOTO] = {"dtype": "image", "shape": [4, 6, 3]}
    table = pa.table(
        {n: c if c.ndim == 1 else list(c) for n, c in columns.items()}
        | {PHOTO: [{"bytes": _png(level), "path": "nowhere.png"} for level in grey(rows)]}
    )
    data_path, video_path = PATHS[version[:2]]
    listed = [{"episode_index": i, "length": length} for i, length in enumerate(LENGTHS)]
    (root / "meta").mkdir(parents=True)
    if version == "v3.0":
        for i, (start, stop) in enumerate([(0, 12), (12, 16)]):
            write_table(table[start:stop], root / data_path.format(chunk_index=0, file_index=i))
        for i, part in enumerate([rows[:5], rows[5:]]):
            file = video_path.format(video_key=CAMERA, chunk_index=i, file_index=0)
            write_video(root / file, grey(part))
        for entry, data, video, start in zip(listed, (0, 0, 1), (0, 1, 1), (0, 0, 7), strict=True):
            entry |= {"data/chunk_index": 0, "data/file_index": data}
            place = {"chunk_index": video, "file_index": 0, "from_timestamp": start * 0.1}
            place["to_timestamp"] = (start + entry["length"]) * 0.1
            entry |= {f"videos/{CAMERA}/{key}": value for key, value in place.items()}
        write_table(pa.Table.from_pylist(listed), root / "meta/episodes/chunk-000/file-000.parquet")
        tasks = pa.table({"task_index": [0, 1], "__index_level_0__": TASKS})
        write_table(tasks, root / "meta/tasks.parquet")
    else:
        for i in range(3):
            fields = {"episode_chunk": i // 2, "episode_index": i, "video_key": CAMERA}
            write_table(table[STARTS[i] : STARTS[i + 1]], root / data_path.format(**fields))
            write_video(root / video_path.format(**fields), grey(rows[episode == i]))
        tasks = [{"task_index": i, "task": task} for i, task in enumerate(TASKS)]
        for name, lines in (("episodes", listed), ("tasks", tasks)):
            (root / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "features": features}
    info |= {"total_episodes": 3, "data_path": data_path, "video_path": video_path}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def write_table(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=3)


def write_video(path, levels, depth=False):
    """H.264 with reordered frames, or lossless 12-bit HEVC."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        if depth:
            options = {"x265-params": "lossless=1:log-level=none", "preset": "ultrafast"}
            stream = file.add_stream("libx265", FPS, options, pix_fmt="gray12le")
        else:
            options = {"g": "4", "bf": "2", "crf": "1", "x264-params": "b-adapt=0:scenecut=0"}
            stream = file.add_stream("libx264", FPS, options, pix_fmt="yuv420p")
        stream.height, stream.width = 16, 32
        for level in levels:
            if depth:
                frame = av.VideoFrame(32, 16, "gray12le")
                frame.planes[0].update(np.full(frame.planes[0].buffer_size // 2, level, "<u2"))
            else:
                frame = av.VideoFrame.from_ndarray(np.full((16, 32, 3), level, np.uint8), "rgb24")
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def edit_info(root, change):
    info = json.loads((root / "meta/info.json").read_text())
    change(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def name_data_files(root, numbers):
    """Set each episode's ``data/file_index``, and leave the data files as they are."""
    table = pq.read_table(path := root / "meta/episodes/chunk-000/file-000.parquet")
    table = table.drop_columns("data/file_index").append_column("data/file_index", [numbers])
    write_table(table, path)


def files(root, suffix):
    """The videos, or the data files, in the order of their episodes."""
    return sorted(path for path in root.rglob(f"*{suffix}") if "meta" not in path.parts[-4:])


def assert_episodes(dataset, numbers=(0, 1, 2)):
    assert len(dataset.episodes) == len(numbers)
    for episode, number in zip(dataset.episodes, numbers, strict=True):
        rows = np.arange(STARTS[number], STARTS[number + 1])
        np.testing.assert_array_equal(episode.actions[:, 1], 2 * rows)
        for name, seen in episode.observations.items():
            expected = rows if name == "observation.state" else grey(rows)
            found = seen.reshape(len(seen), -1)[:, 0].astype(float)
            np.testing.assert_allclose(found, expected, atol=3 * (name == CAMERA))


def _png(level):
    file = io.BytesIO()
    Image.new("RGB", (6, 4), (level, 0, 255)).save(file, "PNG")
    return file.getvalue()
