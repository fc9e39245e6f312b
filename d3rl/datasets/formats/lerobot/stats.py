"""The statistics that the writer stores: of the whole dataset, and of each episode.

lerobot's policies normalise with the first kind. Its tools that split a dataset or delete episodes
rebuild those from the second. A camera's statistics are per channel, on a scale from 0 to 1.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from d3rl.datasets.formats.lerobot.layout import Layout
from d3rl.preprocessing import statistics
from d3rl.types import NDArray

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOMENTS = ("min", "max", "mean", "std")
_PICTURES, _PICTURES_PER_EPISODE, _PIXELS_PER_SIDE = 200, 16, 32
_SAMPLE_VALUES, _LEAST_SAMPLE_ROWS = 1 << 22, 100
_BATCH_VALUES, _BATCH_EPISODES = 1 << 20, 1000


def of_dataset(layout: Layout, total: int) -> dict[str, Any]:
    """Return the content of stats.json, without the features that are not finite.

    ``total`` is the number of frames. Large features get their quantiles from a sample of these.
    """
    numeric = [name for name in layout.features if name not in layout.cameras]
    stride = math.ceil(total / _PICTURES)

    def pictures(camera: str) -> Iterator[NDArray]:
        for columns in layout.each([camera, "index"]):
            yield from columns[camera][-columns["index"][0] % stride :: stride]

    def described(moments: Iterable[NDArray], sample: NDArray, count: int) -> dict[str, Any]:
        values = (*moments, *np.quantile(sample, [*_QUANTILES.values()], axis=0))
        named = zip((*_MOMENTS, *_QUANTILES), values, strict=True)
        return {key: x.reshape(sample.shape[1:]).tolist() for key, x in named} | {"count": [count]}

    with np.errstate(invalid="ignore", over="ignore"):  # extras need not be finite
        extremes = statistics.extremes(layout.each(numeric))
        found = (*extremes, *statistics.moments(layout.each(numeric)))
    finite = [name for name in numeric if all(np.isfinite(tree[name]).all() for tree in found)]
    result = {
        name: described([tree[name] for tree in found], sample, total)
        for name, sample in _sample(layout, finite, total).items()
    }
    for name in layout.cameras:
        once, again = ((x.reshape(len(x), -1).T / 255 for x in pictures(name)) for _ in range(2))
        found = (*statistics.extremes(once), *statistics.moments(again))
        sample = np.concatenate([_some_pixels(picture[None]) for picture in pictures(name)])
        result[name] = described(found, sample, math.ceil(total / stride))
    return result


def of_episodes(layout: Layout, names: Collection[str]) -> Iterator[dict[str, NDArray]]:
    """Yield the columns ``stats/FEATURE/STATISTIC`` (E, ...), for E episodes at a time."""
    batch: list[dict[str, NDArray]] = []
    n_values = 0
    for columns in layout.each(names):
        if n_values > _BATCH_VALUES or len(batch) == _BATCH_EPISODES:
            yield _described(batch)
            batch, n_values = [], 0
        batch.append({name: _as_rows(layout, name, rows) for name, rows in columns.items()})
        n_values += sum(rows.size for rows in batch[-1].values())
    yield _described(batch)


def _described(episodes: list[dict[str, NDArray]]) -> dict[str, NDArray]:
    """Return the episodes' statistics. Those of one length are computed together, for speed."""
    lengths = np.array([len(episode["index"]) for episode in episodes])
    groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    order = np.concatenate(groups).argsort()
    columns: dict[str, NDArray] = {}
    for name in episodes[0]:
        parts = []
        for group in groups:
            rows = np.stack([episodes[i][name] for i in group], axis=1)
            quantiles = np.quantile(rows, [*_QUANTILES.values()], axis=0)
            parts.append([*(getattr(rows, moment)(axis=0) for moment in _MOMENTS), *quantiles])
        named = zip((*_MOMENTS, *_QUANTILES), np.concatenate(parts, axis=1), strict=True)
        columns |= {f"stats/{name}/{key}": values[order] for key, values in named}
        columns[f"stats/{name}/count"] = lengths[:, None]
    return columns


def _sample(layout: Layout, names: list[str], total: int) -> dict[str, NDArray]:
    """Return the features' rows, or a random part of them if they are many."""
    width = sum(math.prod(layout.features[name]["shape"]) for name in names)
    share, rng = max(_SAMPLE_VALUES / width, _LEAST_SAMPLE_ROWS) / total, np.random.default_rng(0)
    parts: dict[str, list[NDArray]] = {name: [] for name in names}
    for columns in layout.each(names):
        if (taken := rng.random(len(columns["index"])) < share).any():
            for name in names:
                parts[name].append(columns[name][taken])
    return {name: _as_rows(layout, name, np.concatenate(rows)) for name, rows in parts.items()}


def _as_rows(layout: Layout, name: str, values: NDArray) -> NDArray:
    """Return a feature's values as float64 rows, each in the shape of the feature's statistics."""
    if name in layout.cameras:
        return _some_pixels(values[:: math.ceil(len(values) / _PICTURES_PER_EPISODE)])
    return values.reshape(len(values), *layout.features[name]["shape"]).astype(float)


def _some_pixels(pictures: NDArray) -> NDArray:
    """Return a grid of the pixels of pictures (N, C, H, W), as rows (M, C, 1, 1) from 0 to 1."""
    down, across = (math.ceil(side / _PIXELS_PER_SIDE) for side in pictures.shape[2:])
    grid = np.moveaxis(pictures[:, :, ::down, ::across], 1, 3)
    return grid.reshape(-1, pictures.shape[1], 1, 1) / 255
