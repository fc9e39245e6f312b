"""D4RL's HDF5 layout: flat arrays at the root, with the episodes end to end."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from d3rl.core.notices import warn
from d3rl.core.rules import COUNT, check, one_of, optional
from d3rl.dataset import validation
from d3rl.dataset.dump_file import hdf5_member
from d3rl.dataset.end_flags import kind_of
from d3rl.dataset.store import ColumnStore
from d3rl.datasets.formats import flat, flat_ends, guards
from d3rl.datasets.formats.endings import EndOptions, FlagOption
from d3rl.datasets.formats.interface import Log, Request
from d3rl.types import NDArray

_COLUMNS = ("observations", "actions", "rewards")
_OPTIONAL_COLUMN = "next_observations"
_FLAGS = ("terminals", "timeouts")

_TASKS = "hopper|halfcheetah|walker2d|ant|antmaze|maze2d|pen|door|hammer|relocate|kitchen"
_NAME = re.compile(rf"({_TASKS})-([a-z-]+)-v(\d+)")
_MAZES = {"umaze": "u-maze", "medium": "big-maze", "large": "hardest-maze"}
_KITCHENS = {
    "complete": "mini_kitchen_microwave_kettle_light_slider",
    "partial": "kitchen_microwave_kettle_light_slider",
    "mixed": "kitchen_microwave_kettle_bottomburner_light",
}
_HAND_FILES_V0 = {
    "human": "v0_demos_clipped",
    "expert": "v0_expert_clipped",
    "cloned": "demos-v0-bc-combined",
}


class Name(NamedTuple):
    """The parts of a name such as ``hopper-medium-replay-v2``."""

    task: str
    quality: str
    version: int


def recognises(path: Path) -> bool:
    """Return whether ``path`` is an HDF5 file with D4RL's arrays and an end flag."""
    members = guards.hdf5_members(path)
    return members >= set(_COLUMNS) and any(map(kind_of, members))


def read(
    path: Path,
    request: Request,
    *,
    terminal: FlagOption = None,
    timeout: FlagOption = None,
    ending: str | None = None,
    time_limit: int | None = None,
    terminal_runs: str = "cut",
) -> Log:
    """Read the file's episodes.

    Args:
        terminal: The name of the array that marks terminals. By default, the arrays with a usual
            name are used. ``False`` says that there is no such array.
        timeout: The name of the array that marks timeouts, with the same default.
        ending: How an episode ends if its flag, such as ``is_last``, does not say how.
        time_limit: After how many steps an episode is cut off, if the file does not show it.
        terminal_runs: What to do with consecutive terminal rows. ``"cut"`` keeps each row as an
            episode, as D4RL's own reader does. ``"first"`` keeps only the first row.
    """
    check(one_of("cut", "first"), terminal_runs=terminal_runs)
    check(optional(COUNT), time_limit=time_limit)
    options = EndOptions(terminal, timeout, ending)

    def blocks() -> Iterator[ColumnStore]:
        with h5py.File(path, "r") as file:
            names = [name for name in (*_COLUMNS, _OPTIONAL_COLUMN, *_FLAGS) if name in file]
            arrays = {name: hdf5_member(file, name) for name in names}
            validation.check_lengths(arrays)
            others = _others(file, len(arrays["actions"]))
            terminals, timeouts = flat_ends.find(arrays | others, options, time_limit, request)
            wanted = request
            if terminal_runs == "first":
                wanted = _without_runs(terminals, timeouts, _OPTIONAL_COLUMN in file, request)
            columns = {name: arrays[name] for name in names if name not in _FLAGS}
            columns["extras"] = {_extra_name(key, file): array for key, array in others.items()}
            yield from flat.blocks(columns, terminals, terminals | timeouts, wanted)

    with h5py.File(path, "r") as file:
        facts = _facts(file)
        actions = flat.actions_of_all([hdf5_member(file, "actions")], request)
    return Log(blocks(), **actions, metadata={"d4rl": facts} if facts else {})


def parse_name(name: str) -> Name | None:
    """Return the parts of a D4RL name, or ``None`` if it is not the name of a known task."""
    match = _NAME.fullmatch(name)
    return Name(match[1], match[2], int(match[3])) if match else None


def home() -> Path:
    """Return the folder in which D4RL keeps its files."""
    return Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()


def locate(name: str, request: Request) -> Path | None:
    """Return the local file of a D4RL name, or ``None`` for other names. Nothing is downloaded."""
    if (parts := parse_name(name)) is None:
        return None
    folder = home()
    paths = [folder / f"{stem}.hdf5" for stem in (*_stems(parts), name)]
    if found := next(filter(Path.is_file, paths), None):
        return guards.check_file(found)
    raise FileNotFoundError(f"D4RL's folder {folder} has no {paths[0].name}.")


def _stems(name: Name) -> list[str]:
    """Return the file names, without suffix, that D4RL may use. Each task has its own scheme."""
    task, quality, version = name
    maze, _, goals = quality.partition("-")
    if task == "antmaze" and maze in _MAZES and goals in ("", "play", "diverse") and version != 1:
        kind = f"multistart_{bool(goals)}_multigoal_{goals == 'diverse'}"
        return [f"Ant_maze_{_MAZES[maze]}_noisy_{kind}_sparse{'_fixed' * (version == 2)}"]
    if task == "maze2d":
        stem = f"maze2d-{quality}" if quality.endswith("dense") else f"maze2d-{quality}-sparse"
        return [f"{stem}-v{version}" if version else stem]
    if task == "kitchen" and quality in _KITCHENS:
        return [f"{_KITCHENS[quality]}-v{version}"]
    if task in ("pen", "door", "hammer", "relocate") and quality in _HAND_FILES_V0:
        return [f"{task}-{quality}-v{version}" if version else f"{task}-{_HAND_FILES_V0[quality]}"]
    stem = f"{task}_{quality.replace('-', '_')}"
    if version:
        return [f"{stem}-v{version}"]
    return [
        f"{task.removesuffix('2d')}_mixed" if quality == "medium-replay" else stem,
        f"{stem}-v0",
    ]


def _without_runs(
    terminals: NDArray, timeouts: NDArray, has_finals: bool, request: Request
) -> Request:
    """Return a request that leaves out each row that follows a terminal without a reset.

    Antmaze marks every row at the goal as terminal, but resets the ant only at a timeout.
    """
    after_terminal = np.append(False, (terminals & ~timeouts)[:-1])
    # A single row between the terminals and the reset is a transition only if its next observation
    # is stored.
    dropped = after_terminal & (terminals | (timeouts & (not has_finals)))
    kept = np.flatnonzero(~dropped[np.append((terminals | timeouts)[:-1], True)])
    return replace(request, episodes=kept[list(request.chosen(len(kept)))].tolist())


def _arrays(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Return every array under ``group`` by its path. Soft and external links are skipped."""
    names: list[str] = []
    group.visit(names.append)
    return {
        name: hdf5_member(group, name) for name in names if isinstance(group[name], h5py.Dataset)
    }


def _extra_name(key: str, file: h5py.File) -> str:
    """Return an array's name among the extras: without ``infos/``, unless that name is taken."""
    name = key.removeprefix("infos/")
    return key if name in file else name


def _others(file: h5py.File, n_rows: int) -> dict[str, h5py.Dataset]:
    """Return the arrays, apart from D4RL's standard ones, that have a row for each step."""
    extras, left_out = {}, []
    for key, array in _arrays(file).items():
        if key in (*_COLUMNS, _OPTIONAL_COLUMN, *_FLAGS) or key.startswith("metadata/"):
            continue
        if array.dtype.kind in "biuf" and array.size and array.shape[:1] == (n_rows,):
            extras[key] = array
        else:
            left_out.append(key)
    if left_out:
        warn(f"The arrays {left_out} are left out: they are not numbers with one row per step.")
    return extras


def _facts(file: h5py.File) -> dict[str, Any]:
    """Return the scalars and strings under ``metadata``. Its other arrays are policy weights."""
    group, facts = file.get("metadata"), {}
    for name, array in (_arrays(group) if isinstance(group, h5py.Group) else {}).items():
        if array.shape == () and h5py.check_string_dtype(array.dtype):
            facts[name] = array.asstr("utf-8", "replace")[()]
        elif array.shape == () and array.dtype.kind in "biuf":
            facts[name] = array[()].item()
    return facts
