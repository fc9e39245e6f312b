"""Converting between Minari's infos and d3rl's extras.

An episode of T steps has T + 1 infos, one for each observation, but extras have T rows. The info of
observation t becomes ``extras[NAME][t]``, and the info of observation t + 1 becomes
``extras["next.NAME"][t]``. So an action mask is in the same row as its action, and the last info is
not lost.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from d3rl.core.notices import warn
from d3rl.types import NDArray

ROOT = "infos/"
NEXT = "next."


def as_extras(
    arrays: Mapping[str, NDArray], n_steps: int, padded: Collection[str]
) -> dict[str, NDArray | None]:
    """Return one episode's infos as extras, with ``None`` for any that is not numbers per step.

    ``padded`` names the infos whose last row is only padding. They get no ``next.`` column.
    """
    extras: dict[str, NDArray | None] = {}
    for key, array in arrays.items():
        if not key.startswith(ROOT):
            continue
        name = key.removeprefix(ROOT)
        usable = array.dtype.kind in "biuf" and array.ndim and array.size
        extras[name] = array[:n_steps] if usable and len(array) - n_steps in (0, 1) else None
        if usable and len(array) == n_steps + 1 and name not in padded:
            extras.setdefault(NEXT + name, array[1:])
    return extras


def regular(episodes: Iterable[Mapping[str, NDArray | None]]) -> dict[str, np.dtype[Any]]:
    """Return a common dtype for each extra that all episodes have in the same shape.

    A warning names the other extras, which are left out.
    """
    layouts = {
        tuple((k, None if v is None else (v.shape[1:], v.dtype)) for k, v in extras.items())
        for extras in episodes
    }
    dtypes, left_out = {}, []
    for name in sorted({name for layout in layouts for name, _ in layout}):
        found = [entry for layout in layouts if (entry := dict(layout).get(name))]
        if len(found) == len(layouts) and len({shape for shape, _ in found}) == 1:
            dtypes[name] = np.result_type(*(dtype for _, dtype in found))
        else:
            left_out.append(name)
    if left_out := [n for n in left_out if not (n.startswith(NEXT) and n[len(NEXT) :] in left_out)]:
        warn(f"The infos {left_out} are left out: they are not numbers of one shape at every step.")
    return dtypes


def pairs(episodes: Sequence[Mapping[str, NDArray]]) -> set[str]:
    """Return the extras that have a ``next.`` column with the same values, one step ahead.

    The info of the final observation is known only for these extras.
    """

    def is_ahead(now: NDArray, following: NDArray | None) -> bool:
        alike = following is not None and following.dtype == now.dtype
        return alike and np.array_equal(now[1:], following[:-1], equal_nan=True)  # type: ignore[index]

    names = (name for name in episodes[0] if not name.startswith(NEXT))
    return {n for n in names if all(is_ahead(e[n], e.get(NEXT + n)) for e in episodes)}
