"""Reading the ``meta`` folder, which lists a dataset's features, episodes, tasks and files."""

import itertools
import math
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from d3rl.core import limits
from d3rl.core.rules import COUNT, INDEX, NON_NEGATIVE, POSITIVE, Rule, one_of, up_to, whole
from d3rl.datasets.formats import guards

INFO = "meta/info.json"
VERSIONS = ("v3.0", "v2.1", "v2.0")  # in order of preference
UNNAMED_INDEX = "__index_level_0__"  # the column in which pandas stores an unnamed index

_NUMERIC = re.compile(r"bool|float(16|32|64)?|double|u?int(8|16|32|64)")
_TEXT = Rule("text", lambda value: isinstance(value, str))
_OBJECT = Rule("a JSON object", lambda value: isinstance(value, dict))
_NUMBER = up_to(limits.MAX_LEROBOT_NUMBER, INDEX)
_TASK = up_to(limits.MAX_LEROBOT_TASKS, INDEX)


@dataclass(frozen=True)
class Feature:
    """A feature that info.json declares. ``declared`` is its whole entry in that file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    declared: Mapping[str, Any]

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("image", "video")

    @property
    def is_numeric(self) -> bool:
        return bool(_NUMERIC.fullmatch(self.dtype))

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("float", "double"))

    @property
    def names(self) -> list[str] | None:
        """A flat list with the name of each element, or ``None`` if not all are named."""
        names = _texts(self.declared.get("names"))
        return names if self.is_numeric and len(names) == math.prod(self.shape) else None

    def setting(self, key: str, default: Any = None) -> Any:
        """Return a camera's setting, under any key that a version of LeRobot has used for it."""
        for info in (self.declared.get("info"), self.declared.get("video_info")):
            for spelling in (f"video.{key}", key):
                if isinstance(info, dict) and info.get(spelling) is not None:
                    return info[spelling]
        return default


@dataclass(frozen=True, order=True)
class Clip:
    """The part of a video file that belongs to one episode, in seconds."""

    file: str
    start: float = 0.0
    stop: float = math.inf


class Meta:
    """The validated metadata of the dataset at ``root``.

    An episode is identified by its ``episode_index``, and a file by its path relative to ``root``.

    Attributes:
        info: The content of info.json.
        videos: The names of the features that are stored as video.
        tasks: The text of each task, by ``task_index``.
        lengths: The number of frames of each episode.
        unlisted: The episodes that info.json counts, but that meta/episodes does not list.
    """

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        info = guards.read_json(root / INFO)
        with guards.blaming(root / INFO):
            _OBJECT.check("its content", info)
            self.info: dict[str, Any] = info
            self.version: str = _get(info, "codebase_version", one_of(*VERSIONS))
            self.fps: float = _get(info, "fps", POSITIVE)
            declared = _get(info, "features", _OBJECT)
            self.features = {name: _feature(name, declared) for name in declared}
            self.videos = [name for name, f in self.features.items() if f.dtype == "video"]
            self.is_v2 = self.version.startswith("v2")
            self._check_templates()
        self.tasks = self._read_tasks()
        self._episodes = self._read_episodes()
        self.lengths: dict[int, int] = {n: row["length"] for n, row in self._episodes.items()}
        total = info.get("total_episodes")
        lacking = max(0, total - len(self.lengths)) if COUNT.holds(total) else 0
        if lacking > limits.MAX_MISSING_EPISODES:
            raise guards.FileError(
                f"{root / INFO} declares {total} episodes, but meta/episodes lists only "
                f"{len(self.lengths)}. If nothing was lost, correct total_episodes."
            )
        numbers = (number for number in itertools.count() if number not in self.lengths)
        self.unlisted = set(itertools.islice(numbers, lacking))

    def chosen(self, episodes: Sequence[int] | None) -> Sequence[int]:
        """Return ``episodes`` after checking that they should exist, or by default all episodes."""
        known = self.lengths.keys() | self.unlisted
        for number in episodes or ():
            if number not in known:
                first, last = min(known), max(known)
                why = "" if first <= number <= last else f", only {first} to {last}"
                raise ValueError(f"There is no episode {number}{why}.")
        return episodes or sorted(known)

    def with_frames(self, episodes: Sequence[int] | None) -> list[int]:
        """Return those of the ``chosen`` episodes that are listed with at least one frame."""
        return [number for number in self.chosen(episodes) if self.lengths.get(number)]

    def path(self, file: str) -> Path:
        """Return the absolute path of a file, which must be inside the dataset's folder."""
        return guards.inside(self.root, file)

    def data_file(self, episode: int) -> str:
        """Return the Parquet file that should hold the episode's rows. See ``rows.Holders``."""
        return self._file("data_path", episode, "data")

    def clip(self, episode: int, camera: str) -> Clip:
        """Return the part of the camera's videos that shows the episode."""
        prefix, row = f"videos/{camera}", self._episodes[episode]
        file = self._file("video_path", episode, prefix, video_key=camera)
        if self.is_v2:
            return Clip(file)
        with guards.blaming(self.root / "meta/episodes"):
            ends = (_get(row, f"{prefix}/{end}_timestamp", NON_NEGATIVE) for end in ("from", "to"))
            return Clip(file, *ends)

    def video_files(self, episodes: Iterable[int], camera: str) -> Iterator[str]:
        """Yield the camera's video file for each episode for which the metadata names one."""
        for number in episodes if self.info.get("video_path") is not None else ():
            if self.is_v2 or self._episodes[number].get(f"videos/{camera}/file_index") is not None:
                yield self.clip(number, camera).file

    def has_files(self, camera: str) -> bool:
        """Return whether a video file of this camera exists for any episode."""
        files = self.video_files(self.with_frames(None), camera)
        return any(self.path(file).exists() for file in files)

    def overlaps(self, episodes: Iterable[int], camera: str) -> Iterator[tuple[int, int]]:
        """Yield the pairs of episodes that claim the same frames of a video."""
        clips = sorted((self.clip(number, camera), number) for number in episodes)
        for (early, first), (late, second) in itertools.pairwise(clips):
            if early.file == late.file and early.stop - late.start > 0.5 / self.fps:
                yield first, second

    def _file(self, template: str, episode: int, prefix: str, **fields: Any) -> str:
        if self.is_v2:
            fields |= {"episode_index": episode, "episode_chunk": episode // self._chunk_size}
        else:
            with guards.blaming(self.root / "meta/episodes"):
                for name in ("chunk_index", "file_index"):
                    fields[name] = _get(self._episodes[episode], f"{prefix}/{name}", _NUMBER)
        return self.path(self.info[template].format(**fields)).relative_to(self.path("")).as_posix()

    def _check_templates(self) -> None:
        """Refuse path templates that have unexpected fields or lead outside the folder.

        Otherwise a file could make ``str.format`` read attributes, or pad a field to any width.
        """
        numbers = ["chunk_index", "file_index"]
        if self.is_v2:
            numbers = ["episode_chunk", "episode_index"]
            self._chunk_size = _get({"chunks_size": 1000} | self.info, "chunks_size", COUNT)
        has_videos = self.videos and self.info.get("video_path") is not None
        for key in ("data_path", "video_path") if has_videos else ("data_path",):
            template = _get(self.info, key, _TEXT)
            for _, name, spec, conversion in string.Formatter().parse(template):
                is_number = name in numbers and re.fullmatch(r"0?\d{0,2}d?", spec or "")
                is_key = (key, name, spec) == ("video_path", "video_key", "")
                if name is not None and (conversion or not (is_number or is_key)):
                    raise ValueError(
                        f"{key} is {template!r:.200}, but may only have the fields "
                        f"{', '.join(numbers)} and, for videos, video_key."
                    )
            try:
                self.path(template)
            except guards.FileError:
                raise ValueError(f"{key} is {template!r:.200}, outside the folder.") from None

    def _read_tasks(self) -> list[str]:
        path = self.root / ("meta/tasks.jsonl" if self.is_v2 else "meta/tasks.parquet")
        tasks = {}
        with guards.blaming(path):
            for row in _rows(path):
                named = {"task": row.get(UNNAMED_INDEX)} | row
                tasks[_get(row, "task_index", _TASK)] = _get(named, "task", _TEXT)
        return [tasks.get(i, "") for i in range(max(tasks, default=-1) + 1)]

    def _read_episodes(self) -> dict[int, dict[str, Any]]:
        source = self.root / ("meta/episodes.jsonl" if self.is_v2 else "meta/episodes")
        episodes = {}
        for path in [source] if self.is_v2 else sorted(source.glob("*/*.parquet")):
            with guards.blaming(path):
                for row in _rows(path):
                    number = _get(row, "episode_index", _NUMBER)
                    if number in episodes:
                        raise ValueError(f"episode {number} is listed twice.")
                    episodes[number] = row | {"length": _get(row, "length", _NUMBER)}
        if not any(row["length"] for row in episodes.values()):
            raise guards.FileError(f"{source} is missing, or lists no episode with a frame.")
        return dict(sorted(episodes.items()))


def _get(entry: Mapping[str, Any], key: str, rule: Rule) -> Any:
    """Return ``entry[key]``, or raise a ``ValueError`` if it breaks the rule."""
    if not rule.holds(value := whole(entry.get(key))):
        raise ValueError(f"{key} must be {rule.description}, but it is {value!r:.60}.")
    return value


def _feature(name: str, features: Mapping[str, Any]) -> Feature:
    declared = _get(features, name, _OBJECT)
    _TEXT.check(f"the dtype of {name}", dtype := declared.get("dtype"))
    feature = Feature(name, dtype, (), declared)
    if not feature.is_numeric and not feature.is_camera:
        return feature
    shape = guards.check_step_shape(declared.get("shape"), name)
    return Feature(name, dtype, shape or (1,), declared)


def _texts(names: Any) -> list[str]:
    """Flatten a feature's ``names``, which may be nested lists and dicts, into one list."""
    if isinstance(names, dict):
        is_numbered = all(isinstance(position, int) for position in names.values())
        names = sorted(names, key=names.__getitem__) if is_numbered else list(names.values())
    if isinstance(names, list):
        return [text for part in names for text in _texts(part)]
    return [names] if isinstance(names, str) else []


def _rows(path: Path) -> list[dict[str, Any]]:
    """Return the rows of a JSON Lines or Parquet file, without Parquet's ``stats/`` columns."""
    if guards.check_file(path).suffix == ".parquet":
        with pq.ParquetFile(path) as file:
            wanted = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            return list(file.read(wanted, use_threads=False).to_pylist())
    if path.stat().st_size > limits.MAX_JSON_BYTES:
        raise ValueError(f"it is larger than the limit of {limits.MAX_JSON_BYTES >> 20} MB.")
    rows = [guards.parse_json(line) for line in path.read_bytes().splitlines() if line.strip()]
    if not all(map(_OBJECT.holds, rows)):
        raise ValueError("each line must be a JSON object.")
    return rows
