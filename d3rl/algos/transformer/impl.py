"""The tensor-level interface of a transformer. Inputs and outputs here are scaled."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import TypeVar

from torch import Tensor, nn

from d3rl.algos.learner import Planned
from d3rl.algos.transformer.inputs import TorchTransformerInput
from d3rl.base import ImplBase, LearnableConfig
from d3rl.core.rules import Count
from d3rl.engine.batches import TorchTrajectoryMiniBatch
from d3rl.models.torch.transformers import Architecture

Windows = TorchTrajectoryMiniBatch


@dataclass
class TransformerConfig(LearnableConfig):
    """The settings that every transformer has.

    Args:
        context_size: How many steps it sees.
        max_timestep: The length of the longest episode. In an env, time stops counting there.
    """

    context_size: Count = 20
    max_timestep: Count = 1000


Config = TypeVar("Config", bound=TransformerConfig)


class TransformerAlgoImplBase(ImplBase, ABC):
    """Subclasses define the ``inner_`` methods; their callers set the networks' mode."""

    def predict(self, inpt: TorchTransformerInput) -> Tensor:
        """The last step's action (A,), or its logits (A,)."""
        self._set_training(False)
        return self.inner_predict(inpt)

    def update(self, batch: Windows, grad_step: int) -> dict[str, float]:
        """One update, after ``grad_step`` earlier ones. Returns its metrics."""
        self._set_training(True)
        return self.inner_update(batch, grad_step)

    @abstractmethod
    def inner_predict(self, inpt: TorchTransformerInput) -> Tensor: ...

    @abstractmethod
    def inner_update(self, batch: Windows, grad_step: int) -> dict[str, float]: ...


class TransformerLearner(Planned[Config], TransformerAlgoImplBase):
    """An algorithm that the engine runs on windows of steps."""

    transformer: nn.Module

    @property
    def architecture(self) -> Architecture:
        names = {entry.name for entry in fields(Architecture)}
        return Architecture(**{k: v for k, v in vars(self.config).items() if k in names})

    def outputs(self, w: Windows | TorchTransformerInput) -> Tensor:
        """The action or the logits for each step, (B, L, A)."""
        steps = (w.observations, w.actions, w.returns_to_go, w.timesteps)
        outputs: Tensor = self.transformer(*steps, w.masks)
        return outputs

    def inner_predict(self, inpt: TorchTransformerInput) -> Tensor:
        return self.outputs(inpt)[0, -1]
