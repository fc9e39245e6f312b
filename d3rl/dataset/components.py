"""Episodes, transitions and trajectory windows, and the descriptions of their arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

import numpy as np
import optree

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.types import NDArray, Observation, Shape

__all__ = ["DatasetInfo", "Episode", "EpisodeBase", "PartialTrajectory", "Signature", "Transition"]


@dataclass(frozen=True)
class Signature:
    """The dtype and shape of each array of one step. A dict's arrays are ordered by sorted key."""

    dtype: Sequence[np.dtype[Any]]
    shape: Sequence[Sequence[int]]
    _structure: trees.Structure | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )

    def sample(self) -> Sequence[NDArray]:
        """Return one random array for each pair of dtype and shape."""
        pairs = zip(self.dtype, self.shape, strict=True)
        return [np.asarray(np.random.random(tuple(shape)), dtype) for dtype, shape in pairs]


def signature_of(tree: Any, batched: bool = False) -> Signature:
    """Return the signature of a tree of arrays. With ``batched``, the first axis is left out."""
    arrays = trees.leaves(tree)
    return Signature(
        [array.dtype for array in arrays],
        [array.shape[batched:] for array in arrays],
        _structure=trees.structure(tree),
    )


def nested(signature: Signature, parts: Sequence[Any]) -> Any:
    """Return ``parts``, one for each array of ``signature``, nested in the same way as the data."""
    if signature._structure is not None:
        return optree.tree_unflatten(signature._structure, parts)
    return parts[0] if len(parts) == 1 else tuple(parts)


def shape_of(signature: Signature) -> Shape:
    """Return the shapes in ``signature``, nested in the same way as the data."""
    return trees.as_shape(nested(signature, signature.shape))


@dataclass(frozen=True)
class DatasetInfo:
    """Describes the arrays and the action space of a dataset.

    Args:
        action_size: The number of discrete actions, or the dimension of continuous ones.
        ambiguous_actions: Whether the actions are whole numbers stored as floats that were guessed
            to be discrete. A continuous algorithm may train on them too.
        has_rewards: If false, the source had no rewards. They are then stored as zeros, and only
            imitation learning can use the dataset.
        metadata: Further information from the source, as plain JSON values.
    """

    observation_signature: Signature
    action_signature: Signature
    reward_signature: Signature
    action_space: ActionSpace
    action_size: int
    ambiguous_actions: bool = field(default=False, kw_only=True)
    has_rewards: bool = field(default=True, kw_only=True)
    metadata: Mapping[str, Any] = field(
        default_factory=dict, kw_only=True, repr=False, compare=False
    )


class EpisodeBase(Protocol):
    """The interface that a buffer needs of an episode. ``Episode`` documents the members."""

    @property
    def observations(self) -> Observation: ...

    @property
    def actions(self) -> NDArray: ...

    @property
    def rewards(self) -> NDArray: ...

    @property
    def terminated(self) -> bool: ...

    @property
    def observation_signature(self) -> Signature: ...

    @property
    def action_signature(self) -> Signature: ...

    @property
    def reward_signature(self) -> Signature: ...

    @property
    def transition_count(self) -> int: ...

    def size(self) -> int: ...

    def compute_return(self) -> float: ...

    def serialize(self) -> dict[str, Any]: ...

    @classmethod
    def deserialize(cls, serializedData: dict[str, Any]) -> "EpisodeBase": ...


@dataclass(frozen=True)
class _Steps:
    observations: Observation
    actions: NDArray
    rewards: NDArray

    @property
    def observation_signature(self) -> Signature:
        """The dtypes and shapes of one step's observation."""
        return signature_of(self.observations, batched=True)

    @property
    def action_signature(self) -> Signature:
        """The dtype and shape of one step's action."""
        return signature_of(self.actions, batched=True)

    @property
    def reward_signature(self) -> Signature:
        """The dtype and shape of one step's reward."""
        return signature_of(self.rewards, batched=True)


@dataclass(frozen=True)
class Episode(_Steps):
    """An episode of T steps, each with an observation, the action taken in it, and the reward.

    Args:
        observations: (T, ...), or a tuple or dict of such arrays. Images are (T, C, H, W).
        actions: (T, A), or (T, 1) indices.
        rewards: (T, 1).
        terminated: True if the episode reached a terminal state, and False if it was truncated, or
            "cut off", for example by a time limit.
        final_observation: The observation after the last action. Without it, the last step of a
            truncated episode starts no transition.
        extras: Further columns by name, each (T, ...).
        id: The episode's name in its source. It decides on which side ``split`` puts the episode.
    """

    terminated: bool
    final_observation: Observation | None = field(default=None, kw_only=True)
    extras: Mapping[str, NDArray] = field(default_factory=dict, kw_only=True)
    id: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("observations", "actions", "rewards", "final_observation"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, trees.as_arrays(value))

    def size(self) -> int:
        """Return T, the number of steps."""
        return len(self.actions)

    def __len__(self) -> int:
        return self.size()

    @property
    def transition_count(self) -> int:
        """The number of transitions: T, or T - 1 if truncated without a final observation."""
        return self.size() - (not self.terminated and self.final_observation is None)

    def compute_return(self) -> float:
        """Return the undiscounted sum of the rewards."""
        return float(np.sum(self.rewards, dtype=np.float64))

    def serialize(self) -> dict[str, Any]:
        """Return the fields as a dict, without the optional fields that are empty."""
        data = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        data["extras"] = self.extras or None
        optional = ("final_observation", "extras", "id")
        return {k: value for k, value in data.items() if value is not None or k not in optional}

    @classmethod
    def deserialize(cls, serializedData: dict[str, Any]) -> "Episode":
        """Return the episode for a dict that ``serialize`` returned."""
        names = {entry.name for entry in fields(cls)} & serializedData.keys()
        return cls(**{name: serializedData[name] for name in names})


def final_observation_of(episode: EpisodeBase) -> Any:
    """Return the episode's final observation, or ``None``. A user's class may lack the field."""
    return getattr(episode, "final_observation", None)


def id_of(episode: EpisodeBase) -> str | None:
    """Return the episode's id as text, or ``None`` if it has none."""
    value = getattr(episode, "id", None)
    return None if value is None else str(value)


def extras_of(episode: EpisodeBase) -> dict[str, NDArray]:
    """Return the episode's extra columns as a new dict. A user's class may lack the field."""
    return dict(getattr(episode, "extras", {}))


@dataclass(frozen=True)
class Transition:
    """One step of an episode, and the state that followed ``interval`` steps later.

    Args:
        next_observation: The observation ``interval`` steps later, or zeros after a terminal step.
        next_action: The action taken in ``next_observation``, or zeros if none was taken.
        terminal: 1 if the episode terminated within the transition, and otherwise 0.
        rewards_to_go: (steps left, 1), the rewards from this step to the end of the episode.
        gamma: If it is set, ``reward`` is the sum of the first ``interval`` rewards, discounted by
            this factor.
        cut_off: Whether ``next_observation`` is the final observation of a truncated episode.
        action_masks: (steps left, A), the masks from this step on. Row ``interval`` is the mask of
            ``next_observation``.
        extras: The episode's extra columns at this step.
    """

    observation: Observation
    action: NDArray
    reward: NDArray
    next_observation: Observation
    next_action: NDArray
    terminal: float
    interval: int
    rewards_to_go: NDArray
    gamma: float | None = field(default=None, kw_only=True)
    cut_off: bool = field(default=False, kw_only=True)
    action_masks: NDArray | None = field(default=None, kw_only=True)
    extras: Mapping[str, NDArray] = field(default_factory=dict, kw_only=True)

    @property
    def observation_signature(self) -> Signature:
        """The dtypes and shapes of the observation."""
        return signature_of(self.observation)

    @property
    def action_signature(self) -> Signature:
        """The dtype and shape of the action."""
        return signature_of(self.action)

    @property
    def reward_signature(self) -> Signature:
        """The dtype and shape of the reward."""
        return signature_of(self.reward)


@dataclass(frozen=True)
class PartialTrajectory(_Steps):
    """A window of L = ``length`` steps, padded with zeros on the left.

    ``rewards``, ``returns_to_go`` and ``terminals`` are (L, 1). ``timesteps`` (L,) start at 1,
    and ``masks`` (L,) are 0 on the padding. ``action_masks`` are (L, A).
    """

    returns_to_go: NDArray
    terminals: NDArray
    timesteps: NDArray
    masks: NDArray
    length: int
    action_masks: NDArray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return self.length

    def get_transition_count(self) -> int:
        """Return L if the window ends in a terminal step, and otherwise L - 1."""
        return self.length - (not self.terminals[-1].any())
