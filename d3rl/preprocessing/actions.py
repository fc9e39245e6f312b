"""Action scalers. Policies act within [-1, 1]; the scaler maps that to the real range."""

from dataclasses import dataclass

from d3rl.core.configs import register
from d3rl.dataset.spaces import action_bounds
from d3rl.preprocessing.affine import MinMaxScaler
from d3rl.preprocessing.base import Scaler
from d3rl.types import GymEnv


@dataclass
class ActionScaler(Scaler, kind="action scaler"):
    """Scales continuous actions, (B, A)."""

    _scales = "action"


def register_action_scaler(cls: type[ActionScaler]) -> None:
    """Let models that use ``cls`` be loaded."""
    register(cls)


@dataclass
class MinMaxActionScaler(MinMaxScaler, ActionScaler, type_name="min_max"):
    """Maps [``minimum``, ``maximum``], each (A,), to [-1, 1]."""

    def fit_with_env(self, env: GymEnv) -> None:
        self._fit_bounds(action_bounds(env))
