"""Minari datasets, written by the format's description and without d3rl's writer."""

import io
import json
from pathlib import Path

import h5py
import numpy as np
import optree
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

STORAGES = ["hdf5", "arrow", "parquet"]


def box(*shape, dtype="float32", low=-9, high=9):
    bounds = {"low": np.full(shape, low).tolist(), "high": np.full(shape, high).tolist()}
    return {"type": "Box", "dtype": dtype, "shape": list(shape), **bounds}


def picture(*shape):
    return box(*shape, dtype="uint8", low=0, high=255)


def discrete(n, start=0):
    return {"type": "Discrete", "dtype": "int64", "start": start, "n": n}


def dict_of(**parts):
    return {"type": "Dict", "subspaces": parts}


def tuple_of(*parts):
    return {"type": "Tuple", "subspaces": list(parts)}


TEXT = {"type": "Text", "max_length": 3, "min_length": 1, "charset": "abc"}
MULTI = {"type": "MultiDiscrete", "dtype": "int64", "nvec": [2, 3], "start": [1, 0]}
BINARY = {"type": "MultiBinary", "n": 2}


def values(space, n, rng):
    kind, steps = space["type"], np.arange(n)
    if kind == "Dict":
        return {key: values(part, n, rng) for key, part in space["subspaces"].items()}
    if kind == "Tuple":
        return tuple(values(part, n, rng) for part in space["subspaces"])
    if kind == "Box":
        return rng.uniform(space["low"], space["high"], (n, *space["shape"])).astype(space["dtype"])
    return {
        "Text": lambda: np.array(["ab"] * n, object),
        "Discrete": lambda: steps % space["n"] + space["start"],
        "MultiDiscrete": lambda: np.stack([steps % 2 + 1, steps % 3], axis=1),
        "MultiBinary": lambda: np.stack([steps % 2, steps // 2 % 2], axis=1).astype(np.int8),
    }[kind]()


def episodes_of(observations, actions, lengths=(6, 1, 4)):
    """The even ones terminate."""
    rng = np.random.default_rng(0)
    return [
        {
            "observations": values(observations, n + 1, rng),
            "actions": values(actions, n, rng),
            "rewards": rng.normal(size=n),
            "terminations": (np.arange(n) == n - 1) & (i % 2 == 0),
            "truncations": (np.arange(n) == n - 1) & (i % 2 == 1),
            "infos": {"hand": {"xy": rng.normal(size=(n + 1, 2, 2))}, "won": np.arange(n + 1) == n},
        }
        for i, n in enumerate(lengths)
    ]


def as_jpeg(frames):
    files = np.empty(len(frames), object)
    for i, frame in enumerate(frames):
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG")
        files[i] = file.getvalue()
    return files


def write(path="set-v0", storage="hdf5", observations=None, actions=None, episodes=None, **facts):
    observations, actions = observations or box(3), actions or box(2)
    episodes = episodes or episodes_of(observations, actions)
    (data := Path(path, "data")).mkdir(parents=True, exist_ok=True)
    if storage == "hdf5":
        with h5py.File(data / "main_data.hdf5", "w") as file:
            for i, episode in enumerate(episodes):
                _put(file, f"episode_{i}", episode)
    else:
        for i, episode in enumerate(episodes):
            _write_table(data / str(i) / f"part-0.{storage}", episode)
    metadata = {
        "data_format": storage,
        "total_episodes": len(episodes),
        "total_steps": sum(len(episode["rewards"]) for episode in episodes),
        "observation_space": json.dumps(observations),
        "action_space": json.dumps(actions),
    }
    (data / "metadata.json").write_text(json.dumps(metadata | facts))
    return episodes


def _put(group, name, tree):
    if isinstance(tree, tuple):
        tree = {f"_index_{i}": part for i, part in enumerate(tree)}
    if isinstance(tree, dict):
        inner = group.create_group(name)
        for key, part in tree.items():
            _put(inner, key, part)
    elif tree.dtype == object and isinstance(tree[0], bytes):
        frames = group.create_dataset(name, (len(tree),), h5py.vlen_dtype(np.uint8))
        for i, frame in enumerate(tree):
            frames[i] = np.frombuffer(frame, np.uint8)
    else:
        group[name] = tree


def _write_table(path, episode):
    def padded(array):
        return np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])

    whole = ("observations", "infos")
    columns = {k: v if k in whole else optree.tree_map(padded, v) for k, v in episode.items()}
    table = pa.table({name: _column(tree) for name, tree in columns.items()})
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(table, path, row_group_size=4)
        return
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table, max_chunksize=4)


def _column(tree):
    if isinstance(tree, tuple):
        tree = {str(i): part for i, part in enumerate(tree)}
    if isinstance(tree, dict):
        columns = [_column(part) for part in tree.values()]
        shapes = [",".join(map(str, getattr(part, "shape", ())[1:])) for part in tree.values()]
        fields = [
            pa.field(key, column.type, metadata={"shape": shape})
            for key, column, shape in zip(tree, columns, shapes, strict=True)
        ]
        return pa.StructArray.from_arrays(columns, fields=fields)
    if tree.ndim == 1:
        return pa.array(tree)
    return pa.FixedSizeListArray.from_arrays(tree.ravel(), int(np.prod(tree.shape[1:])))
