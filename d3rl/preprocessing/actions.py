"""Action scalers. Policies act within [-1, 1], and a scaler maps that to the env's units."""

from dataclasses import dataclass

from d3rl.core.configs import register
from d3rl.dataset.spaces import action_bounds
from d3rl.preprocessing.affine import MinMaxScaler
from d3rl.preprocessing.base import Scaler
from d3rl.types import GymEnv


@dataclass
class ActionScaler(Scaler, kind="action scaler"):
    """The base of scalers for continuous actions (B, A)."""

    _scales = "action"


def register_action_scaler(cls: type[ActionScaler]) -> None:
    """Register a subclass under its ``get_type()``, so that models which use it can be loaded."""
    register(cls)


@dataclass
class MinMaxActionScaler(MinMaxScaler, ActionScaler, type_name="min_max"):
    """Maps actions from [``minimum``, ``maximum``] to [-1, 1]. Both bounds are (A,).

    Bounds that you leave out are fitted. An action outside the bounds is not clipped.
    """

    def fit_with_env(self, env: GymEnv) -> None:
        self._fit_bounds(action_bounds(env))
