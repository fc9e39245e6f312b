"""D4RL's HDF5 layout: flat arrays at the root, with the episodes end to end."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from d3rl._notices import warn
from d3rl._rules import one_of
from d3rl.dataset import validation
from d3rl.dataset.dump_file import hdf5_member
from d3rl.dataset.store import ColumnStore
from d3rl.formats import flat, guards
from d3rl.formats.interface import Log, Request
from d3rl.types import NDArray

_COLUMNS = ("observations", "actions", "rewards")
_OPTIONAL_COLUMN = "next_observations"
_FLAGS = ("terminals", "timeouts")
_VALUES_AT_ONCE = 1 << 21

_TASKS = "hopper|halfcheetah|walker2d|ant|antmaze|maze2d|pen|door|hammer|relocate|kitchen"
_NAME = re.compile(rf"({_TASKS})-([a-z-]+)-v(\d+)")
_MAZES = {"umaze": "u-maze", "medium": "big-maze", "large": "hardest-maze"}
_KITCHENS = {
    "complete": "mini_kitchen_microwave_kettle_light_slider",
    "partial": "kitchen_microwave_kettle_light_slider",
    "mixed": "kitchen_microwave_kettle_bottomburner_light",
}


class Name(NamedTuple):
    """The parts of a name such as ``hopper-medium-replay-v2``."""

    task: str
    quality: str
    version: int


def recognises(path: Path) -> bool:
    return {*_COLUMNS, "terminals"} <= guards.hdf5_members(path)


def read(path: Path, request: Request, *, terminal_runs: str = "auto") -> Log:
    """Of a run of terminals, ``"first"`` keeps one row, and ``"cut"`` makes each an episode.
    ``"auto"`` is ``"first"`` for a file like antmaze's, and else ``"cut"``."""
    one_of("auto", "first", "cut").check("terminal_runs", terminal_runs)

    def blocks() -> Iterator[ColumnStore]:
        with h5py.File(path, "r") as file:
            columns = {
                name: hdf5_member(file, name)
                for name in (*_COLUMNS, _OPTIONAL_COLUMN)
                if name in file
            }
            flags = {name: hdf5_member(file, name) for name in _FLAGS if name in file}
            validation.check_lengths(columns | flags)
            terminals = _flags(file, "terminals")
            timeouts = _flags(file, "timeouts") if "timeouts" in file else _resets(file)
            wanted = request
            if terminal_runs != "cut":
                wanted = _without_runs(file, terminals, timeouts, request, terminal_runs == "auto")
            columns["extras"] = _extras(file, len(terminals))
            yield from flat.blocks(columns, terminals, timeouts, wanted)

    with h5py.File(path, "r") as file:
        facts = _facts(file)
        actions = flat.actions_of_all([hdf5_member(file, "actions")], request)
    return Log(blocks(), **actions, metadata={"d4rl": facts} if facts else {})


def parse_name(name: str) -> Name | None:
    match = _NAME.fullmatch(name)
    return Name(match[1], match[2], int(match[3])) if match else None


def home() -> Path:
    return Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()


def locate(name: str, request: Request) -> Path | None:
    if (parts := parse_name(name)) is None:
        return None
    folder = home()
    paths = [folder / f"{stem}.hdf5" for stem in (*_stems(parts), name)]
    if found := next(filter(Path.is_file, paths), None):
        return guards.check_file(found)
    raise FileNotFoundError(f"D4RL's folder {folder} has no {paths[0].name}.")


def _stems(name: Name) -> list[str]:
    """What D4RL calls the file, which differs from task to task."""
    task, quality, version = name
    maze, _, goals = quality.partition("-")
    if task == "antmaze" and maze in _MAZES and goals in ("", "play", "diverse") and version != 1:
        kind = f"multistart_{bool(goals)}_multigoal_{goals == 'diverse'}"
        return [f"Ant_maze_{_MAZES[maze]}_noisy_{kind}_sparse{'_fixed' * (version == 2)}"]
    if task == "maze2d":
        return [f"maze2d-{maze}-{goals or 'sparse'}-v{version}"]
    if task == "kitchen" and quality in _KITCHENS:
        return [f"{_KITCHENS[quality]}-v{version}"]
    stem = f"{task}_{quality.replace('-', '_')}"
    return [f"{stem}-v{version}", stem] if version == 0 else [f"{stem}-v{version}"]


def _whole(file: h5py.File, name: str) -> NDArray:
    array = hdf5_member(file, name)
    guards.check_memory(array.shape, array.dtype.itemsize, name)
    return np.asarray(array)


def _flags(file: h5py.File, name: str) -> NDArray:
    return validation.as_flags(_whole(file, name), name)


def _resets(file: h5py.File) -> NDArray:
    """The rows after which the log jumps, for a file that has no timeouts."""
    if (jumps := _jumps(file)) is not None:
        return jumps
    warn(
        "The file has no timeouts, so episodes that hit a time limit are joined to the next. "
        "If there was a limit, add a timeouts array to the file."
    )
    return np.zeros(len(file["observations"]), bool)


def _jumps(file: h5py.File) -> NDArray | None:
    """Where a next observation is not that of the next row, if the file tells."""
    observations, following = file["observations"], file.get(_OPTIONAL_COLUMN)
    if following is None or following.shape != observations.shape:
        return None
    guards.check_step_shape(observations.shape[1:], "observations")
    jumps = np.ones(len(observations), bool)
    size = max(1, _VALUES_AT_ONCE * len(jumps) // max(1, observations.size))
    for start in range(0, len(jumps) - 1, size):
        stop = min(start + size, len(jumps) - 1)
        said, found = following[start:stop], observations[start + 1 : stop + 1]
        differs = (said != found) & ~(np.isnan(said) & np.isnan(found))
        jumps[start:stop] = differs.reshape(stop - start, -1).any(axis=1)
    return jumps


def _without_runs(
    file: h5py.File, terminals: NDArray, timeouts: NDArray, request: Request, only_antmaze: bool
) -> Request:
    """Antmaze marks every row at the goal as terminal, but resets only at a timeout. All but the
    first row of such a run lie after the end of the task, and are not asked for."""
    going_on = terminals & ~timeouts
    if not (going_on[:-1] & terminals[1:]).any():
        return request
    if (jumps := _jumps(file)) is not None:
        going_on &= ~jumps
    after_terminal = np.append(False, going_on[:-1])
    repeats = after_terminal & terminals
    if only_antmaze and not _is_like_antmaze(_whole(file, "rewards"), terminals, repeats):
        return request
    # A lone row between a run and the reset has no transition, unless its outcome is stored.
    dropped = repeats | (after_terminal & timeouts & (_OPTIONAL_COLUMN not in file))
    ends = terminals | timeouts
    ends[-1] = True
    kept = np.flatnonzero(~dropped[ends])
    if dropped.any():
        warn(
            f"Terminals come in runs, as in antmaze. An episode ends at the first of each run, and "
            f"{dropped.sum()} rows that start at the goal are left out. "
            'To keep each as an episode of one step, load with terminal_runs="cut".'
        )
    return replace(request, episodes=kept[list(request.chosen(len(kept)))].tolist())


def _is_like_antmaze(rewards: NDArray, terminals: NDArray, repeats: NDArray) -> bool:
    """Most terminals repeat one, and the reward says no more than the flag."""
    at_goal, elsewhere = np.unique(rewards[terminals]), np.unique(rewards[~terminals])
    is_flag = len(at_goal) == len(elsewhere) == 1 and at_goal[0] != elsewhere[0]
    return bool(is_flag and 2 * repeats.sum() >= terminals.sum())


def _arrays(group: h5py.Group) -> dict[str, h5py.Dataset]:
    names: list[str] = []
    group.visit(names.append)
    return {
        name: hdf5_member(group, name) for name in names if isinstance(group[name], h5py.Dataset)
    }


def _extras(file: h5py.File, n_rows: int) -> dict[str, h5py.Dataset]:
    extras, left_out = {}, []
    for key, array in _arrays(file).items():
        if key in (*_COLUMNS, _OPTIONAL_COLUMN, *_FLAGS) or key.startswith("metadata/"):
            continue
        name = key.removeprefix("infos/")
        if array.dtype.kind in "biuf" and array.size and array.shape[:1] == (n_rows,):
            extras[key if name in file else name] = array
        else:
            left_out.append(key)
    if left_out:
        warn(f"The arrays {left_out} are left out: they are not numbers with one row per step.")
    return extras


def _facts(file: h5py.File) -> dict[str, Any]:
    """The single numbers and texts under ``metadata``. The rest is the weights of a policy."""
    group, facts = file.get("metadata"), {}
    for name, array in (_arrays(group) if isinstance(group, h5py.Group) else {}).items():
        if array.shape == () and h5py.check_string_dtype(array.dtype):
            facts[name] = array.asstr("utf-8", "replace")[()]
        elif array.shape == () and array.dtype.kind in "biuf":
            facts[name] = array[()].item()
    return facts
