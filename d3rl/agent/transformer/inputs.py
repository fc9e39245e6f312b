"""The steps so far, from which a transformer predicts the next action."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.agent.interface import Interface
from d3rl.core import trees
from d3rl.engine.batches import scale
from d3rl.types import NDArray, Observation, TorchObservation


@dataclass(frozen=True)
class TransformerInput:
    """The latest L steps, raw. The last step's action is not known yet, and is ignored: give zeros.

    Args:
        observations: (L, ...), or a tuple or dict of such arrays.
        actions: (L, A), or (L, 1) indices.
        rewards: (L, 1).
        returns_to_go: (L, 1), the return still wanted at each step.
        timesteps: (L,), counted from 1.
    """

    observations: Observation
    actions: NDArray
    rewards: NDArray
    returns_to_go: NDArray
    timesteps: NDArray

    @property
    def length(self) -> int:
        """L."""
        return len(self.actions)


@dataclass(frozen=True)
class TorchTransformerInput:
    """A ``TransformerInput`` as a scaled batch of one window, (1, ``length``, ...).

    ``masks`` (1, ``length``) are 0 on the padding, which is on the left.
    """

    observations: TorchObservation
    actions: Tensor
    rewards: Tensor
    returns_to_go: Tensor
    timesteps: Tensor
    masks: Tensor
    length: int


def as_window(
    interface: Interface,
    size: int,
    observations: TorchObservation,
    actions: Tensor,
    rewards: Tensor,
    returns_to_go: Tensor,
    timesteps: Tensor,
) -> TorchTransformerInput:
    """Cut or pad raw steps (L, ...) to ``size``, then scale them."""

    def fit(steps: Tensor) -> Tensor:
        return torch.cat([steps.new_zeros(size, *steps.shape[1:]), steps])[-size:]

    config = interface.config
    fields = (
        scale(interface.observation_map, trees.apply(fit, observations)),
        scale(config.action_scaler, fit(actions)),
        scale(config.reward_map, fit(rewards)),
        scale(config.reward_map, fit(returns_to_go)),
        fit(timesteps.long()),
        fit(torch.ones_like(timesteps).float()),
    )
    x, a, r, returns, times, masks = trees.apply(lambda steps: steps[None], fields)
    return TorchTransformerInput(x, a, r, returns, times, masks, size)
