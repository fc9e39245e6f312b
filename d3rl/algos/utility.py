"""What comes before training: checking the action space, and fitting the scalers."""

from collections.abc import Iterable, Iterator
from typing import Any

from d3rl.base import SCALERS, LearnableBase, LearnableConfig, is_unfitted
from d3rl.constants import (
    CONTINUOUS_ACTION_SPACE_MISMATCH_ERROR,
    DISCRETE_ACTION_SPACE_MISMATCH_ERROR,
    ActionSpace,
)
from d3rl.core import configs
from d3rl.dataset import DatasetInfo, ReplayBufferBase
from d3rl.dataset.spaces import env_actions, one_copy
from d3rl.logging import LOG
from d3rl.preprocessing import Scaler
from d3rl.types import GymEnv

__all__ = [
    "assert_action_space_with_dataset",
    "assert_action_space_with_env",
    "build_scalers_with_env",
    "build_scalers_with_trajectory_slicer",
    "build_scalers_with_transition_picker",
]

Algo = LearnableBase[Any, Any]


class ActionSpaceMismatchError(AssertionError, ValueError):
    """A ``ValueError`` that programs written for d3rlpy's ``assert`` still catch."""


def assert_action_space_with_dataset(algo: Algo, dataset_info: DatasetInfo) -> None:
    """Raise unless ``algo`` handles the dataset's kind of action."""
    if not dataset_info.ambiguous_actions:
        _require(
            algo, dataset_info.action_space, " If that is wrong, give the dataset action_space=."
        )


def assert_action_space_with_env(algo: Algo, env: GymEnv) -> None:
    """Raise unless ``algo`` handles the env's kind of action."""
    _require(algo, env_actions(env).space, "")


def build_scalers_with_transition_picker(algo: Algo, dataset: ReplayBufferBase) -> None:
    """Fit the scalers that are not built to the dataset's transitions."""
    for scaler in unbuilt_scalers(algo, SCALERS):
        scaler.fit_with_transition_picker(dataset.episodes, dataset.transition_picker)


def build_scalers_with_trajectory_slicer(algo: Algo, dataset: ReplayBufferBase) -> None:
    """Fit the scalers that are not built to the dataset's trajectories."""
    for scaler in unbuilt_scalers(algo, SCALERS):
        scaler.fit_with_trajectory_slicer(dataset.episodes, dataset.trajectory_slicer)


def build_scalers_with_env(algo: Algo, env: GymEnv) -> None:
    """Fit the observation and action scalers, if they are not built, to the env's spaces."""
    for scaler in unbuilt_scalers(algo, ["observation_scaler", "action_scaler"]):
        scaler.fit_with_env(one_copy(env))


def unbuilt_scalers(algo: Algo, names: Iterable[str]) -> Iterator[Scaler]:
    for name in names:
        if is_unfitted(scaler := getattr(algo, name)):
            LOG.debug(f"Fitting the {name.replace('_', ' ')}", **{name: scaler.get_type()})
            yield scaler


def _require(algo: Algo, space: ActionSpace, advice: str) -> None:
    if algo.get_action_type() in (space, ActionSpace.BOTH):
        return
    discrete = space == ActionSpace.DISCRETE
    cause = (
        DISCRETE_ACTION_SPACE_MISMATCH_ERROR if discrete else CONTINUOUS_ACTION_SPACE_MISMATCH_ERROR
    )
    fitting = ", ".join(fitting_algorithms(space))
    raise ActionSpaceMismatchError(f"{cause}{advice} These would fit: {fitting}.")


def fitting_algorithms(space: ActionSpace, has_rewards: bool = True) -> list[str]:
    """The built-in ones that can learn from such data, each as ``"Class (command_name)"``."""
    known = configs.members(LearnableConfig).values()
    algos = [config().create() for config in known if config.__module__.startswith("d3rl.algos")]
    return sorted(
        f"{type(algo).__name__} ({algo.config.get_type()})"
        for algo in algos
        if algo.get_action_type() == space and (has_rewards or not algo._needs_rewards)
        if "Random" not in type(algo).__name__
    )
