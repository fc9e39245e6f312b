"""Enumerations and messages that several packages share."""

from enum import Enum

__all__ = [
    "CONTINUOUS_ACTION_SPACE_MISMATCH_ERROR",
    "DISCRETE_ACTION_SPACE_MISMATCH_ERROR",
    "ActionSpace",
    "LoggingStrategy",
    "PositionEncodingType",
]

DISCRETE_ACTION_SPACE_MISMATCH_ERROR = (
    "The actions are discrete, but this algorithm needs continuous ones."
)
CONTINUOUS_ACTION_SPACE_MISMATCH_ERROR = (
    "The actions are continuous, but this algorithm needs discrete ones."
)


class ActionSpace(Enum):
    """The kind of action that a dataset holds or that an algorithm supports."""

    CONTINUOUS = 1
    DISCRETE = 2
    BOTH = 3


class LoggingStrategy(Enum):
    """When training metrics are written: every ``logging_steps`` steps, or once an epoch."""

    STEPS = "steps"
    EPOCH = "epoch"


class PositionEncodingType(Enum):
    """How a transformer encodes the time step."""

    SIMPLE = "simple"
    GLOBAL = "global"
