"""Scalers for observations, actions and rewards. They are saved with the model."""

from d3rl.preprocessing.actions import ActionScaler, MinMaxActionScaler, register_action_scaler
from d3rl.preprocessing.base import Scaler
from d3rl.preprocessing.observations import (
    AutoObservationScaler,
    MinMaxObservationScaler,
    ObservationScaler,
    PixelObservationScaler,
    StandardObservationScaler,
    TupleObservationScaler,
    register_observation_scaler,
)
from d3rl.preprocessing.one_hot import OneHotObservationScaler
from d3rl.preprocessing.rewards import (
    ClipRewardScaler,
    ConstantShiftRewardScaler,
    MinMaxRewardScaler,
    MultiplyRewardScaler,
    ReturnBasedRewardScaler,
    RewardScaler,
    StandardRewardScaler,
    register_reward_scaler,
)

__all__ = [
    "ActionScaler",
    "AutoObservationScaler",
    "ClipRewardScaler",
    "ConstantShiftRewardScaler",
    "MinMaxActionScaler",
    "MinMaxObservationScaler",
    "MinMaxRewardScaler",
    "MultiplyRewardScaler",
    "ObservationScaler",
    "OneHotObservationScaler",
    "PixelObservationScaler",
    "ReturnBasedRewardScaler",
    "RewardScaler",
    "Scaler",
    "StandardObservationScaler",
    "StandardRewardScaler",
    "TupleObservationScaler",
    "register_action_scaler",
    "register_observation_scaler",
    "register_reward_scaler",
]
