"""Random access to the frames of a LeRobot dataset, for the reader and ``LeRobotDataset``."""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from d3rl.core.notices import warn
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.flaws import Flaws, NoStepsError, warn_of_stale
from d3rl.datasets.formats.lerobot import pictures
from d3rl.datasets.formats.lerobot.meta import INFO, Feature, Meta
from d3rl.datasets.formats.lerobot.rows import DataFile, Holders
from d3rl.types import NDArray

_TIMESTAMP = Feature("timestamp", "float64", (1,), {})
_TOLERANCE_IN_FRAMES = 0.25


class Frames:
    """Reads chosen features at chosen steps of an episode.

    Each file is opened when it is first needed. Decoded Parquet row groups are cached, up to about
    ``cache_bytes``.
    """

    def __init__(self, meta: Meta, cache_bytes: int = 0) -> None:
        self.meta, self._cache_bytes = meta, cache_bytes
        self._holders = Holders(meta)
        self._places: dict[int, str] = {}
        self._files: dict[str, DataFile] = {}
        self._videos: dict[str, pictures.Video] = {}
        self._groups: OrderedDict[Any, tuple[dict[str, NDArray], int]] = OrderedDict()
        self._held_bytes = 0
        self._matched_by_time = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Frames, (self.meta, self._cache_bytes)  # a pickled copy starts with empty caches

    def obstacles(self, episode: int, allow_text: bool = True) -> dict[str, str]:
        """Return why each unreadable feature cannot be read, by the feature's name.

        Only the data file of ``episode`` is consulted.
        """
        reasons = {}
        for name, feature in self.meta.features.items():
            if feature.dtype == "video":
                if not self.meta.has_files(name):
                    reasons[name] = "a camera without any video files"
                elif feature.setting("is_depth_map") and feature.setting("use_log") is None:
                    reasons[name] = "depth on an unknown scale"
            elif feature.dtype == "string" and not allow_text:
                reasons[name] = "text"
            elif not (feature.is_numeric or feature.dtype in ("image", "string")):
                reasons[name] = f"of the type {feature.dtype!r:.40}"
            elif name not in self.data_file(episode).columns:
                reasons[name] = "not in the data files"
        return reasons

    def first_readable(self, episodes: Sequence[int], flaws: Flaws) -> int:
        """Return the first episode whose rows are there."""
        return next(flaws.sift(episodes, self._rows))[0]

    def with_files(
        self, episodes: Sequence[int], features: Sequence[Feature], flaws: Flaws
    ) -> list[int]:
        """Return the episodes whose files exist, so that loading does not fail hours later."""
        meta, cameras = self.meta, _videos_among(features)
        check_file = cache(lambda file: guards.check_file(meta.path(file)))

        def check(episode: int) -> None:
            self._check_listed(episode)
            if not meta.path(named := meta.data_file(episode)).is_file():
                check_file(self._holders.find(episode) or named)
            for camera in cameras:
                check_file(meta.clip(episode, camera.name).file)

        present = flaws.passing(episodes, check)
        for camera in cameras:
            for pair in meta.overlaps(present, camera.name):
                file = meta.clip(pair[0], camera.name).file
                cause = f"meta gives the episodes {pair[0]} and {pair[1]} the same part of {file}."
                for episode in pair:
                    flaws.add(episode, ValueError(cause))
        declared, listed = meta.info.get("total_frames"), sum(meta.lengths.values())
        if declared not in (None, listed) and not meta.unlisted:
            warn_of_stale(f"total_frames in {meta.root / INFO}", declared, listed)
        return [episode for episode in present if episode not in flaws.causes]

    def complete(
        self, episodes: Sequence[int], features: Sequence[Feature], flaws: Flaws
    ) -> list[int]:
        """Return the episodes that have all their rows and video frames, without decoding any."""
        meta, cameras = self.meta, _videos_among(features)
        rows_per_video: Counter[str] = Counter()
        for episode in episodes:
            for camera in cameras:
                rows_per_video[meta.clip(episode, camera.name).file] += meta.lengths[episode]
        count_frames = cache(lambda file: pictures.count_frames(meta.path(file)))

        def check(episode: int) -> None:
            data, rows = self._rows(episode)
            for camera in cameras:
                file = meta.clip(episode, camera.name).file
                if count_frames(file) != rows_per_video[file]:  # only then go through the video
                    self._frames_of(episode, camera, data, rows)

        return flaws.passing(episodes, check)

    def data_file(self, episode: int) -> DataFile:
        """Return the Parquet file that holds the episode's rows."""
        if episode not in self._places:
            self._places[episode] = self._holders.find(episode) or self.meta.data_file(episode)
        if (file := self._places[episode]) not in self._files:
            if not self._cache_bytes:
                self._files.clear()
            self._files[file] = DataFile(self.meta.path(file))
        return self._files[file]

    def read(
        self,
        episode: int,
        features: Sequence[Feature],
        steps: NDArray | slice = slice(None),
        image_size: tuple[int, int] | None = None,
    ) -> dict[str, NDArray]:
        """Return each feature at the N ascending ``steps``. Cameras are (N, C, H, W)."""
        file, rows = self._rows(episode)
        values = self._cells(file, rows[steps], [f for f in features if f.dtype != "video"])
        for camera in (feature for feature in features if feature.is_camera):
            if camera.dtype == "image":
                path, count = file.path, len(values[camera.name])
                decoded: Any = (pictures.decode_image(cell, camera) for cell in values[camera.name])
            else:
                video, frames = self._frames_of(episode, camera, file, rows)
                path, count, decoded = video.path, len(frames[steps]), video.decode(frames[steps])
            with guards.blaming(path):
                values[camera.name] = pictures.stack(decoded, count, image_size)
        return values

    def _check_listed(self, episode: int) -> None:
        if episode in self.meta.unlisted:
            raise ValueError("total_episodes counts it, but meta/episodes does not list it.")
        if not self.meta.lengths[episode]:
            raise NoStepsError

    def _rows(self, episode: int) -> tuple[DataFile, NDArray]:
        """Return the episode's data file, and the numbers of its rows there."""
        self._check_listed(episode)
        file = self.data_file(episode)
        return file, file.rows_of(episode, self.meta.lengths[episode])

    def _cells(self, file: DataFile, rows: NDArray, features: list[Feature]) -> dict[str, NDArray]:
        """Return the features at the file's ``rows``, which may lie in several row groups."""
        if not features:
            return {}
        groups = file.group_starts.searchsorted(rows, "right") - 1
        parts = []
        for group in np.unique(groups).tolist():
            inner = rows[groups == group] - file.group_starts[group]
            parts.append({k: v[inner] for k, v in self._group(file, group, features).items()})
        if len(parts) == 1:
            return parts[0]
        order = groups.argsort(kind="stable").argsort()
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def _group(self, file: DataFile, group: int, features: list[Feature]) -> dict[str, NDArray]:
        """Return the features of one row group, through a least-recently-used cache."""
        key = (file.path, group, *(feature.name for feature in features))
        if key not in self._groups:
            while self._held_bytes > self._cache_bytes:
                self._held_bytes -= self._groups.popitem(last=False)[1][1]
            columns = file.read(features, group)
            size = sum(column.nbytes for column in columns.values())
            size += sum(sum(map(len, columns[f.name])) for f in features if f.is_camera)
            self._groups[key], self._held_bytes = (columns, size), self._held_bytes + size
        self._groups.move_to_end(key)
        return self._groups[key][0]

    def _frames_of(
        self, episode: int, camera: Feature, file: DataFile, rows: NDArray
    ) -> tuple[pictures.Video, NDArray]:
        """Return the camera's video, and the number of each row's frame in that video."""
        clip = self.meta.clip(episode, camera.name)
        if clip.file not in self._videos:
            self._videos[clip.file] = pictures.Video(self.meta.path(clip.file), camera)
        video = self._videos[clip.file]
        span = video.frames_in(clip)
        if len(span) == len(rows):  # ignore the timestamps, which some writers start late
            return video, np.arange(span.start, span.stop)

        counts = (
            f"{video.path} has {len(span)} frames for the {len(rows)} rows of episode {episode}"
        )
        if len(span) < len(rows) or _TIMESTAMP.name not in file.columns:
            raise guards.FileError(f"{counts}.")
        wanted = self._cells(file, rows, [_TIMESTAMP])[_TIMESTAMP.name].astype(float) + clip.start
        times = video.times[span.start : span.stop]
        nearest = ((times[1:] + times[:-1]) / 2).searchsorted(wanted)
        is_close = np.abs(times[nearest] - wanted) <= _TOLERANCE_IN_FRAMES / self.meta.fps
        if not is_close.all() or (np.diff(nearest) < 1).any():
            raise guards.FileError(f"{counts}, and the timestamps do not say which frames to use.")
        if not self._matched_by_time:
            self._matched_by_time = True
            warn(f"{counts}. Where the counts differ, frames are chosen by their timestamps.")
        return video, span.start + nearest


def _videos_among(features: Sequence[Feature]) -> list[Feature]:
    return [feature for feature in features if feature.dtype == "video"]


def report_left_out(meta: Meta, reasons: dict[str, str]) -> None:
    """Warn of the features that are left out. ``reasons`` gives the reason for each name."""
    if reasons:
        listed = ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
        warn(f"{meta.root}: left out {listed}.")
