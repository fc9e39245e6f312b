"""The base of models that act on an observation and a goal."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from d3rl.agent.goals.learner import Config, GoalLearner
from d3rl.agent.learnable import LearnableBase
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.auto import Auto
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.goal_parts import DESIRED_GOAL, goal_of, reaching, shows_desired_goal, state_of
from d3rl.dataset.samplers.base import Sampler
from d3rl.dataset.samplers.goals import GoalMiniBatch, goals
from d3rl.dataset.spaces import env_actions
from d3rl.engine.batches import scale
from d3rl.types import GymEnv, NDArray, PathLike, Shape, TorchObservation

Impl = TypeVar("Impl", bound=GoalLearner[Any])


class GoalAlgoBase(LearnableBase[Impl, Config], Generic[Impl, Config]):
    """A goal-conditioned model. It learns offline, and ignores the rewards.

    Its input ``x`` is a pair ``(observations, goals)`` of raw arrays (B, ...), where a goal is an
    observation to reach. If the observations have an ``achieved_goal``, as in gymnasium's goal
    envs, a goal is only that part. ``x`` may then also be the dict alone, with its
    ``desired_goal``.
    """

    takes_goals, batch_type, structural_setting = True, GoalMiniBatch, "actions"

    def predict(self, x: Any) -> NDArray:
        """Return the best actions, (B, A) or (B,), for ``x = (observations, goals)``."""
        with torch.no_grad():
            return self.data_interface.raw_actions(self._policy(x).mode).cpu().numpy()

    def sample_action(self, x: Any) -> NDArray:
        """Like ``predict``, but drawn from the policy. A continuous one has a deviation of 1."""
        with torch.no_grad():
            return self.data_interface.raw_actions(self._policy(x).sample()).cpu().numpy()

    def save_policy(
        self, fname: PathLike, action_mask: bool | None = None, *, raw_columns: bool | None = None
    ) -> None:
        """Export ``predict``, scalers included: ``.onnx``, ``.pt`` (TorchScript) or ``.pt2``.

        The file takes raw float32 arrays: those of the observations, and then those of the goals.
        """
        if action_mask or raw_columns:
            raise ValueError(f"{type(self).__name__} takes neither action masks nor raw columns.")
        interface = self.data_interface
        shape = interface.observation_shape
        inputs, structure = interface.example_inputs((shape, goal_of(shape)), "input")

        def policy(*arrays: Tensor) -> Tensor:
            x, wanted = structure.unflatten(arrays)
            pair = (scale(interface.observation_map, part) for part in (x, reaching(x, wanted)))
            return interface.raw_actions(self._towards(*pair).mode)

        interface.export(fname, policy, inputs, raw_columns=False)

    def get_action_type(self) -> ActionSpace:
        actions = self._config.actions
        return ActionSpace.BOTH if isinstance(actions, Auto) else ActionSpace[actions.upper()]

    def inner_create_impl(self, observation_shape: Shape, action_size: int) -> None:
        self._take_actions(ActionSpace.CONTINUOUS)  # unless the data or the user has said otherwise
        super().inner_create_impl(observation_shape, action_size)

    def sampler_for(self, dataset: ReplayBufferBase) -> Sampler[GoalMiniBatch]:
        return goals(dataset, self._config.hindsight)

    def check_training_data(self, dataset: ReplayBufferBase) -> None:
        super().check_training_data(dataset)
        self.sampler_for(dataset)  # it refuses episodes that are too short
        if self._check_masks(dataset):
            raise ValueError(
                f"{type(self).__name__} would ignore the action masks. Take them out of the data."
            )

    def fit_open_scalers(self, dataset: ReplayBufferBase) -> None:
        if self._impl is None:
            self._take_actions(dataset.dataset_info.action_space)
        super().fit_open_scalers(dataset)

    def wrapper_for_rows(self, is_live: bool, **options: Any) -> Callable[[], Any] | None:
        raise ValueError(
            f"{type(self).__name__} needs a goal for each row, which logs and tables lack. Call "
            "predict((observations, goals)), or evaluate it in an env that sets goals."
        )

    def _build_for_dataset(self, dataset: ReplayBufferBase) -> None:
        self._discard_networks()
        self._take_actions(dataset.dataset_info.action_space)
        super()._build_for_dataset(dataset)

    def _build_for_env(self, env: GymEnv) -> None:
        self._discard_networks()
        self._take_actions(env_actions(env).space)
        super()._build_for_env(env)

    def _take_actions(self, space: ActionSpace) -> None:
        if isinstance(self._config.actions, Auto):
            self.model_settings.choose(actions=space.name.lower())
        self._check_action_scaler()

    def _policy(self, x: Any) -> Any:
        interface = self.data_interface
        if shows_desired_goal(x):
            x = x, x[DESIRED_GOAL]
        if not isinstance(x, tuple | list) or len(x) != 2:
            raise ValueError(f"{type(self).__name__} acts on a pair: pass (observations, goals).")
        observations = interface.observations(x[0])
        try:
            wanted = interface.observations(reaching(*x))
        except ValueError as error:
            raise ValueError(f"The goals do not fit. {error}") from error
        if len(counts := {trees.row_count(observations), trees.row_count(wanted)}) > 1:
            raise ValueError(f"Give one goal for each observation, not {sorted(counts)} rows.")
        return self._towards(observations, wanted)

    def _towards(self, x: TorchObservation, wanted: TorchObservation) -> Any:
        self.built_learner.set_training(False)
        return self.built_learner.towards(state_of(x), goal_of(wanted))
