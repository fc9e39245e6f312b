"""Batches of transitions and of trajectory windows, as float32 arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from torch import Tensor

from d3rl.core import trees
from d3rl.dataset.components import PartialTrajectory, Transition
from d3rl.types import NDArray, Observation, Shape

T = TypeVar("T")


def as_float32(tree: Any) -> Any:
    """Return ``tree`` with every leaf converted to float32."""
    return trees.apply(_float32, tree)


def _float32(array: Any) -> Any:
    """Return ``array`` as float32. It is a tensor if its column is kept on a device."""
    return array.float() if isinstance(array, Tensor) else np.asarray(array, dtype=np.float32)


class LazySequence(Sequence[T]):
    """A sequence that creates item ``i`` by calling ``item(i)`` when the item is read.

    A batch uses it for its ``transitions``, which are seldom read. ``sources`` lists, in order, the
    pairs of picker and ``Selection`` that the items came from. It is empty if they are unknown.
    """

    def __init__(
        self, length: int, item: Callable[[int], T], sources: Sequence[tuple[Any, Any]] = ()
    ) -> None:
        self._length, self._item, self.sources = length, item, sources

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        chosen = range(self._length)[index]
        return self._item(chosen) if isinstance(chosen, int) else [self._item(i) for i in chosen]

    def __reduce__(self) -> tuple[Any, ...]:
        # Otherwise a pickled batch would carry the whole dataset.
        return list, (list(self),)


class RewardTerms(NamedTuple):
    """The terms of multi-step rewards, kept so that each reward can be scaled before the sum.

    Attributes:
        rewards: (B, n), the reward of each of the n steps.
        weights: (B, n), the discount of each step, or 0 beyond the transition's last step.
    """

    rewards: NDArray
    weights: NDArray


@dataclass(frozen=True)
class _Batch:
    observations: Observation
    actions: NDArray
    rewards: NDArray

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def observation_shape(self) -> Shape:
        """The shape of ``observations`` without the batch axis."""
        return trees.row_shape(self.observations)

    @property
    def action_shape(self) -> Sequence[int]:
        """The shape of ``actions`` without the batch axis."""
        return self.actions.shape[1:]

    @property
    def reward_shape(self) -> Sequence[int]:
        """The shape of ``rewards`` without the batch axis."""
        return self.rewards.shape[1:]


@dataclass(frozen=True)
class TransitionMiniBatch(_Batch):
    """A batch of B transitions, as float32 arrays.

    Args:
        observations: (B, ...), or a tuple or dict of such arrays.
        actions: (B, A), or (B, 1) indices.
        rewards: (B, 1).
        next_observations: The observations ``intervals`` steps later, or zeros after a terminal
            step.
        next_actions: The actions taken in the next observations, or zeros where none was taken.
        terminals: (B, 1), 1 where the episode terminated.
        intervals: (B, 1), the number of steps that each transition spans.
        transitions: The same B transitions as single objects.
        extras: The dataset's extra columns at the same rows, in their own dtypes.
        reward_terms: The separate rewards that a multi-step picker summed.
        cut_off: (B, 1), 1 where the next observation is the final one of a truncated episode, and
            so has no next action.
        action_masks: (B, A), true where an action is allowed, or ``None`` without masks.
        next_action_masks: The same for the next observations. A row is all false after a terminal
            step, and for a final observation whose mask is unknown.
    """

    next_observations: Observation
    next_actions: NDArray
    terminals: NDArray
    intervals: NDArray
    transitions: Sequence[Transition]
    extras: Mapping[str, NDArray] = field(default_factory=dict, kw_only=True)
    reward_terms: RewardTerms | None = field(default=None, kw_only=True)
    cut_off: NDArray | None = field(default=None, kw_only=True)
    action_masks: NDArray | None = field(default=None, kw_only=True)
    next_action_masks: NDArray | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        # (B,) against (B, 1) would broadcast to (B, B) in a loss, without an error.
        column = (len(self.actions), 1)
        shapes = (self.rewards.shape, self.terminals.shape, self.intervals.shape)
        if self.actions.ndim != 2 or shapes != (column,) * 3:
            raise ValueError(
                "A batch needs actions (B, A), and rewards, terminals and intervals (B, 1), "
                f"but they are {self.actions.shape} and {shapes}."
            )
        if getattr(self.action_masks, "shape", 0) != getattr(self.next_action_masks, "shape", 0):
            raise ValueError("A batch needs action_masks and next_action_masks alike, or neither.")

    def knows_next_masks(self, gamma: float) -> NDArray:
        """Return (B,) booleans, true where the masks allow a TD target to be computed.

        That is where the next action mask is known, or where the target does not depend on it.
        """
        if self.next_action_masks is None or gamma == 0:
            return np.ones(len(self), bool)
        return np.asarray(self.next_action_masks.any(1) | (self.terminals[:, 0] == 1))

    @classmethod
    def from_transitions(cls, transitions: Sequence[Transition]) -> "TransitionMiniBatch":
        """Return the batch that stacks ``transitions``."""

        def matrix(name: str) -> Any:
            return _stack(transitions, name).reshape(len(transitions), -1)

        return cls(
            observations=_stack(transitions, "observation"),
            actions=matrix("action"),
            rewards=matrix("reward"),
            next_observations=_stack(transitions, "next_observation"),
            next_actions=matrix("next_action"),
            terminals=matrix("terminal"),
            intervals=matrix("interval"),
            transitions=transitions,
            extras=_shared_extras(transitions, np.stack),
            reward_terms=_reward_terms(transitions),
            cut_off=matrix("cut_off"),
            action_masks=_masks([_mask_after(t, 0) for t in transitions], np.stack),
            next_action_masks=_masks([_mask_after(t, t.interval) for t in transitions], np.stack),
        )


@dataclass(frozen=True)
class TrajectoryMiniBatch(_Batch):
    """A batch of B windows of L = ``length`` steps.

    Each array stacks the array of the same name in ``PartialTrajectory``, and so is (B, L, ...).
    """

    returns_to_go: NDArray
    terminals: NDArray
    timesteps: NDArray
    masks: NDArray
    length: int
    action_masks: NDArray | None = field(default=None, kw_only=True)

    @classmethod
    def from_partial_trajectories(
        cls, trajectories: Sequence[PartialTrajectory]
    ) -> "TrajectoryMiniBatch":
        """Return the batch that stacks ``trajectories``, which must have the same length."""
        arrays = {name: _stack(trajectories, name) for name in _array_fields(cls)}
        allowed = _masks([window.action_masks for window in trajectories], np.stack)
        return cls(**arrays, length=trajectories[0].length, action_masks=allowed)


def join_transitions(a: TransitionMiniBatch, b: TransitionMiniBatch) -> TransitionMiniBatch:
    """Return one batch with the transitions of ``a`` followed by those of ``b``."""

    def transition(i: int) -> Transition:
        return a.transitions[i] if i < len(a) else b.transitions[i - len(a)]

    terms = None
    if a.reward_terms or b.reward_terms:
        pair = [x.reward_terms or RewardTerms(x.rewards, np.ones_like(x.rewards)) for x in (a, b)]
        terms = RewardTerms(*(_padded([*x, *y]) for x, y in zip(*pair, strict=True)))
    first, second = (getattr(x.transitions, "sources", ()) for x in (a, b))
    sources = [*first, *second] if first and second else []
    cut_off = [np.zeros_like(x.terminals) if x.cut_off is None else x.cut_off for x in (a, b)]
    return TransitionMiniBatch(
        **_joined_arrays(a, b),
        transitions=LazySequence(len(a) + len(b), transition, sources),
        cut_off=np.concatenate(cut_off),
        extras=_shared_extras([a, b], np.concatenate),
        reward_terms=terms,
        action_masks=_masks([a.action_masks, b.action_masks], np.concatenate),
        next_action_masks=_masks([a.next_action_masks, b.next_action_masks], np.concatenate),
    )


def join_trajectories(a: TrajectoryMiniBatch, b: TrajectoryMiniBatch) -> TrajectoryMiniBatch:
    """Return one batch with the windows of ``a`` followed by those of ``b``."""
    allowed = _masks([a.action_masks, b.action_masks], np.concatenate)
    return TrajectoryMiniBatch(**_joined_arrays(a, b), length=a.length, action_masks=allowed)


def _array_fields(batch: Any) -> list[str]:
    """Return the names of the batch's required fields that hold arrays or trees of arrays."""
    return [f.name for f in fields(batch) if f.type is NDArray or f.type is Observation]


def _joined_arrays(a: _Batch, b: _Batch) -> dict[str, Any]:
    if a.observation_shape != b.observation_shape:
        raise ValueError(
            f"Cannot mix observations of the shapes {a.observation_shape} and "
            f"{b.observation_shape}. Give both buffers the same observations and picker."
        )
    first, second = ({name: getattr(x, name) for name in _array_fields(x)} for x in (a, b))
    return dict(trees.concatenate([first, second]))


def _stack(items: Sequence[Any], name: str) -> Any:
    if len(items) == 0:
        raise ValueError("A batch needs at least one item.")
    return as_float32(trees.stack([getattr(item, name) for item in items]))


def _shared_extras(items: Sequence[Any], join: Callable[..., NDArray]) -> dict[str, NDArray]:
    """Return the extra columns that all ``items`` have, each combined with ``join``."""
    names = [name for name in items[0].extras if all(name in item.extras for item in items)]
    return {name: join([item.extras[name] for item in items]) for name in names}


def _mask_after(transition: Transition, steps: int) -> NDArray | None:
    """Return the action mask ``steps`` steps after the transition's start, or zeros if unknown."""
    if (masks := transition.action_masks) is None:
        return None
    return np.asarray(masks[int(steps)] if steps < len(masks) else np.zeros_like(masks[0]))


def _masks(parts: Sequence[NDArray | None], join: Callable[..., NDArray]) -> NDArray | None:
    """Return the masks combined with ``join``, or ``None`` if no part has a mask."""
    given = [part for part in parts if part is not None]
    if 0 < len(given) < len(parts):
        raise ValueError(
            "Cannot mix steps that have action masks with steps that have none. "
            "Give them all extras['action_mask'], with ones where anything was allowed."
        )
    return join(given) if given else None


def _reward_terms(transitions: Sequence[Transition]) -> RewardTerms | None:
    """Return the terms of the transitions' rewards, or ``None`` if none of them is multi-step."""
    if all(t.gamma is None for t in transitions):
        return None
    rewards = [t.reward if t.gamma is None else t.rewards_to_go[: t.interval] for t in transitions]
    weights = [
        np.ones(1) if t.gamma is None else t.gamma ** np.arange(t.interval) for t in transitions
    ]
    return RewardTerms(_padded(rewards), _padded(weights))


def _padded(rows: Sequence[NDArray]) -> NDArray:
    """Return ``rows`` as one float32 matrix, with the short rows padded with zeros on the right."""
    matrix = np.zeros((len(rows), max(np.size(row) for row in rows)), dtype=np.float32)
    for target, row in zip(matrix, rows, strict=True):
        target[: np.size(row)] = np.ravel(row)
    return matrix
