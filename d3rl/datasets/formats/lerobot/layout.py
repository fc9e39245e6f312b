"""Mapping a d3rl dataset to LeRobot's features for the writer, and listing what is lost."""

import math
from collections.abc import Collection, Container, Iterable, Iterator
from typing import Any

import numpy as np
import optree

from d3rl.core import trees
from d3rl.dataset import EpisodeBase, ReplayBufferBase
from d3rl.dataset.action_space import takes_indices
from d3rl.dataset.components import extras_of
from d3rl.dataset.splits import SPLIT_DEPTH
from d3rl.datasets.formats.lerobot import reader, recorder
from d3rl.types import NDArray

_MOST_AXES = 5
_RESERVED = {*reader.IMPLIED, reader.REWARD, "action", "task", "task_index", "timestamp"}
_DEFAULT_FPS = 1  # so that a timestamp counts steps
_DEFAULT_TASK = "unknown"
_TOLERANCE_SECONDS = 2e-5  # well within the 1e-4 with which lerobot finds a frame


class Layout:
    """The LeRobot features that a dataset is written as.

    Attributes:
        features: The ``features`` entry of info.json.
        cameras: The names of the features that are images or video.
        videos: The names of the cameras that are written as video.
        tasks: The text of each task, by ``task_index``.
        losses: A phrase for each thing that is lost or renamed, for the writer's warning.
    """

    def __init__(
        self, dataset: ReplayBufferBase, video: bool, fps: float | None, task: str | None
    ) -> None:
        self._info = info = dataset.dataset_info
        self._episodes = episodes = dataset.episodes
        first = episodes[0]
        source = info.metadata.get("lerobot", {})
        self.fps = fps or source.get("fps", _DEFAULT_FPS)
        self.robot_type = source.get("robot_type")
        lost = [key for key in info.metadata if key not in ("lerobot", SPLIT_DEPTH)]
        self.losses = [f"the metadata {key!r} is lost" for key in lost]

        extras = {name: array for name, array in extras_of(first).items() if array.size}
        self.losses += [f"the empty {n!r} is lost" for n in extras_of(first) if n not in extras]
        # Extras with these names have LeRobot's meaning only if they came from a LeRobot dataset.
        inherited = {name for name in ("task_index", "timestamp") if source and name in extras}
        if task:
            inherited.discard("task_index")
        if "timestamp" in inherited and (video or fps) and not all(map(self._is_on_time, episodes)):
            inherited.discard("timestamp")
        self.tasks = source["tasks"] if "task_index" in inherited else [task or _DEFAULT_TASK]
        self._observation_names = self._name_observations(first.observations)
        self._extra_names = self._name_extras(extras, _RESERVED - inherited)

        names = source.get("names", {}) | {"action": source.get("action_names")}
        self.features = {
            name: self._declare(name, array, names.get(name))
            for name, array in self._columns(first, 0, 0).items()
        }
        space = None if info.ambiguous_actions else info.action_space.name.lower()
        size = None if info.ambiguous_actions else int(info.action_size)
        self.features["action"][reader.OWN_KEY] = {"action_space": space, "action_size": size}
        self.cameras = [name for name, f in self.features.items() if f["dtype"] == "image"]
        self.videos = self._declare_videos() if video else []

    def each(self, names: Collection[str]) -> Iterator[dict[str, NDArray]]:
        """Yield the rows of the features ``names`` for each episode in turn."""
        first_row = 0
        for number, episode in enumerate(self._episodes):
            columns = self._columns(episode, number, first_row)
            yield {name: columns[name] for name in names}
            first_row += episode.size()

    def _columns(self, episode: EpisodeBase, number: int, first_row: int) -> dict[str, NDArray]:
        """Return each feature's rows for one episode. Images are still (T, C, H, W).

        ``number`` is the episode's index, and ``first_row`` is the dataset's index of its first
        frame.
        """
        steps, extras = np.arange(episode.size()), extras_of(episode)
        is_last = steps == steps[-1]
        actions = episode.actions.astype(np.int64) if takes_indices(self._info) else episode.actions
        return {
            **dict(zip(self._observation_names, trees.leaves(episode.observations), strict=True)),
            "action": actions,
            **({reader.REWARD: episode.rewards} if self._info.has_rewards else {}),
            reader.DONE: is_last,
            reader.TRUNCATED: is_last & (not episode.terminated),
            "timestamp": self._timestamps(episode),
            "frame_index": steps,
            "episode_index": np.full_like(steps, number),
            "index": first_row + steps,
            "task_index": np.zeros_like(steps),
            **{name: extras[key] for key, name in self._extra_names.items()},
        }

    def _timestamps(self, episode: EpisodeBase) -> NDArray:
        return np.asarray(np.arange(episode.size()) / self.fps, np.float32)

    def _is_on_time(self, episode: EpisodeBase) -> bool:
        """Return whether the episode's own timestamps agree with ``fps``."""
        errors = extras_of(episode)["timestamp"].ravel() - self._timestamps(episode)
        return bool((np.abs(errors) <= _TOLERANCE_SECONDS).all())

    def _name_observations(self, observations: Any) -> list[str]:
        paths, arrays, _ = optree.tree_flatten_with_path(observations)
        names: list[str] = []
        for path, array in zip(paths, arrays, strict=True):
            name = ".".join(map(str, path)) if path else "image" if _is_image(array) else "state"
            name = name if reader.OBSERVATION.fullmatch(name) else f"observation.{name}"
            names.append(_unused(name, names))
        if paths != [(name,) for name in names]:
            self.losses.append(f"the observations become a dict of {', '.join(names)}")
        return names

    def _name_extras(self, keys: Iterable[str], reserved: Container[str]) -> dict[str, str]:
        names: dict[str, str] = {}
        for key in keys:
            clashes = key in reserved or reader.OBSERVATION.fullmatch(key)
            names[key] = _unused(f"extra.{key}" if clashes else key, list(names.values()))
            if names[key] != key:
                self.losses.append(f"the extra column {key!r} becomes {names[key]}")
        return names

    def _declare(self, name: str, array: NDArray, names: list[str] | None) -> dict[str, Any]:
        """Return a feature's entry in info.json. ``names`` are the names of its elements."""
        if name in self._observation_names and _is_image(array):
            channels, height, width = array.shape[1:]
            axes = ["height", "width", "channels"]
            return {"dtype": "image", "shape": [height, width, channels], "names": axes}
        shape = list(array.shape[1:]) or [1]
        if len(shape) > _MOST_AXES:
            self.losses.append(f"{name} is flattened, as it has more than {_MOST_AXES} axes")
            shape = [math.prod(shape)]
        fits = names is not None and len(names) == math.prod(shape)
        return {"dtype": array.dtype.name, "shape": shape, "names": names if fits else None}

    def _declare_videos(self) -> list[str]:
        """Declare each colour camera as a video, and return the names of those cameras."""
        images = {name: self.features[name]["shape"] for name in self.cameras}
        videos = [name for name, shape in images.items() if shape[2] == 3]
        if not videos:
            raise ValueError(
                "video=True needs an observation of uint8 images of the shape (3, H, W), but there "
                "is none. Put the channels first, or leave video out."
            )
        for name, (height, width, _) in images.items():
            if name in videos:
                info = recorder.describe(height, width, self.fps)
                self.features[name] |= {"dtype": "video", "info": info}
            else:
                self.losses.append(f"{name} stays PNG, as a video would read back with 3 channels")
        return videos


def _is_image(array: NDArray) -> bool:
    return array.dtype == np.uint8 and array.ndim == 4 and array.shape[1] in (1, 3)


def _unused(name: str, taken: list[str]) -> str:
    """Return ``name`` without slashes, and with underscores appended until it is not taken."""
    name = name.replace("/", ".")  # lerobot joins names with slashes
    return _unused(f"{name}_", taken) if name in taken else name
