"""Reads the flat HDF5 file that the ``MDPDataset`` of d3rlpy 1.x wrote."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

from d3rl.constants import ActionSpace
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.dump_file import hdf5_member, open_hdf5
from d3rl.dataset.end_flags import combine, kind_of
from d3rl.dataset.flat_logs import cut_episodes
from d3rl.dataset.validation import as_flags, check_lengths
from d3rl.types import NDArray, PathLike

if TYPE_CHECKING:
    import h5py

COLUMNS = ("observations", "actions", "rewards")


def load_v1(f: BinaryIO | PathLike) -> Sequence[EpisodeBase]:
    """Return the episodes of a file that d3rlpy 1.x wrote."""
    with open_hdf5(f) as file:
        observations, actions, rewards = (hdf5_member(file, name)[()] for name in COLUMNS)
        return list(cut_episodes(observations, actions, rewards, *end_flags(file), copy=False))


def end_flags(file: "h5py.File") -> tuple[NDArray, NDArray]:
    """Return two (N,) boolean arrays: where an episode terminates, and where one ends at all."""
    kinds = {name: kind for name in ("terminals", *file) if (kind := kind_of(name))}
    flags = {name: as_flags(hdf5_member(file, name)[()], name) for name in kinds}
    check_lengths(flags)
    if "episode_terminals" in flags:  # real files also set ``terminals`` on the row before the last
        flags["terminals"][:-1] &= flags["episode_terminals"][:-1]
    ends = combine(zip(kinds.values(), flags.values(), strict=True), len(flags["terminals"]))
    return ends.terminal, ends.last


def action_space(file: "h5py.File") -> ActionSpace | None:
    """Return the action space that the file states, or ``None`` if it states none."""
    if "discrete_action" not in file:
        return None
    return ActionSpace.DISCRETE if file["discrete_action"][()] else ActionSpace.CONTINUOUS
