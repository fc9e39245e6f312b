"""The protocols with which d3rlpy's programs annotate the model in an evaluator or an explorer."""

from typing import Any, Protocol

from d3rl.types import NDArray, Observation

__all__ = ["QLearningAlgoProtocol", "StatefulTransformerAlgoProtocol"]


class QLearningAlgoProtocol(Protocol):
    """A model that acts on a batch of observations (B, ...), as ``QLearningAlgoBase`` does."""

    gamma: float
    action_size: int | None
    observation_scaler: Any
    action_scaler: Any
    reward_scaler: Any

    def predict(self, x: Observation) -> NDArray: ...

    def predict_value(self, x: Observation, action: NDArray) -> NDArray: ...

    def sample_action(self, x: Observation) -> NDArray: ...


class StatefulTransformerAlgoProtocol(Protocol):
    """A policy that remembers its episode, as ``StatefulTransformerWrapper`` does."""

    def predict(self, x: Observation, reward: float) -> NDArray | int: ...

    def reset(self) -> None: ...
