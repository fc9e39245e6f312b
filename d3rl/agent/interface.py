"""The way from raw input to the networks' tensors, and from their outputs back."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d3rl import export
from d3rl.agent.config import LearnableConfig
from d3rl.agent.vision.shared import Vision, VisionMap
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset import TrajectoryMiniBatch, TransitionMiniBatch, raw_inputs
from d3rl.dataset.action_parts import as_indices
from d3rl.dataset.cameras import check_levels, with_levels
from d3rl.dataset.goal_parts import goal_of, state_of
from d3rl.dataset.masks import ACTION_MASK, FOR_DISCRETE_ONLY, as_mask, check_allowed
from d3rl.dataset.memo import EpisodeMemo
from d3rl.dataset.samplers.chunks import CHUNK, ChunkMiniBatch
from d3rl.dataset.samplers.goals import GoalMiniBatch
from d3rl.dataset.samplers.steps import POLICY_ACTIONS
from d3rl.dataset.schema import Schema
from d3rl.engine import batches
from d3rl.engine.batches import TorchBatch, TorchMiniBatch, scale, to_tensors, unscale
from d3rl.engine.impl import ImplBase
from d3rl.preprocessing import Scaler
from d3rl.preprocessing.one_hot import OneHotObservationScaler, raw_shape
from d3rl.types import NDArray, Observation, PathLike, Shape


@dataclass(slots=True)
class Interface:
    """Checks and scales what goes into the networks ``impl``, and unscales what comes out.

    Training, prediction and export all go through it. Its state is saved with the model: the
    scalers in ``config``, the ``schema``, and any pretrained ``vision``. ``name`` is the
    algorithm's, for messages.
    """

    name: str
    action_type: ActionSpace
    config: LearnableConfig
    schema: Schema
    impl: ImplBase
    vision: Vision | None

    @property
    def observation_shape(self) -> Shape:
        """The shape of one raw observation. The networks may get flags or features instead."""
        return raw_shape(
            self.one_hot, self.vision.shape if self.vision else self.impl.observation_shape
        )

    @property
    def observation_map(self) -> Any:
        """What transforms tensors of raw observations into the networks' inputs, if anything."""
        scaler = self.config.observation_scaler or None
        return VisionMap(self.vision, scaler) if self.vision else scaler

    @property
    def one_hot(self) -> OneHotObservationScaler | None:
        scaler = self.config.observation_scaler
        return scaler if isinstance(scaler, OneHotObservationScaler) else None

    def checked(self, x: Observation, leading_axes: int = 1) -> Any:
        """Return ``x`` as finite raw arrays (B, ...), or for 2 ``leading_axes`` (B, H, ...).

        Images that a transform has brought into [0, 1] go back to 0..255, as in training.
        """
        arrays = raw_inputs.observations(x, self.observation_shape, leading_axes)
        if self.one_hot:
            self.one_hot.check(arrays)
        return (
            self.vision.with_levels(arrays)
            if self.vision
            else with_levels(arrays, self.schema.cameras)
        )

    def observations(self, x: Observation) -> Any:
        """Return raw observations (B, ...) as checked and scaled tensors."""
        return to_tensors(self.checked(x), self.impl.device, self.observation_map)

    def actions(self, action: NDArray, count: int, discrete: bool) -> Tensor:
        """Return ``count`` raw actions as checked tensors: indices, or scaled (B, A)."""
        action = as_indices(self.schema.action_parts, action)
        checked = raw_inputs.actions(action, count, self.impl.action_size, discrete)
        actions: Tensor = to_tensors(checked, self.impl.device, self.config.action_scaler)
        return actions.long() if discrete else actions

    def raw_actions(self, actions: Tensor) -> Tensor:
        """Return the networks' actions in the user's units, or indices (B,) as parts (B, K)."""
        parts = self.schema.action_parts
        return parts.decode(actions) if parts else unscale(self.config.action_scaler, actions)

    def raw_values(self, values: Tensor) -> NDArray:
        """Return the critics' outputs in the units of the rewards, or of the reward scaler."""
        return (values * float(self.config.reward_unit)).cpu().numpy()

    def mask(self, action_mask: Any, *rows: int) -> Tensor | None:
        """Return a user's action mask as checked booleans (*rows, A) on the device."""
        if action_mask is None:
            self._warn_of_missing_mask()
            return None
        self._require_discrete()
        mask = as_mask(action_mask, (*rows, self.impl.action_size))
        return torch.from_numpy(mask).to(self.impl.device)

    def tensors(self, batch: Any, returns_memo: EpisodeMemo | None = None) -> TorchBatch:
        """Return a sampler's raw batch as checked and scaled tensors on the device.

        Transitions get their returns-to-go only if there is a ``returns_memo`` to keep them in.
        """
        c, device, size = self.config, self.impl.device, self.impl.action_size
        if self.action_type == ActionSpace.CONTINUOUS and batch.actions.shape[-1] != size:
            raise ValueError(f"The model takes actions (..., {size}), not {batch.actions.shape}.")
        if self.one_hot:
            self.one_hot.check(batch.observations)
        if isinstance(batch, TrajectoryMiniBatch):
            real = batch.masks > 0
            self._note_masks(trees.take(batch.action_masks, real), batch.actions[real])
            return batches.TorchTrajectoryMiniBatch.from_batch(batch, device, *self._scalers)
        if not torch.is_tensor(trees.leaves(batch.observations)[0]):  # a GPU would have to wait
            self._check_levels(batch.observations)
        if isinstance(batch, GoalMiniBatch):
            return self._goals(batch)
        if isinstance(batch, ChunkMiniBatch):
            x, actions, masks = to_tensors(tuple(vars(batch).values()), device)
            x = by_step(scale, self.observation_map, x)
            return batches.TorchChunks(x, by_step(scale, c.action_scaler, actions), masks, device)
        return self._transitions(batch, returns_memo)

    def example_inputs(self, shape: Shape, prefix: str) -> tuple[dict[str, Tensor], Any]:
        """Return an exported file's observation inputs by name, and the structure of their tree."""
        example = export.example(shape, self.impl.device)
        arrays = {f"{prefix}_{i}": array for i, array in enumerate(trees.leaves(example))}
        return arrays, trees.structure(example)

    def example_mask(self, wanted: bool | None) -> dict[str, Tensor]:
        """Return an exported file's mask input by name, or nothing if it is to have none."""
        if not isinstance(wanted, bool | None):
            raise ValueError(f"action_mask must be True, False or None, but it is {wanted!r}.")
        if not (self.schema.has_masks if wanted is None else wanted):
            return {}
        self._require_discrete()
        return {ACTION_MASK: export.example((self.impl.action_size,), self.impl.device).round()}

    def export(
        self,
        fname: PathLike,
        policy: Callable[..., Tensor],
        inputs: Mapping[str, Tensor],
        raw_columns: bool | None,
    ) -> None:
        """Write ``policy`` as a file that takes ``inputs``, or a table's columns in their place."""
        table, is_onnx = self.schema.table, Path(fname).suffix.lower() == ".onnx"
        is_possible = table is not None and is_onnx and self.schema.n_frames == 1
        if raw_columns and not is_possible:
            raise ValueError(
                "raw_columns needs an .onnx file, and a model that was trained on the single rows "
                "of a table. Leave it out."
            )
        facts = table.names() | {"encoding": table.to_json()} if table else {}
        notes = {key: json.dumps(values) for key, values in facts.items()}
        columns = table if is_possible and raw_columns is not False else None
        networks = self.impl.modules.get_torch_modules()
        networks |= {"vision": self.vision} if self.vision else {}
        export.save(fname, policy, inputs, networks, notes, columns)

    def require_learning_with_masks(self) -> None:
        """Raise unless the networks can be trained on batches with action masks."""
        self._require_discrete()
        if not self.impl.obeys_masks:
            raise ValueError(
                f"There are action masks, but {type(self.impl).__name__} would ignore them. "
                "Give its inner_predict_best_action a parameter action_mask=None and use the "
                "batch's masks in its losses, or take the masks out of the data."
            )

    @property
    def _scalers(self) -> tuple[Any, Any, Any]:
        return self.observation_map, self.config.action_scaler, self.config.reward_map

    def _check_levels(self, x: Any) -> None:
        if self.vision:
            check_levels(cameras := self.vision.raw_cameras(x), tuple(cameras), "batch")
        else:
            check_levels(x, self.schema.cameras, "batch")

    def _goals(self, batch: GoalMiniBatch) -> batches.TorchGoals:
        device, scaler = self.impl.device, self.observation_map

        def part(of: Callable[[Any], Any], x: Any) -> Any:
            return None if x is None else of(to_tensors(x, device, scaler))

        return batches.TorchGoals(
            observations=part(state_of, batch.observations),
            actions=to_tensors(batch.actions, device, self.config.action_scaler),
            next_observations=part(state_of, batch.next_observations),
            actor_goals=part(goal_of, batch.actor_goals),
            value_goals=part(goal_of, batch.value_goals),
            reached=to_tensors(batch.reached, device),
            subgoals=part(goal_of, batch.subgoals),
            waypoints=part(state_of, batch.waypoints),
            device=device,
        )

    def _transitions(self, batch: TransitionMiniBatch, memo: EpisodeMemo | None) -> TorchMiniBatch:
        if batch.action_masks is None and ACTION_MASK in batch.extras:
            raise ValueError("Give a batch its masks as action_masks= and next_action_masks=.")
        self._note_masks(batch.action_masks, batch.actions)
        c, device, width = self.config, self.impl.device, np.shape(batch.actions)[-1]
        tensors = TorchMiniBatch.from_batch(batch, c.gamma, False, device, *self._scalers)
        changes: dict[str, Any] = {}
        if memo is not None:
            returns = batches.returns_to_go(batch, c.gamma, c.reward_map, memo)
            changes["returns_to_go"] = to_tensors(returns, device)
        if CHUNK in batch.extras:
            changes["actions"] = self._flat_actions(batch.extras[CHUNK], width)
        if POLICY_ACTIONS in batch.extras:
            scaled = self._flat_actions(batch.extras[POLICY_ACTIONS], width)
            changes["extras"] = {**tensors.extras, POLICY_ACTIONS: scaled}
        return replace(tensors, **changes) if changes else tensors

    def _flat_actions(self, actions: NDArray, width: int) -> Tensor:
        """Return one or several raw actions of ``width`` numbers in each row, scaled, (B, -1)."""
        rows = to_tensors(actions.reshape(-1, width), self.impl.device, self.config.action_scaler)
        return torch.reshape(rows, (len(actions), -1))

    def _note_masks(self, masks: NDArray | None, actions: NDArray) -> None:
        """Check the masks (B, A) of the ``actions`` (B, 1) that an update is about to learn."""
        if masks is None:
            self._warn_of_missing_mask()
            return
        self.require_learning_with_masks()
        name = "The batch's action mask"
        check_allowed(as_mask(masks, (len(actions), self.impl.action_size), name), actions, name)
        self.schema.has_masks = True

    def _require_discrete(self) -> None:
        if self.action_type == ActionSpace.CONTINUOUS:
            raise ValueError(FOR_DISCRETE_ONLY)

    def _warn_of_missing_mask(self) -> None:
        if self.schema.has_masks and not self.schema.has_warned_of_masks:
            warn(
                f"This {self.name} was trained with action masks, and now has none, so it may "
                "choose actions that it has learned nothing about. Pass action_mask=, or give the "
                "data or the env its masks. To allow every action, pass ones."
            )
            self.schema.has_warned_of_masks = True


def by_step(apply: Any, scaler: Scaler | None, tree: Any) -> Any:
    """Call ``scale`` or ``unscale``, which take rows, on tensors (B, steps, ...)."""
    steps = trees.leaves(tree)[0].shape[1]
    rows = apply(scaler, trees.apply(lambda part: part.flatten(0, 1), tree))
    return trees.apply(lambda part: part.unflatten(0, (-1, steps)), rows)
