"""Action masks. A mask has one flag for each of A discrete actions, true if it is allowed."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from d3rl.dataset import validation
from d3rl.dataset.components import EpisodeBase, extras_of
from d3rl.types import NDArray

# The key of the mask in an env's info, and the name of the extra column in a dataset.
ACTION_MASK = "action_mask"
# An optional extra column with the mask of each next observation. An episode's last row has the
# mask of the final observation, or only zeros if that mask is unknown.
NEXT_ACTION_MASK = "next.action_mask"

FOR_DISCRETE_ONLY = "An action mask is for discrete actions, and these are continuous."

T = TypeVar("T")


def as_mask(
    values: Any, shape: tuple[int, ...], name: str = ACTION_MASK, may_be_empty: bool = False
) -> NDArray:
    """Validate ``values``, and return them as booleans of ``shape``, which is (A,) or (B, A).

    Each row must allow at least one action, unless ``may_be_empty`` is set.
    """
    array = validation.as_numbers(values, name)
    if array.shape != shape:
        raise ValueError(
            f"{name} must have the shape {shape}, with a flag for each of the {shape[-1]} "
            f"actions, but it has {array.shape}."
        )
    mask = array.astype(bool)
    if array.dtype != bool and (odd := array[array != mask]).size:
        raise ValueError(f"{name} must be 1 where allowed and 0 elsewhere, but it has {odd[0]}.")
    if not may_be_empty and not (filled := mask.any(-1)).all():
        where = f" in row {filled.argmin()}" if mask.ndim > 1 else ""
        raise ValueError(f"{name} allows no action{where}. At least one must be allowed.")
    return mask


def check_allowed(mask: NDArray, actions: NDArray, name: str = ACTION_MASK) -> None:
    """Raise a ``ValueError`` if ``mask`` (B, A) forbids any of the logged ``actions`` (B, 1)."""
    allowed = np.take_along_axis(mask, actions.astype(np.int64), axis=1)[:, 0]
    if not allowed.all():
        row = allowed.argmin()
        raise ValueError(
            f"{name} forbids the action {int(actions[row, 0])} that was taken in row {row}. "
            "A row's mask must be that of its own observation, and 1 must mean allowed."
        )


def or_anything(masks: NDArray | None) -> NDArray | None:
    """Return ``masks`` as booleans, with each all-zero row changed to allow every action.

    A row is all zeros if it is padding, follows a terminal step, or is unknown.
    """
    return None if masks is None else np.asarray((masks != 0) | ~masks.any(-1, keepdims=True))


def takes(function: Callable[..., Any], parameter: str = ACTION_MASK) -> bool:
    """Return whether ``function`` has a parameter of the given name."""
    return parameter in inspect.signature(function).parameters


def with_mask(function: Callable[..., T], mask: Any) -> Callable[..., T]:
    """Return ``function`` with ``action_mask=mask`` bound, or unchanged if ``mask`` is ``None``.

    A user's function therefore needs that parameter only if there is a mask.
    """
    if mask is None:
        return function
    if not takes(function):
        named = getattr(function, "func", function)
        raise ValueError(
            f"There is an action mask, but {getattr(named, '__qualname__', type(named).__name__)} "
            "would ignore it. Give it a parameter action_mask=None, and obey it."
        )
    return partial(function, action_mask=mask)


def masks_from(episode: EpisodeBase, index: int) -> NDArray | None:
    """Return the episode's masks from step ``index`` on, or ``None`` if it has no masks.

    For a truncated episode, the final observation's mask is appended if it was recorded.
    """
    extras = extras_of(episode)
    if ACTION_MASK not in extras:
        return None
    if episode.terminated or NEXT_ACTION_MASK not in extras:
        return extras[ACTION_MASK][index:]
    return np.concatenate([extras[ACTION_MASK][index:], extras[NEXT_ACTION_MASK][-1:]])
