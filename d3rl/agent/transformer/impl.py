"""The tensor-level interface of a transformer. Inputs and outputs here are scaled."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import TypeVar

from torch import Tensor, nn

from d3rl.agent.config import LearnableConfig
from d3rl.agent.transformer.inputs import TorchTransformerInput
from d3rl.core.rules import Multiple, Size
from d3rl.engine import BaseLearner
from d3rl.engine.batches import TorchTrajectoryMiniBatch
from d3rl.engine.impl import ImplBase
from d3rl.models.torch.transformers import Architecture

Windows = TorchTrajectoryMiniBatch


@dataclass
class TransformerConfig(LearnableConfig):
    """The settings that every transformer has.

    Args:
        context_size: How many steps it sees.
        max_timestep: The length of the longest episode. In an env, time stops counting there.
    """

    context_size: Multiple = 20
    max_timestep: Size = 1000


Config = TypeVar("Config", bound=TransformerConfig)


class TransformerAlgoImplBase(ImplBase, ABC):
    """d3rlpy's base class for a transformer's networks. Subclasses define the inner methods."""

    def predict(self, inpt: TorchTransformerInput) -> Tensor:
        """Return the last step's action (A,), or its logits (A,)."""
        self.set_training(False)
        return self.inner_predict(inpt)

    @abstractmethod
    def inner_predict(self, inpt: TorchTransformerInput) -> Tensor: ...


class TransformerLearner(BaseLearner[Config], TransformerAlgoImplBase):
    """An algorithm that the engine runs on windows of steps."""

    transformer: nn.Module

    @property
    def architecture(self) -> Architecture:
        names = {entry.name for entry in fields(Architecture)}
        return Architecture(**{k: v for k, v in vars(self.config).items() if k in names})

    def outputs(self, w: Windows | TorchTransformerInput) -> Tensor:
        """Return the action or the logits for each step, (B, L, A)."""
        steps = (w.observations, w.actions, w.returns_to_go, w.timesteps)
        outputs: Tensor = self.transformer(*steps, w.masks)
        return outputs

    def inner_predict(self, inpt: TorchTransformerInput) -> Tensor:
        return self.outputs(inpt)[0, -1]
