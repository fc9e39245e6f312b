"""d3rlpy's names for the checks and the fitting of scalers that ``fit`` does by itself."""

from typing import Any

from d3rl.agent import action_spaces, scaling
from d3rl.agent.config import SCALERS
from d3rl.agent.learnable import LearnableBase
from d3rl.dataset import DatasetInfo, ReplayBufferBase
from d3rl.dataset.spaces import env_actions, one_copy
from d3rl.types import GymEnv

__all__ = [
    "assert_action_space_with_dataset",
    "assert_action_space_with_env",
    "build_scalers_with_env",
    "build_scalers_with_trajectory_slicer",
    "build_scalers_with_transition_picker",
]

Algo = LearnableBase[Any, Any]


def assert_action_space_with_dataset(algo: Algo, dataset_info: DatasetInfo) -> None:
    """Raise unless ``algo`` handles the dataset's kind of action."""
    action_spaces.require_for_dataset(algo.get_action_type(), dataset_info)


def assert_action_space_with_env(algo: Algo, env: GymEnv) -> None:
    """Raise unless ``algo`` handles the env's kind of action."""
    action_spaces.require(algo.get_action_type(), env_actions(env).space)


def build_scalers_with_transition_picker(algo: Algo, dataset: ReplayBufferBase) -> None:
    """Fit the scalers that are not built to the dataset's transitions."""
    for scaler in algo.model_settings.scalers_to_fit(*SCALERS):
        scaling.fit_to_transitions(scaler, dataset)


def build_scalers_with_trajectory_slicer(algo: Algo, dataset: ReplayBufferBase) -> None:
    """Fit the scalers that are not built to the dataset's trajectories."""
    for scaler in algo.model_settings.scalers_to_fit(*SCALERS):
        scaler.fit_with_trajectory_slicer(dataset.episodes, dataset.trajectory_slicer)


def build_scalers_with_env(algo: Algo, env: GymEnv) -> None:
    """Fit the observation and action scalers, if they are not built, to the env's spaces."""
    for scaler in algo.model_settings.scalers_to_fit("observation_scaler", "action_scaler"):
        scaler.fit_with_env(one_copy(env))
