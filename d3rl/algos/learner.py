"""What an algorithm file is written with: declare networks, losses and a plan."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

import torch
from torch import Tensor, nn

from d3rl.algos.impl import QLearningAlgoImplBase
from d3rl.base import Config, ImplBase
from d3rl.core.auto import Auto
from d3rl.core.overrides import is_stock
from d3rl.dataset.masks import with_mask
from d3rl.engine.batches import TorchMiniBatch
from d3rl.engine.modules import Modules
from d3rl.engine.plan import Loss, Plan
from d3rl.engine.runner import Runner
from d3rl.functional import td_target
from d3rl.models.builder import NetworkBuilder
from d3rl.models.torch.critics import Estimate
from d3rl.models.torch.distributions import NO_DENSITY
from d3rl.optimizers import OptimizerFactory, OptimizerWrapper
from d3rl.types import Shape, TorchObservation

Batch = TorchMiniBatch


@dataclass(frozen=True)
class Builder(NetworkBuilder):
    def optimizer(
        self, factory: OptimizerFactory, lr: float, *networks: nn.Module
    ) -> OptimizerWrapper:
        modules = [named for network in networks for named in network.named_modules()]
        optimizer = factory.create(modules, float(lr), False)
        if isinstance(lr, Auto):
            optimizer._undecided_rate = lr
        return optimizer


class _FoundModules(Modules):
    def __init__(self, owner: Any) -> None:
        parts = vars(owner).items()
        vars(self).update({k: v for k, v in parts if isinstance(v, (nn.Module, OptimizerWrapper))})


class Planned(ImplBase, ABC, Generic[Config]):
    """An algorithm that the engine runs, eagerly or compiled.

    ``build`` sets networks and optimisers as attributes, which makes them part of the saved
    state; the target of ``x`` is called ``targ_x``. A loss is a pure function of the batch and
    the weights: it steps nothing, reads no tensor's value on the host, and draws its noise with
    ``torch.randn`` or ``torch.rand``. What needs the host goes into ``inner_update``.
    """

    needs_rewards: ClassVar[bool] = True
    needs_next_masks: ClassVar[bool] = True
    stacks_critics: ClassVar[bool] = False
    widest_values: ClassVar[float] = 100  # the span of returns that its other defaults suit

    def __init__(
        self, config: Config, observation_shape: Shape, action_size: int, device: str
    ) -> None:
        super().__init__(observation_shape, action_size, Modules(), device)
        self.config = config
        plan = self.build(Builder(observation_shape, action_size, device))
        self._modules = _FoundModules(self)
        self.runner = Runner(plan, self._all_layers, config)
        self.runner.request_compilation(bool(config.compile_graph))

    @abstractmethod
    def build(self, make: Builder) -> Plan:
        """Make the networks and optimisers, and return the phases of one update, in order."""

    def build_actor_critic(self, make: Builder, *actors: nn.Module, discrete: bool = False) -> None:
        """The critics, their targets and both optimisers, from the config's usual fields."""
        c: Any = self.config
        critics = make.stacked_critics if self.stacks_critics else make.critics
        self.q_funcs = critics(c.critic_encoder_factory, c.q_func_factory, c.n_critics, discrete)
        self.targ_q_funcs = make.target(self.q_funcs)
        self.actor_optim = make.optimizer(c.actor_optim_factory, c.actor_learning_rate, *actors)
        self.critic_optim = make.optimizer(
            c.critic_optim_factory, c.critic_learning_rate, self.q_funcs
        )

    def inner_update(self, batch: Any, grad_step: int) -> dict[str, float]:
        return self.runner.run(batch, grad_step)


class Learner(Planned[Config], QLearningAlgoImplBase):
    """One that learns from transitions."""

    def backup(self, b: Batch, next_values: Tensor) -> Tensor:
        """The TD target (B, K) for the values (B, K) of the next states."""
        return td_target(b.rewards, b.discounts(self.config.gamma), next_values)

    @torch.no_grad()
    def next_q(self, b: Batch, actions: Tensor) -> Estimate:
        """What the target critics say of ``actions``, (B, A) or (B, M, A), in the next states."""
        return self.targ_q_funcs.estimate(b.next_observations, actions)

    def td_loss(self, b: Batch, next_values: Tensor) -> Loss:
        """The critics' squared error towards that target."""
        q = self.q_funcs.estimate(b.observations, b.actions)
        return Loss(q.loss(self.backup(b, next_values)))

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        actions: Tensor = self.policy(x).mode
        return actions

    def inner_sample_action(self, x: TorchObservation) -> Tensor:
        actions: Tensor = self.policy(x).sample()
        return actions

    def inner_predict_value(self, x: TorchObservation, action: Tensor) -> Tensor:
        values: Tensor = self.q_function(x, action)
        return values.mean(0).flatten()

    def _greedy_network(self) -> nn.Module | None:
        return self.policy if self._predicts_as(Learner) else None

    def _predicts_as(self, base: type[Any]) -> bool:
        return is_stock(self, base, "predict_best_action", "inner_predict_best_action")

    def _q_values(self, x: TorchObservation) -> Tensor:
        values: Tensor = self.q_function(x)
        return values.mean(0)

    def _log_densities(self, x: TorchObservation, actions: Tensor) -> Tensor:
        log_densities: Tensor = self.policy(x).log_densities(actions)
        return log_densities


class GreedyLearner(Learner[Config]):
    """One that has a single way to act."""

    def inner_sample_action(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        return with_mask(self.inner_predict_best_action, action_mask)(x)

    def _log_densities(self, x: TorchObservation, actions: Tensor) -> Tensor:
        raise NotImplementedError(NO_DENSITY)


class CategoricalLearner(Learner[Config]):
    """One whose policy gives each discrete action a probability."""

    def inner_predict_best_action(
        self, x: TorchObservation, action_mask: Tensor | None = None
    ) -> Tensor:
        return self._log_probs(x, action_mask).argmax(1)

    def inner_sample_action(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        return torch.multinomial(self._log_probs(x, action_mask).exp(), 1)[:, 0]

    def _greedy_network(self) -> nn.Module | None:
        plain = is_stock(self, CategoricalLearner, "_log_probs")  # type: ignore[type-abstract]
        return self.policy if plain and self._predicts_as(CategoricalLearner) else None

    def _log_probs(self, x: TorchObservation, action_mask: Tensor | None) -> Tensor:
        log_probs: Tensor = self.policy(x, action_mask)
        return log_probs
