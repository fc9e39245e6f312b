"""The flat ``MDPDataset`` file of d3rlpy 1.x."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

from d3rl.constants import ActionSpace
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.dump_file import Contents, open_hdf5
from d3rl.dataset.flat_logs import cut_episodes
from d3rl.dataset.validation import as_flags, check_lengths
from d3rl.types import PathLike

if TYPE_CHECKING:
    import h5py


def load_v1(f: BinaryIO | PathLike) -> Sequence[EpisodeBase]:
    """Read the episodes of a file that d3rlpy 1.x wrote."""
    with open_hdf5(f) as file:
        return list(read(file).episodes)


def read(file: "h5py.File") -> Contents:
    flags = {
        name: as_flags(file[name][()], name)
        for name in ("terminals", "episode_terminals")
        if name == "terminals" or name in file
    }
    check_lengths(flags)
    # Real files also set ``terminals`` on the row before the last, so it cannot mark the ends.
    ends = flags.get("episode_terminals", flags["terminals"])
    steps = (file[name][()] for name in ("observations", "actions", "rewards"))
    observations, actions, rewards = steps
    terminals = flags["terminals"] & ends
    terminals[-1] = flags["terminals"][-1]
    store = cut_episodes(observations, actions, rewards, terminals, ends, copy=False)
    if "discrete_action" not in file:
        return Contents(store)
    discrete = bool(file["discrete_action"][()])
    return Contents(store, ActionSpace.DISCRETE if discrete else ActionSpace.CONTINUOUS)
