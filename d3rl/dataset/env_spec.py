"""``EnvSpec``, which gives ``TransitionData`` and ``TrajectoryData`` the shapes of an env."""

import copy
from typing import Any

import numpy as np

from d3rl.dataset.validation import as_numbers
from d3rl.types import NDArray


class EnvSpec:
    """An observation space and an action space, from gymnasium or gym.

    The values of each space must be numbers or single arrays.

    Attributes:
        obs_shape: The shape of one observation; (1,) for a scalar.
        action_shape: The shape of one action; () for a scalar.
    """

    def __init__(self, obs_space: Any, action_space: Any) -> None:
        self.obs_space, self.action_space = obs_space, action_space
        observation = np.atleast_1d(_example(obs_space, "obs_space"))
        action = _example(action_space, "action_space")
        self.obs_shape, self.action_shape = observation.shape, action.shape
        self._dtypes = observation.dtype, action.dtype

    def __repr__(self) -> str:
        return f"EnvSpec({self.obs_space}, {self.action_space})"


def _example(space: Any, name: str) -> NDArray:
    if not hasattr(space, "sample"):
        raise ValueError(f"{name} must be a gymnasium or gym space, but it is {space!r}.")
    # Sampling from a copy leaves the user's random sequence as it was.
    value = as_numbers(copy.deepcopy(space).sample(), f"The values of {name}, {space},")
    return value.astype(getattr(space, "dtype", None) or value.dtype)
