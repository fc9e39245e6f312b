"""``LeRobotDataset``, which serves a LeRobot dataset frame by frame to a ``DataLoader``."""

import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from d3rl.core.rules import FINITE, one_of
from d3rl.datasets.formats.flaws import Flaws
from d3rl.datasets.formats.guards import FileError
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.lerobot import locate, recognises
from d3rl.datasets.formats.lerobot.frames import Frames, report_left_out
from d3rl.datasets.formats.lerobot.meta import INFO, Feature, Meta
from d3rl.types import NDArray, PathLike

_TOLERANCE_SECONDS = 1e-4
_CACHE_BYTES = 512 << 20


class LeRobotDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """The frames of a LeRobot dataset (v2.0, v2.1 or v3.0). Each is a dict of features by name.

    A camera is a float32 tensor (3, H, W) with values from 0 to 1. A feature of shape [1] is a
    scalar tensor, and ``task`` is the text of the task. The lerobot package returns the same
    values, except that float64 stays float64 here.

    Args:
        repo_id: An id of the form ``owner/name``. It is looked up in lerobot's local folders, and
            then on the Hugging Face hub.
        root: The dataset's own folder. If the folder holds no dataset, it is downloaded there.
        revision: A branch, tag or commit; by default the tag of the newest format version.
        episodes: The ``episode_index`` of each episode to use; by default all.
        delta_timestamps: Maps a feature's name to n time offsets in seconds. That feature then has
            the shape (n, ...). Where an offset falls outside the episode, the first or last frame
            is used, and ``NAME_is_pad`` (n,) is true. A video with only one offset gets no extra
            axis.
        video_backend: Only ``"pyav"`` is supported.
        skip_flawed: Whether to leave out episodes that lack rows or video frames, as in ``load``.
            If this is false, the files are not searched for flaws in advance.

    Attributes:
        features: Each feature's ``dtype``, ``shape`` and ``names``, as info.json declares them.
        fps: Frames per second.
        num_episodes: The number of chosen episodes.
        num_frames: The number of frames in those episodes, which is also ``len(dataset)``.
        left_out_episodes: The ``episode`` and the ``cause`` for each flawed episode.
    """

    def __init__(
        self,
        repo_id: str | None = None,
        root: PathLike | None = None,
        *,
        revision: str | None = None,
        episodes: Sequence[int] | None = None,
        delta_timestamps: Mapping[str, Sequence[float]] | None = None,
        video_backend: str | None = "pyav",
        skip_flawed: bool | None = None,
    ) -> None:
        one_of("pyav").check("video_backend", video_backend or "pyav")
        request = Request(episodes, skip_flawed=skip_flawed)
        meta = Meta(_find(repo_id, root, revision, request))
        self.repo_id, self.root = repo_id, meta.root
        self.features: dict[str, dict[str, Any]] = meta.info["features"]
        self.fps = meta.fps

        self._frames, flaws = Frames(meta, _CACHE_BYTES), Flaws(meta.root, request.skip_flawed)
        chosen = sorted(meta.chosen(request.episodes))
        obstacles = self._frames.obstacles(self._frames.first_readable(chosen, flaws))
        self._usable = {name: f for name, f in meta.features.items() if name not in obstacles}
        self.episodes = self._frames.with_files(chosen, [*self._usable.values()], flaws)
        if flaws.skip is not False:
            self.episodes = self._frames.complete(self.episodes, [*self._usable.values()], flaws)
        report_left_out(meta, obstacles)
        flaws.report()
        self.left_out_episodes = flaws.listed()

        self._starts = np.cumsum([0, *(meta.lengths[number] for number in self.episodes)])
        self.num_episodes, self.num_frames = len(self.episodes), int(self._starts[-1])
        deltas = delta_timestamps or {}
        self._offsets = {name: self._as_offsets(name, deltas[name]) for name in deltas}

    def __len__(self) -> int:
        return self.num_frames

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"There is no frame {index}, only 0 to {len(self) - 1}.")
        index %= len(self)
        position = int(self._starts.searchsorted(index, "right")) - 1
        return self._item(self.episodes[position], index - int(self._starts[position]))

    def frame(self, episode_index: int, frame_index: int) -> dict[str, Any]:
        """Return one frame, as indexing does. ``frame_index`` counts from 0 within the episode."""
        episode, step = operator.index(episode_index), operator.index(frame_index)
        if episode not in self.episodes:
            first, last = self.episodes[0], self.episodes[-1]
            is_range = last - first + 1 == self.num_episodes
            valid = f"{first} to {last}" if is_range else f"{self.episodes!s:.200}"
            raise IndexError(f"There is no episode {episode}, only {valid}.")
        length = self._frames.meta.lengths[episode]
        if not 0 <= step < length:
            raise IndexError(f"Episode {episode} has no frame {step}, only 0 to {length - 1}.")
        return self._item(episode, step)

    def __repr__(self) -> str:
        lines = [
            f"LeRobotDataset {self.repo_id or self.root} ({self._frames.meta.version})",
            f"  {self.num_episodes} episodes, {self.num_frames} frames, {self.fps:g} fps",
        ]
        width = max(map(len, self._usable), default=0)
        lines += [f"  {n:{width}}  {f.dtype} {list(f.shape)}" for n, f in self._usable.items()]
        return "\n".join(lines)

    def _item(self, episode: int, step: int) -> dict[str, Any]:
        meta = self._frames.meta
        plain = [f for name, f in self._usable.items() if name not in self._offsets]
        values = self._frames.read(episode, plain, np.array([step]))
        item = {f.name: _as_returned(values[f.name], f)[0] for f in plain}
        for name, offsets in self._offsets.items():
            feature, wanted = self._usable[name], step + offsets
            clamped = wanted.clip(0, meta.lengths[episode] - 1)
            steps, order = np.unique(clamped, return_inverse=True)
            value = _as_returned(self._frames.read(episode, [feature], steps)[name][order], feature)
            item[name] = value[0] if feature.dtype == "video" and len(offsets) == 1 else value
            item[f"{name}_is_pad"] = torch.from_numpy(wanted != clamped)
        if "task_index" in self._usable:
            item["task"] = self._task(episode, step, values)
        return item

    def _task(self, episode: int, step: int, values: dict[str, NDArray]) -> str:
        if "task_index" not in values:
            values = self._frames.read(episode, [self._usable["task_index"]], np.array([step]))
        number, tasks = values["task_index"].item(0), self._frames.meta.tasks
        if number not in range(len(tasks)):
            path = self._frames.data_file(episode).path
            raise FileError(f"{path} has the task_index {number!r:.20}, which meta/tasks lacks.")
        return tasks[int(number)]

    def _as_offsets(self, name: str, seconds: Any) -> NDArray:
        """Check one feature's ``delta_timestamps``, and return them as whole numbers of frames."""
        if name not in self._usable:
            raise ValueError(
                f"delta_timestamps names {name!r}, but the features are {list(self._usable)}."
            )
        given = np.asarray(seconds)
        if given.ndim != 1 or not given.size or not all(map(FINITE.holds, given.tolist())):
            raise ValueError(f"delta_timestamps[{name!r}] must list seconds, not be {seconds!r}.")
        offsets = np.round(given.astype(float) * self.fps)
        if (wrong := np.abs(offsets / self.fps - given) > _TOLERANCE_SECONDS).any():
            raise ValueError(
                f"delta_timestamps[{name!r}] has {given[wrong][0]}, "
                f"which is not a multiple of 1/{self.fps:g} s."
            )
        return np.asarray(offsets.clip(-len(self), len(self)), np.int64)


def _find(
    repo_id: str | None, root: PathLike | None, revision: str | None, request: Request
) -> Path:
    """Return the dataset's local folder, after downloading any files that are missing."""
    if repo_id is None and root is None:
        raise ValueError("LeRobotDataset needs a repo_id or a root.")
    folder = Path(str(repo_id) if root is None else root).expanduser()
    if repo_id is not None and (root is not None or not recognises(folder)):
        folder = locate(str(repo_id), request, root=root, revision=revision) or folder
    if not recognises(folder):
        raise FileNotFoundError(f"{folder} is not a LeRobot dataset: it has no {INFO}.")
    return folder


def _as_returned(values: NDArray, feature: Feature) -> Any:
    """Convert N rows to the types that lerobot returns: a tensor, or a list of N strings."""
    if values.dtype == object:
        return values.tolist()
    if feature.is_camera and values.dtype == np.uint8:
        return torch.from_numpy(values) / 255
    if feature.is_float or values.dtype.kind == "f":
        return torch.from_numpy(values if values.dtype == np.float64 else values.astype(np.float32))
    return torch.from_numpy(values if values.dtype == bool else values.astype(np.int64))
