"""Finding where episodes end in arrays that hold them end to end."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from d3rl.core.notices import warn
from d3rl.dataset import validation
from d3rl.dataset.end_flags import Kind, combine, jumps
from d3rl.dataset.final_rewards import Rewards
from d3rl.dataset.spelling import option
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.endings import EndOptions, infer_ending, is_raised
from d3rl.datasets.formats.interface import Request
from d3rl.types import NDArray

_VALUES_AT_ONCE = 1 << 21


def find(
    arrays: Mapping[str, Any], options: EndOptions, time_limit: int | None, request: Request
) -> tuple[NDArray, NDArray]:
    """Return two arrays of (N,) booleans: the terminals, and the rows after which the env was
    reset.

    A terminal row counts as a reset only if a timeout or the next observation shows the reset.

    Args:
        arrays: The file's arrays by name, each with N rows. They may be h5py's datasets.
        time_limit: After how many steps an episode is cut off, if the arrays do not show it.
    """

    def whole(name: str) -> NDArray:
        if name not in arrays:
            raise ValueError(f"it has no array {name!r} with one row for each step.")
        return guards.read_whole(arrays[name], name)

    kinds, count = options.flags(arrays), len(arrays["observations"])
    flags = [(kind, validation.as_flags(whole(name), name)) for name, kind in kinds.items()]
    options.ask_about_others(request, arrays, lambda name: is_raised(whole(name)))
    ends, breaks = combine(flags, count), _breaks(arrays)

    def infer() -> bool:
        paid = "rewards" in arrays
        rewards = Rewards.of_rows(whole("rewards").ravel(), ends.last) if paid else None
        return infer_ending(request, rewards, has_finals=breaks is not None)

    terminals = options.terminals(ends, ends.last, infer)
    timeouts = [values for kind, values in flags if kind is Kind.TIMEOUT]
    resets = np.logical_or.reduce([ends.last & ~terminals, *timeouts])
    marks_time_limits = bool({*kinds.values()} - {Kind.TERMINATED, Kind.TERMINAL})
    if breaks is not None:
        if marks_time_limits and (unmarked := breaks & ~ends.last).any():
            warn(
                f"In {unmarked.sum()} places without an end flag, first in row "
                f"{unmarked.argmax()}, the next observation is not the observation of the next "
                "row. Episodes are cut off there."
            )
        breaks[-1] = not marks_time_limits
        return terminals, resets | breaks
    if marks_time_limits or terminals.all():
        return terminals, resets
    if time_limit is None and options.timeout is None:
        request.ask(
            "it has no timeouts, so an episode that hit a time limit would be joined to the next. "
            f"Pass the limit in steps with {option('time_limit')}. If no episode was cut off, pass "
            f"{option('timeout', False)}."
        )
    return terminals, resets if time_limit is None else _at_the_limit(terminals, time_limit)


def _breaks(arrays: Mapping[str, Any]) -> NDArray | None:
    """Return (N,) booleans, true where a row's next observation differs from the following row.

    Return ``None`` if the file has no usable ``next_observations``.
    """
    observations, following = arrays["observations"], arrays.get("next_observations")
    if following is None or following.shape != observations.shape:
        return None
    guards.check_step_shape(observations.shape[1:], "observations")
    breaks = np.zeros(len(observations), bool)
    size = max(1, _VALUES_AT_ONCE * len(breaks) // max(1, observations.size))
    for start in range(0, len(breaks) - 1, size):
        stop = min(start + size, len(breaks) - 1)
        breaks[start:stop] = jumps(following[start:stop], observations[start + 1 : stop + 1])
    return breaks


def _at_the_limit(terminals: NDArray, limit: int) -> NDArray:
    """Return (N,) booleans that mark every ``limit``-th step since the last terminal."""
    rows = np.arange(len(terminals))
    starts = np.maximum.accumulate(np.where(np.append(True, terminals[:-1]), rows, 0))
    return np.asarray((rows - starts + 1) % limit == 0)
