"""File formats. Each is recognised by its contents, and read into episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from d3rl.dataset import Episode, d3rlpy_v1, dump_file
from d3rl.dataset.dump_file import Contents
from d3rl.formats import d4rl
from d3rl.types import PathLike

__all__: list[str] = []


@dataclass(frozen=True)
class Format:
    """``recognises`` and ``read`` take an open HDF5 file."""

    recognises: Callable[[Any], bool]
    read: Callable[[Any], Contents]


# In the order of testing: a v1 file passes D4RL's test too.
FORMATS = {
    "d3rlpy": Format(lambda f: "num_episodes" in f, lambda f: dump_file.read(f, Episode)),
    "d3rlpy_v1": Format(
        lambda f: "discrete_action" in f or "episode_terminals" in f, d3rlpy_v1.read
    ),
    "d4rl": Format(d4rl.recognises, d4rl.read),
}


def read(path: PathLike, name: str | None) -> Contents:
    """Read ``path`` in the format ``name``, or in the first that recognises it."""
    if name is not None and name not in FORMATS:
        raise ValueError(f"Unknown format {name!r}. Known: {', '.join(FORMATS)}.")
    with dump_file.open_hdf5(path) as file:
        for known, form in FORMATS.items():
            if known == name or (name is None and form.recognises(file)):
                return form.read(file)
        raise ValueError(
            f"it is in none of the formats {', '.join(FORMATS)}; it holds {list(file)[:8]}. "
            "Read its arrays yourself and pass them to d3rl.dataset.MDPDataset."
        )
