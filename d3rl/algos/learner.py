"""What an algorithm file is written with: declare networks, losses and a plan."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Generic

from torch import Tensor, nn

from d3rl.algos.impl import QLearningAlgoImplBase
from d3rl.base import Config
from d3rl.engine.plan import Plan
from d3rl.engine.runner import Runner
from d3rl.functional import td_target
from d3rl.models import (
    DefaultEncoderFactory,
    EncoderFactory,
    MeanQFunctionFactory,
    QFunctionFactory,
)
from d3rl.models.builder import NetworkBuilder
from d3rl.optimizers import AdamFactory, OptimizerFactory, OptimizerWrapper
from d3rl.torch_utility import Modules, TorchMiniBatch
from d3rl.types import Shape, TorchObservation

Batch = TorchMiniBatch


def adam() -> OptimizerFactory:
    """The default of a config's optimiser field."""
    return field(default_factory=AdamFactory)


def default_encoder() -> EncoderFactory:
    """The default of a config's encoder field."""
    return field(default_factory=DefaultEncoderFactory)


def mean_q() -> QFunctionFactory:
    """The default of a config's Q-function field."""
    return field(default_factory=MeanQFunctionFactory)


@dataclass(frozen=True)
class Builder(NetworkBuilder):
    def optimizer(
        self, factory: OptimizerFactory, lr: float, *networks: nn.Module
    ) -> OptimizerWrapper:
        modules = [named for network in networks for named in network.named_modules()]
        return factory.create(modules, lr, False)


class _FoundModules(Modules):
    def __init__(self, owner: Any) -> None:
        parts = vars(owner).items()
        vars(self).update({k: v for k, v in parts if isinstance(v, (nn.Module, OptimizerWrapper))})


class Learner(QLearningAlgoImplBase, Generic[Config]):
    """An algorithm that the engine runs, eagerly or compiled.

    ``build`` sets networks and optimisers as attributes, which makes them part of the saved
    state; the target of ``x`` is called ``targ_x``. A loss is a pure function of the batch and
    the weights: it steps nothing, reads no tensor's value on the host, and draws its noise with
    ``torch.randn`` or ``torch.rand``.
    """

    def __init__(
        self, config: Config, observation_shape: Shape, action_size: int, device: str
    ) -> None:
        super().__init__(observation_shape, action_size, Modules(), device)
        self.config = config
        plan = self.build(Builder(observation_shape, action_size, device))
        self._modules = _FoundModules(self)
        self.runner = Runner(plan, list(self.modules.get_torch_modules().values()), config)
        self.runner.request_compilation(bool(config.compile_graph))

    @abstractmethod
    def build(self, make: Builder) -> Plan:
        """Make the networks and optimisers, and return the phases of one update, in order."""

    def backup(self, b: Batch, next_values: Tensor) -> Tensor:
        """The TD target (B, K) for the values (B, K) of the next states."""
        return td_target(b.rewards, b.discounts(self.config.gamma), next_values)

    def inner_update(self, batch: Batch, grad_step: int) -> dict[str, float]:
        return self.runner.run(batch, grad_step)

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        actions: Tensor = self.policy(x).mode
        return actions

    def inner_sample_action(self, x: TorchObservation) -> Tensor:
        actions: Tensor = self.policy(x).sample()
        return actions

    def inner_predict_value(self, x: TorchObservation, action: Tensor) -> Tensor:
        values: Tensor = self.q_function(x, action)
        return values.mean(0).flatten()
