"""Opening an npz or HDF5 file as arrays that have all episodes end to end.

The arrays are read only when they are sliced, and no array of Python objects is ever read.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from d3rl.core.notices import warn
from d3rl.dataset import validation
from d3rl.dataset.dump_file import hdf5_member
from d3rl.dataset.end_flags import kind_of
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.npy import NpyStream
from d3rl.datasets.formats.usual_names import main_arrays

PICKLE = (
    "a pickle, which d3rl never opens, because that can run any code. If you trust it, load it "
    "yourself and pass its arrays to d3rl.datasets.from_table."
)
IMITATION = frozenset({"obs", "acts", "terminal", "indices"})
_STABLE_BASELINES = frozenset({"obs", "actions", "episode_starts", "episode_returns"})


@contextmanager
def members(file: Any) -> Iterator[dict[str, Any]]:
    """Yield the arrays of a path or an open file by name, with ``None`` if one is not numbers."""
    import h5py

    with ExitStack() as stack:
        if is_zipfile(file):
            archive = stack.enter_context(ZipFile(file))
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            yield {n[:-4]: _npy(stack.enter_context(archive.open(n)), n[:-4]) for n in names}
            return
        root, names = stack.enter_context(h5py.File(file, "r")), []
        root.visit(names.append)  # this skips links, which only the arrays with a role may be
        names += [*main_arrays([*root]).values(), *filter(kind_of, root)]
        found = {n: hdf5_member(root, n) for n in names if not n.startswith("metadata/")}
        yield {
            name: array if array.dtype.kind in "biuf" and array.shape and array.size else None
            for name, array in found.items()
            if isinstance(array, h5py.Dataset)
        }


def step_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of one row of each array in a file, or nothing if it has no such arrays."""
    if not (guards.is_hdf5(path) or guards.first_bytes(path, 2) == b"PK"):
        return {}
    try:
        with members(path) as arrays:
            return {name: () if a is None else a.shape[1:] for name, a in arrays.items()}
    except Exception:  # the format that claims the file reports what is wrong with it
        return {}


def is_image(step_shape: tuple[int, ...]) -> bool:
    """Return whether rows of this shape would lose their form as vectors."""
    return sum(size > 1 for size in step_shape) > 1


def steps(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a file's ``members`` that have a row for each step, and warn of the rest."""
    if unreadable := [name for name in main_arrays(arrays).values() if arrays[name] is None]:
        raise ValueError(f"{unreadable[0]} must be rows of numbers. Python objects are {PICKLE}")
    if arrays.keys() >= IMITATION:
        return _imitation(arrays)
    if arrays.keys() >= _STABLE_BASELINES:
        arrays = _stable_baselines(arrays)
    numbers = {name: array for name, array in arrays.items() if array is not None}
    flags = (name for name in numbers if "/" not in name and kind_of(name))
    main = {name: numbers[name] for name in (*main_arrays(numbers).values(), *flags)}
    validation.check_lengths(main)
    lengths = Counter(map(len, (main or numbers).values()))
    kept = {name: a for name, a in numbers.items() if len(a) == lengths.most_common(1)[0][0]}
    if left_out := [name for name in arrays if name not in kept]:
        warn(f"The arrays {left_out} are left out: they are not numbers with one row per step.")
    return kept


def _npy(file: Any, name: str) -> NpyStream | None:
    try:
        return NpyStream(file, name)
    except ValueError:
        return None


def _imitation(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the steps of imitation's trajectories, each of which has one more observation.

    ``indices`` has the first step of each trajectory but the first, and ``terminal`` says for each
    whether it terminated.
    """
    obs, terminal = (guards.read_whole(arrays[name], name) for name in ("obs", "terminal"))
    starts = () if arrays["indices"] is None else guards.read_whole(arrays["indices"], "indices")
    count = len(arrays["acts"])
    lengths = np.diff([0, *starts, count]).astype(int)
    if len(lengths) != len(terminal) or len(obs) != count + len(lengths) or lengths.min() < 1:
        raise ValueError("its obs, acts, indices and terminal describe different trajectories.")
    episode = np.repeat(np.arange(len(lengths)), lengths)
    rows, last = np.arange(count) + episode, np.append(np.diff(episode) > 0, True)
    terminated = last & validation.as_flags(terminal, "terminal")[episode]
    return {
        **{"obs": obs[rows], "next_obs": obs[rows + 1]},
        **{name: arrays[name] for name in ("acts", "rews") if name in arrays},
        **{"terminated": terminated, "truncated": last & ~terminated},
    }


def _stable_baselines(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return Stable Baselines' rollouts with ids and timeouts, neither of which it stores.

    If several episodes have the greatest length, that length is taken for the time limit.
    """
    first = guards.read_whole(arrays["episode_starts"], "episode_starts")
    stops = np.flatnonzero(np.append(validation.as_flags(first, "episode_starts")[1:], True)) + 1
    lengths = np.diff(stops, prepend=0)
    longest, timeouts = lengths == lengths.max(), np.zeros(len(first), bool)
    timeouts[stops[longest] - 1] = longest.sum() > 1
    ends = {"episode": np.repeat(np.arange(len(lengths)), lengths), "timeouts": timeouts}
    return ends | {name: array for name, array in arrays.items() if not name.startswith("episode_")}
