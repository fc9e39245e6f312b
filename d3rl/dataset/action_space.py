"""Deciding whether logged actions are discrete or continuous, and how many there are."""

from typing import NamedTuple

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core.notices import warn
from d3rl.core.rules import ACTION_COUNT, COUNT, check, optional
from d3rl.dataset.components import DatasetInfo
from d3rl.dataset.validation import chunks
from d3rl.types import NDArray

_STATE_IT = "Pass action_space=ActionSpace.CONTINUOUS or DISCRETE to settle it."


class Actions(NamedTuple):
    """An action space. It is ``ambiguous`` if the actions could be discrete or continuous."""

    space: ActionSpace
    size: int
    ambiguous: bool = False


def describe_actions(actions: NDArray, space: ActionSpace | None, size: int | None) -> Actions:
    """Return the space of ``actions`` (N, A).

    The user's ``space`` and ``size`` are checked against the actions, or guessed if ``None``.
    """
    check(optional(COUNT), action_size=size)
    if space not in (None, ActionSpace.CONTINUOUS, ActionSpace.DISCRETE):
        raise ValueError(
            "action_space must be ActionSpace.CONTINUOUS or DISCRETE, a Box, or a space that "
            f"has only discrete parts, not {space!r}."
        )
    width = actions.shape[1]
    if (space or _guess(actions, size)) == ActionSpace.CONTINUOUS:
        if size not in (None, width):
            raise ValueError(f"action_size is {size}, but the actions have {width} dimensions.")
        return Actions(ActionSpace.CONTINUOUS, width)

    check_indices(actions, size)
    seen = np.unique(actions).astype(np.int64)
    count = int(size or seen[-1] + 1)
    if len(seen) < count and space is None and size is None and actions.dtype.kind == "f":
        warn(
            f"The actions are whole numbers stored as floats, with {len(seen)} values up to "
            f"{seen[-1]}. Discrete and continuous algorithms will both accept them. {_STATE_IT}"
        )
        return Actions(ActionSpace.DISCRETE, count, ambiguous=True)
    ACTION_COUNT.check("The number of actions", count)
    if len(seen) < count:
        missing = np.setdiff1d(np.arange(min(count, len(seen) + 10)), seen)[:10]
        warn(
            f"{count - len(seen)} of the {count} actions have no data, such as "
            f"{', '.join(map(str, missing))}. Nothing can be learned about them offline."
        )
    return Actions(ActionSpace.DISCRETE, count)


def size_fits(size: int, available: int, discrete: bool) -> bool:
    """Return whether logs with the action size ``size`` suit a model or env with ``available``.

    Logs may lack the last of the discrete actions, but never a continuous dimension.
    """
    return size <= available if discrete else size == available


def takes_indices(info: DatasetInfo) -> bool:
    """Return whether the dataset's actions are known to be discrete."""
    return info.action_space == ActionSpace.DISCRETE and not info.ambiguous_actions


def check_indices(actions: NDArray, size: int | None, where: str = "") -> None:
    """Raise ``ValueError`` unless ``actions`` is one column of indices below ``size``."""
    if actions.shape[1] != 1:
        raise ValueError(
            f"{where}discrete actions must be one column of indices, but there are "
            f"{actions.shape[1]}. Use argmax on one-hot rows, or state a MultiDiscrete space."
        )
    values = actions[:, 0]
    wrong = (values < 0) | (values >= (size or np.inf))
    if values.dtype.kind == "f":
        wrong |= values != np.floor(values)
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(
            f"{where}discrete actions must be whole numbers from 0"
            f"{f' to {size - 1}' if size else ''}, but actions has {values[row]} in row {row}. "
            "Renumber them, or state the right action_size or action_space."
        )


def _guess(actions: NDArray, size: int | None) -> ActionSpace:
    is_float = actions.dtype.kind == "f"
    if actions.shape[1] > 1:
        if not is_float:
            warn(f"Several columns of integer actions are taken as continuous. {_STATE_IT}")
        return ActionSpace.CONTINUOUS
    if not is_float:
        return ActionSpace.DISCRETE
    if size == 1 or any((part != np.floor(part)).any() for _, part in chunks(actions)):
        return ActionSpace.CONTINUOUS
    if size is None and actions.min() < 0:
        warn(f"Whole-numbered actions below 0 are taken as continuous. {_STATE_IT}")
        return ActionSpace.CONTINUOUS
    return ActionSpace.DISCRETE
