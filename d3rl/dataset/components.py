"""Episodes, their parts, and descriptions of what they hold."""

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
    """The dtype and shape of each array of one step; a dict's arrays go by sorted key."""

    dtype: Sequence[np.dtype[Any]]
    shape: Sequence[Sequence[int]]
    _structure: trees.Structure | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )

    def sample(self) -> Sequence[NDArray]:
        """One random array for each entry."""
        pairs = zip(self.dtype, self.shape, strict=True)
        return [np.asarray(np.random.random(tuple(shape)), dtype) for dtype, shape in pairs]


def signature_of(tree: Any, batched: bool = False) -> Signature:
    """Describe one step, or with ``batched`` one row of many."""
    arrays = trees.leaves(tree)
    return Signature(
        [array.dtype for array in arrays],
        [array.shape[batched:] for array in arrays],
        _structure=trees.structure(tree),
    )


def nested(signature: Signature, parts: Sequence[Any]) -> Any:
    """Arrange one value per entry of ``signature`` as the data itself is arranged."""
    if signature._structure is not None:
        return optree.tree_unflatten(signature._structure, parts)
    return parts[0] if len(parts) == 1 else tuple(parts)


def shape_of(signature: Signature) -> Shape:
    return trees.as_shape(nested(signature, signature.shape))


@dataclass(frozen=True)
class DatasetInfo:
    """What a dataset holds. ``action_size`` counts discrete actions, or continuous dimensions.

    ``ambiguous_actions`` marks whole-numbered floats that were taken as discrete, but that a
    continuous algorithm may train on too. Without ``has_rewards`` the rewards are zeros, and only
    imitation can train. ``metadata`` is what the source told besides, as plain JSON values.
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
    """What a buffer needs of an episode; see ``Episode``."""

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
        return signature_of(self.observations, batched=True)

    @property
    def action_signature(self) -> Signature:
        return signature_of(self.actions, batched=True)

    @property
    def reward_signature(self) -> Signature:
        return signature_of(self.rewards, batched=True)


@dataclass(frozen=True)
class Episode(_Steps):
    """T steps: each is an observation, the action taken in it, and that action's reward.

    Args:
        observations: (T, ...), or a tuple or dict of such arrays. Images are (T, C, H, W).
        actions: (T, A), or (T, 1) indices.
        rewards: (T, 1).
        terminated: True if the episode ended by itself, False if it was cut off.
        final_observation: What followed the last action. It gives a cut-off episode its last
            transition.
        extras: More columns, each (T, ...).
        id: What the source calls the episode. It decides the episode's side in ``split``.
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
        """T, the number of steps."""
        return len(self.actions)

    def __len__(self) -> int:
        return self.size()

    @property
    def transition_count(self) -> int:
        """T, or T - 1 if nothing is known of what followed the last action."""
        return self.size() - (not self.terminated and self.final_observation is None)

    def compute_return(self) -> float:
        """The undiscounted sum of the rewards."""
        return float(np.sum(self.rewards, dtype=np.float64))

    def serialize(self) -> dict[str, Any]:
        """The fields by name, without the optional ones that are empty."""
        data = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        data["extras"] = self.extras or None
        optional = ("final_observation", "extras", "id")
        return {k: value for k, value in data.items() if value is not None or k not in optional}

    @classmethod
    def deserialize(cls, serializedData: dict[str, Any]) -> "Episode":
        """The inverse of ``serialize``."""
        names = {entry.name for entry in fields(cls)} & serializedData.keys()
        return cls(**{name: serializedData[name] for name in names})


def final_observation_of(episode: EpisodeBase) -> Any:
    return getattr(episode, "final_observation", None)


def id_of(episode: EpisodeBase) -> str | None:
    """Return the episode's id as text, or ``None`` if it has none."""
    value = getattr(episode, "id", None)
    return None if value is None else str(value)


def extras_of(episode: EpisodeBase) -> dict[str, NDArray]:
    return dict(getattr(episode, "extras", {}))


@dataclass(frozen=True)
class Transition:
    """One step and what followed it ``interval`` steps later.

    After a terminal step, ``next_observation`` and ``next_action`` are zeros. ``rewards_to_go``
    is (steps left, 1). If ``gamma`` is set, ``reward`` is the discounted sum of the first
    ``interval`` of them. ``cut_off`` marks a ``next_observation`` that is the episode's final
    one, in which no action was taken. ``action_masks`` (steps left, A) are those from this step
    on, so the next observation's is row ``interval``.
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
        return signature_of(self.observation)

    @property
    def action_signature(self) -> Signature:
        return signature_of(self.action)

    @property
    def reward_signature(self) -> Signature:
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
        """L if the window ends in a terminal step, else L - 1."""
        return self.length - (not self.terminals[-1].any())
