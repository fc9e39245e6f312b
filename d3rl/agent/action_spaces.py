"""Refusing data whose kind of action an algorithm does not handle."""

from d3rl.agent.config import LearnableConfig
from d3rl.constants import (
    CONTINUOUS_ACTION_SPACE_MISMATCH_ERROR,
    DISCRETE_ACTION_SPACE_MISMATCH_ERROR,
    ActionSpace,
)
from d3rl.core import configs
from d3rl.dataset import DatasetInfo


class ActionSpaceMismatchError(AssertionError, ValueError):
    """A ``ValueError`` that programs written for d3rlpy's ``assert`` still catch."""


def require_for_dataset(handled: ActionSpace, info: DatasetInfo) -> None:
    """Raise unless an algorithm for ``handled`` actions can learn from the dataset."""
    if not info.ambiguous_actions:
        require(handled, info.action_space, " If that is wrong, give the dataset action_space=.")


def require(handled: ActionSpace, space: ActionSpace, advice: str = "") -> None:
    """Raise unless ``handled`` covers ``space``. The error names the algorithms that would fit."""
    if handled in (space, ActionSpace.BOTH):
        return
    discrete = space == ActionSpace.DISCRETE
    cause = (
        DISCRETE_ACTION_SPACE_MISMATCH_ERROR if discrete else CONTINUOUS_ACTION_SPACE_MISMATCH_ERROR
    )
    fitting = ", ".join(fitting_algorithms(space))
    raise ActionSpaceMismatchError(f"{cause}{advice} These would fit: {fitting}.")


def fitting_algorithms(space: ActionSpace, has_rewards: bool = True) -> list[str]:
    """Return the built-in algorithms for such data, each as ``"Class (command_name)"``."""
    known = configs.members(LearnableConfig).values()
    algos = [config().create() for config in known if config.__module__.startswith("d3rl.algos")]
    return sorted(
        f"{type(algo).__name__} ({algo.config.get_type()})"
        for algo in algos
        if algo.get_action_type() == space and (has_rewards or not algo.needs_rewards)
        if "Random" not in type(algo).__name__
    )
