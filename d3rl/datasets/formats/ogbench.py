"""OGBench's npz files, which hold trajectories end to end and have no rewards.

``terminals`` marks the last row of each trajectory. That row is only a final observation, and not a
step.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset import validation
from d3rl.dataset.end_flags import kind_of, resembles
from d3rl.dataset.flat_logs import episode_stops
from d3rl.dataset.store import ColumnStore
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.formats.npy import NpyStream, spans_to, stores
from d3rl.types import NDArray

_COLUMNS = ("observations", "actions", "terminals")
# A file with any of these arrays, or with another end flag, is not in OGBench's layout. Its
# terminal rows are real steps, which this reader would lose.
_FOREIGN = ("rewards", "next_observations", "valids")


def recognises(path: Path) -> bool:
    """Return whether ``path`` is an npz file with OGBench's arrays and no foreign ones."""
    if guards.first_bytes(path, 2) != b"PK":
        return False
    try:
        with ZipFile(path) as archive:
            names = _members(archive).keys()
    except (BadZipFile, OSError, ValueError, NotImplementedError):
        return path.suffix.lower() == ".npz"  # claim the file, so that ``read`` reports the damage
    # With ``valids``, some rows are no steps, so the file must not be read as flat arrays either.
    return names >= set(_COLUMNS) and ("valids" in names or not any(map(_is_foreign, names)))


def read(path: Path, request: Request) -> Log:
    """Read each trajectory as an episode that was cut off and has a final observation."""
    with _opened(path) as (arrays, unreadable):
        validation.check_lengths({name: arrays[name].outline for name in _COLUMNS})
        spans = _spans(validation.as_flags(arrays["terminals"].whole(), "terminals"))
        steps, actions = arrays["terminals"].shape[:1], arrays["actions"]
        others = [name for name in arrays if name not in _COLUMNS]
        extras = [name for name in others if arrays[name].shape[:1] == steps]
    if lost := sorted({*others, *unreadable} - {*extras}):
        warn(f"Left out the arrays that are not numbers with a row per step: {', '.join(lost)}.")
    chosen = trees.take(spans, np.array(request.chosen(len(spans["start"]))))
    # Powderworld stores its discrete actions as floats.
    discrete = math.prod(actions.shape[1:]) == 1 and (
        "powderworld" in path.name or actions.dtype.kind != "f"
    )

    def blocks() -> Iterator[ColumnStore]:
        with _opened(path) as (arrays, _):
            columns: dict[str, Any] = {name: arrays[name] for name in ("observations", "actions")}
            columns["extras"] = {name: arrays[name] for name in extras}
            yield from stores(columns, chosen, request, discrete)

    space = ActionSpace.CONTINUOUS if len(actions.shape) > 1 else None
    return Log(blocks(), ActionSpace.DISCRETE if discrete else space, has_rewards=False)


def _is_foreign(name: str) -> bool:
    return name in _FOREIGN or (name != "terminals" and bool(kind_of(name) or resembles(name)))


def _members(archive: ZipFile) -> dict[str, str]:
    return {name.removesuffix(".npy"): name for name in archive.namelist()}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, NpyStream], list[str]]]:
    """Yield a stream for each numeric array, and the names of the archive's other members."""
    with ExitStack() as stack:
        archive = stack.enter_context(ZipFile(path))
        members, arrays = _members(archive), {}
        if missing := [name for name in _COLUMNS if name not in members]:
            raise ValueError(f"it has no {missing[0]}.")
        if foreign := list(filter(_is_foreign, members)):
            raise ValueError(
                f"it has {foreign[0]}, so it is not an OGBench file. "
                "Pass its arrays to d3rl.dataset.MDPDataset."
            )
        for name, member in members.items():
            try:
                arrays[name] = NpyStream(stack.enter_context(archive.open(member)), name)
            except ValueError:
                if name in _COLUMNS:
                    raise
        yield arrays, [name for name in members if name not in arrays]


def _spans(ends: NDArray) -> dict[str, NDArray]:
    """Return the spans of the trajectories that have a step, given the (N,) ``terminals``."""
    stops = episode_stops(ends)
    spans = spans_to(stops, np.zeros(len(stops), bool), has_final=True)
    length = spans["length"]
    if not length.any():
        raise ValueError("every trajectory has only one row, and so no step.")
    if not length.all():
        warn(f"{(length == 0).sum()} trajectories of only one row, and so no step, are left out.")
    return dict(trees.take(spans, length > 0))
