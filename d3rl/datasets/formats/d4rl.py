"""D4RL's HDF5 layout: flat arrays at the root, with the episodes end to end.

Flat arrays with images are read here too, under any usual names, since a table would flatten them.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from d3rl.core.rules import COUNT, check, one_of, optional
from d3rl.dataset.dump_file import hdf5_member
from d3rl.dataset.end_flags import kind_of
from d3rl.dataset.store import ColumnStore
from d3rl.datasets.formats import array_files, flat, flat_ends, guards
from d3rl.datasets.formats.endings import EndOptions, FlagOption
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.formats.usual_names import USUAL, main_arrays
from d3rl.types import NDArray

_COLUMNS = ("observations", "actions", "rewards")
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
    """Return whether ``path`` has D4RL's arrays and an end flag, or has images and actions."""
    members = guards.hdf5_members(path)
    if members >= set(_COLUMNS) and any(map(kind_of, members)):
        return True
    names = main_arrays(shapes := array_files.step_shapes(path))
    has_both = names.keys() >= {"observations", "actions"}
    return has_both and array_files.is_image(shapes[names["observations"]])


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
        with array_files.members(path) as members:
            others = array_files.steps(members)
            columns = {role: others.pop(name) for role, name in main_arrays(others).items()}
            flags = columns | others | _ends_of_ids(others)
            terminals, timeouts = flat_ends.find(flags, options, time_limit, request)
            wanted = request
            if terminal_runs == "first":
                wanted = _without_runs(terminals, timeouts, "next_observations" in columns, request)
            columns.setdefault("rewards", np.zeros(len(terminals), np.float32))
            columns["extras"] = {
                _extra_name(key, members): array
                for key, array in others.items()
                if key not in _FLAGS
            }
            yield from flat.blocks(columns, terminals, terminals | timeouts, wanted)

    with array_files.members(path) as members:
        names = main_arrays(members)
        if missing := [role for role in _COLUMNS[:2] if members.get(names.get(role, "")) is None]:
            raise ValueError(f"it has no {missing[0]} that are rows of numbers.")
        actions = flat.actions_of_all([members[names["actions"]]], request)
    metadata = {"d4rl": facts} if (facts := _facts(path)) else {}
    return Log(blocks(), **actions, has_rewards="rewards" in names, metadata=metadata)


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


def _ends_of_ids(arrays: Mapping[str, Any]) -> dict[str, NDArray]:
    """Return the flag ``is_last``, raised where the episode's id changes, if there are ids."""
    for name in arrays.keys() & USUAL["episode"]:
        if arrays[name].ndim == 1 and "is_last" not in arrays:
            return {"is_last": np.append(np.diff(guards.read_whole(arrays[name], name)) != 0, True)}
    return {}


def _extra_name(key: str, taken: Collection[str]) -> str:
    """Return an array's name among the extras: without ``infos/``, unless that name is taken."""
    name = key.removeprefix("infos/")
    return key if name in taken else name


def _facts(path: Path) -> dict[str, Any]:
    """Return the scalars and strings under ``metadata``. Its other arrays are policy weights."""
    if "metadata" not in guards.hdf5_members(path):
        return {}
    names: list[str] = []
    facts = {}
    with h5py.File(path, "r") as file:
        if isinstance(group := file.get("metadata"), h5py.Group):
            group.visit(names.append)  # this skips links
        for name in names:
            if getattr(array := hdf5_member(group, name), "shape", None) != ():
                continue
            if h5py.check_string_dtype(array.dtype):
                facts[name] = array.asstr("utf-8", "replace")[()]
            elif array.dtype.kind in "biuf":
                facts[name] = array[()].item()
    return facts
