"""Batches as scaled tensors on a device."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from d3rl.core import trees
from d3rl.core.devices import upload
from d3rl.dataset import TrajectoryMiniBatch, TransitionMiniBatch
from d3rl.dataset.flat_steps import Steps
from d3rl.dataset.masks import or_anything
from d3rl.dataset.memo import EpisodeMemo
from d3rl.preprocessing import ActionScaler, ObservationScaler, RewardScaler, Scaler
from d3rl.types import NDArray, TorchObservation


def to_tensors(tree: Any, device: str, scaler: Scaler | None = None) -> Any:
    """Return a tree of arrays as float32 tensors on ``device``, transformed by ``scaler``."""

    def convert(array: NDArray | Tensor) -> Tensor:
        if isinstance(array, Tensor):  # gathered on the device
            return array
        floats = np.ascontiguousarray(array, np.float32)
        return upload(torch.from_numpy(floats if floats.flags.writeable else floats.copy()), device)

    return scale(scaler, trees.apply(convert, tree))


def scale(scaler: Scaler | None, tensors: Any) -> Any:
    return scaler.transform(tensors) if scaler else tensors


def unscale(scaler: Scaler | None, values: Tensor) -> Tensor:
    return scaler.reverse_transform(values) if scaler else values


class TorchBatch:
    """A frozen dataclass of tensors, with a ``device``. Its ``numpy_batch`` may be ``None``."""

    device: str

    @property
    def _rows(self) -> int:
        """The number of rows that a network sees: B, or B * L for sequences."""
        return int(vars(self)["actions"].shape[:-1].numel())

    def copy_(self, src: "TorchBatch") -> None:
        """Overwrite the tensors in place."""
        theirs = src._tensors()
        for name, ours in self._tensors().items():
            if ours is not None and theirs[name] is not None:
                trees.apply(Tensor.copy_, ours, theirs[name])

    def _part(self, rows: slice) -> "TorchBatch":
        """Return some rows, as views of this batch."""
        tensors = trees.apply(lambda tensor: tensor[rows], self._tensors())
        return cast(TorchBatch, cast(Any, type(self))(**tensors, device=self.device))

    def _layout(self) -> Hashable:
        """Return a value that is equal for batches with the same fields, shapes and dtypes."""
        tensors = self._tensors()
        return trees.structure(tensors), *((x.shape, x.dtype) for x in trees.leaves(tensors))

    def _inputs(self) -> list[Tensor]:
        """Return the tensors as a compiled graph takes them."""
        return [tensor.contiguous() for tensor in trees.leaves(self._tensors())]

    def _learned(self) -> list[Tensor]:
        """Return the features among the observations whose encoder is being fine-tuned."""
        return [x for x in trees.leaves(vars(self).get("observations")) if x.requires_grad]

    def _tensors(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("device", "numpy_batch")}


@dataclass(frozen=True)
class TorchMiniBatch(TorchBatch):
    """A ``TransitionMiniBatch`` on a device, scaled. ``returns_to_go`` is (B, 1).

    ``extras`` has the dataset's extra columns, not scaled, and whatever a learner's
    ``before_update`` adds. ``cut_off`` (B, 1) is as in the NumPy batch.

    ``action_masks``, ``next_action_masks`` and ``td_weights`` are ``None`` without action masks.
    Both masks are (B, A) booleans, and no row is empty. ``td_weights`` (B, 1) turn the mean of a TD
    loss into its mean over the rows whose next mask is known, or not needed.
    """

    observations: TorchObservation
    actions: Tensor
    rewards: Tensor
    next_observations: TorchObservation
    next_actions: Tensor
    returns_to_go: Tensor
    terminals: Tensor
    intervals: Tensor
    device: str
    numpy_batch: TransitionMiniBatch | None = None
    extras: Mapping[str, Tensor] = field(default_factory=dict, kw_only=True)
    cut_off: Tensor | None = field(default=None, kw_only=True)
    action_masks: Tensor | None = field(default=None, kw_only=True)
    next_action_masks: Tensor | None = field(default=None, kw_only=True)
    td_weights: Tensor | None = field(default=None, kw_only=True)

    @classmethod
    def from_batch(
        cls,
        batch: TransitionMiniBatch,
        gamma: float,
        compute_returns_to_go: bool,
        device: str,
        observation_scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
        reward_scaler: RewardScaler | None = None,
    ) -> "TorchMiniBatch":
        """Move and scale ``batch``. Its ``returns_to_go`` are zeros unless they are asked for."""
        rewards = _scaled_rewards(batch, device, reward_scaler)
        return cls(
            observations=to_tensors(batch.observations, device, observation_scaler),
            actions=to_tensors(batch.actions, device, action_scaler),
            rewards=rewards,
            next_observations=to_tensors(batch.next_observations, device, observation_scaler),
            next_actions=to_tensors(batch.next_actions, device, action_scaler),
            returns_to_go=(
                to_tensors(returns_to_go(batch, gamma, reward_scaler, EpisodeMemo()), device)
                if compute_returns_to_go
                else torch.zeros_like(rewards)
            ),
            terminals=to_tensors(batch.terminals, device),
            intervals=to_tensors(batch.intervals, device),
            device=device,
            numpy_batch=batch,
            extras={name: _as_extra(column, device) for name, column in batch.extras.items()},
            cut_off=None if batch.cut_off is None else to_tensors(batch.cut_off, device),
            action_masks=_as_flags(batch.action_masks, device),
            next_action_masks=_as_flags(batch.next_action_masks, device),
            td_weights=_td_weights(batch, gamma, device),
        )

    def discounts(self, gamma: float) -> Tensor:
        """Return the weight of the next state's value, (B, 1): 0 after a terminal step."""
        discounts: Tensor = gamma**self.intervals * (1 - self.terminals)
        return discounts


@dataclass(frozen=True)
class TorchTrajectoryMiniBatch(TorchBatch):
    """A ``TrajectoryMiniBatch`` on a device, scaled: B windows of L steps.

    ``timesteps`` and ``masks`` are (B, L); rewards, returns and terminals are (B, L, 1).
    ``action_masks`` are (B, L, A) booleans that allow anything on the padding, or ``None``.
    """

    observations: TorchObservation
    actions: Tensor
    rewards: Tensor
    returns_to_go: Tensor
    terminals: Tensor
    timesteps: Tensor
    masks: Tensor
    device: str
    numpy_batch: TrajectoryMiniBatch | None = None
    action_masks: Tensor | None = field(default=None, kw_only=True)

    @classmethod
    def from_batch(
        cls,
        batch: TrajectoryMiniBatch,
        device: str,
        observation_scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
        reward_scaler: RewardScaler | None = None,
    ) -> "TorchTrajectoryMiniBatch":
        """Move and scale ``batch``. A return-to-go is scaled as if it were one reward."""
        return cls(
            observations=to_tensors(batch.observations, device, observation_scaler),
            actions=to_tensors(batch.actions, device, action_scaler),
            rewards=to_tensors(batch.rewards, device, reward_scaler),
            returns_to_go=to_tensors(batch.returns_to_go, device, reward_scaler),
            terminals=to_tensors(batch.terminals, device),
            timesteps=upload(torch.tensor(batch.timesteps, dtype=torch.long), device),
            masks=to_tensors(batch.masks, device),
            device=device,
            numpy_batch=batch,
            action_masks=_as_flags(batch.action_masks, device),
        )

    def to_transition_batch(self) -> tuple[TorchMiniBatch, Tensor]:
        """Return the B * (L - 1) transitions in the windows, and their masks (B * (L - 1), 1)."""

        def rows(steps: slice, tree: Any) -> Any:
            return trees.apply(lambda part: part[:, steps].flatten(0, 1), tree)

        now, following = partial(rows, slice(-1)), partial(rows, slice(1, None))
        transitions = TorchMiniBatch(
            observations=now(self.observations),
            actions=now(self.actions),
            rewards=now(self.rewards),
            next_observations=following(self.observations),
            next_actions=following(self.actions),
            returns_to_go=now(self.returns_to_go),
            terminals=now(self.terminals),
            intervals=torch.ones_like(now(self.rewards)),
            device=self.device,
        )
        return transitions, now(self.masks).view(-1, 1)


@dataclass(frozen=True)
class TorchChunks(TorchBatch):
    """A ``ChunkMiniBatch`` on a device, scaled."""

    observations: TorchObservation
    actions: Tensor
    masks: Tensor
    device: str


@dataclass(frozen=True)
class TorchGoals(TorchBatch):
    """A ``GoalMiniBatch`` on a device, scaled. States and goals have only their own parts."""

    observations: TorchObservation
    actions: Tensor
    next_observations: TorchObservation
    actor_goals: TorchObservation
    value_goals: Any
    reached: Any
    subgoals: Any
    waypoints: Any
    device: str

    @property
    def rewards(self) -> Tensor:
        """(B, 1): 0 at the value goal, and -1 elsewhere."""
        rewards: Tensor = self.reached - 1
        return rewards

    def discounts(self, gamma: float) -> Tensor:
        """Return the weight of the next state's value, (B, 1): 0 at the value goal."""
        discounts: Tensor = gamma * (1 - self.reached)
        return discounts


@dataclass(frozen=True)
class TorchRows(TorchBatch):
    """Any tree of tensors with one row for each example, for a learner that is not a policy."""

    columns: Any
    device: str

    @property
    def _rows(self) -> int:
        return trees.row_count(self.columns)


def _as_extra(column: NDArray, device: str) -> Tensor:
    """Flags stay booleans and whole numbers become int64, so that ids keep their values."""
    dtype = {"b": np.bool_, "i": np.int64, "u": np.int64}.get(column.dtype.kind, np.float32)
    return upload(torch.from_numpy(np.array(column, dtype)), device)


def _as_flags(masks: NDArray | None, device: str) -> Tensor | None:
    return None if masks is None else upload(torch.from_numpy(or_anything(masks)), device)


def _td_weights(batch: TransitionMiniBatch, gamma: float, device: str) -> Tensor | None:
    if batch.action_masks is None:
        return None
    known = batch.knows_next_masks(gamma)[:, None]
    weights: Tensor = to_tensors(known * len(known) / max(known.sum(), 1), device)
    return weights


def _scaled_rewards(batch: TransitionMiniBatch, device: str, scaler: RewardScaler | None) -> Tensor:
    rewards: Tensor = to_tensors(batch.rewards, device)
    if scaler is None:
        return rewards
    scaled: Tensor = scaler.transform(rewards)
    if batch.reward_terms is None:
        return scaled
    each, weights = to_tensors(tuple(batch.reward_terms), device)
    stepwise = (scaler.transform(each.reshape(-1, 1)).view_as(each) * weights).sum(1, keepdim=True)
    # A reward that the user has replaced is no longer the sum of its terms.
    terms = each * weights
    intact = (terms.sum(1, keepdim=True) - rewards).abs() <= 1e-5 * terms.abs().sum(1, keepdim=True)
    return torch.where(intact, stepwise, scaled)


def returns_to_go(
    batch: TransitionMiniBatch, gamma: float, scaler: Scaler | None, memo: EpisodeMemo
) -> NDArray:
    """Return the discounted sum of the scaled rewards from each transition on, (B, 1)."""

    def scaled(rewards: NDArray) -> NDArray:
        return np.ravel(rewards if scaler is None else scaler.transform_numpy(rewards))

    def tail_sums(rewards: NDArray) -> NDArray:
        return Steps(np.array([len(rewards)])).tail_sums(scaled(rewards), gamma)[:, None]

    settings = (gamma, id(scaler), repr(getattr(scaler, "__dict__", None)))
    known = memo.look_up(
        batch.transitions, settings, lambda picker, steps: picker.returns_to_go(steps, tail_sums)
    )
    if known is not None:
        return known
    each = (scaled(transition.rewards_to_go) for transition in batch.transitions)
    return np.array([[gamma ** np.arange(len(rewards)) @ rewards] for rewards in each])
