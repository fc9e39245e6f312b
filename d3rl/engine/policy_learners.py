"""Learners that learn from transitions and choose actions. Most algorithms extend one of them."""

from typing import Any

import torch
from torch import Tensor, nn

from d3rl.core.overrides import is_stock
from d3rl.dataset.masks import with_mask
from d3rl.engine.batches import TorchMiniBatch
from d3rl.engine.learner import BaseLearner, Config
from d3rl.engine.plan import Loss
from d3rl.engine.policy_impl import QLearningAlgoImplBase
from d3rl.functional import td_target
from d3rl.models.torch.critics import Estimate
from d3rl.models.torch.distributions import NO_DENSITY
from d3rl.types import TorchObservation

Batch = TorchMiniBatch


class Learner(BaseLearner[Config], QLearningAlgoImplBase):
    """The networks, losses and plan of an algorithm that learns from transitions.

    A subclass defines ``build``; ``BaseLearner`` has the rules for it. By default the learner acts
    with the distribution that ``self.policy`` returns, and values actions with ``self.q_funcs``.
    Override ``inner_predict_best_action``, ``inner_sample_action`` or ``inner_predict_value`` to
    change that.
    """

    def backup(self, b: Batch, next_values: Tensor) -> Tensor:
        """Return the TD target (B, K) for the values (B, K) of the next states."""
        config: Any = self.config
        return td_target(b.rewards, b.discounts(config.gamma), next_values)

    @torch.no_grad()
    def next_q(self, b: Batch, actions: Tensor) -> Estimate:
        """Return the target critics' values of ``actions``, (B, A) or (B, M, A), one step later."""
        return self.targ_q_funcs.estimate(b.next_observations, actions)

    def td_loss(self, b: Batch, next_values: Tensor) -> Loss:
        """Return the critics' squared error against the TD target for ``next_values``."""
        q = self.q_funcs.estimate(b.observations, b.actions)
        return Loss(q.loss(self.backup(b, next_values)))

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        actions: Tensor = self._distribution(x).mode
        return actions

    def inner_sample_action(self, x: TorchObservation) -> Tensor:
        actions: Tensor = self._distribution(x).sample()
        return actions

    def inner_predict_value(self, x: TorchObservation, action: Tensor) -> Tensor:
        values: Tensor = self.q_function(x, action)
        return values.mean(0).flatten()

    def greedy_network(self) -> nn.Module | None:
        return self.policy if self.predicts_as(Learner) else None

    def predicts_as(self, base: type[Any]) -> bool:
        """Whether the learner chooses its best action with the unchanged code of ``base``."""
        return is_stock(self, base, "predict_best_action", "inner_predict_best_action")

    def action_values(self, x: TorchObservation) -> Tensor:
        values: Tensor = self.q_function(x)
        return values.mean(0)

    def action_log_densities(self, x: TorchObservation, actions: Tensor) -> Tensor:
        log_densities: Tensor = self.policy(x).log_densities(actions)
        return log_densities

    def _distribution(self, x: TorchObservation) -> Any:
        if isinstance(output := self.policy(x), Tensor):
            raise TypeError(
                "self.policy returns a tensor, not a distribution. Derive from CategoricalLearner "
                "for log-probabilities, or define inner_predict_best_action in a GreedyLearner."
            )
        return output


class GreedyLearner(Learner[Config]):
    """A ``Learner`` whose ``sample_action`` is the same as its best action."""

    def inner_sample_action(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        return with_mask(self.inner_predict_best_action, action_mask)(x)

    def action_log_densities(self, x: TorchObservation, actions: Tensor) -> Tensor:
        raise NotImplementedError(NO_DENSITY)


class CategoricalLearner(Learner[Config]):
    """A ``Learner`` whose ``policy`` returns the log-probabilities (B, A) of discrete actions."""

    def inner_predict_best_action(
        self, x: TorchObservation, action_mask: Tensor | None = None
    ) -> Tensor:
        return self.action_log_probs(x, action_mask).argmax(1)

    def inner_sample_action(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        return torch.multinomial(self.action_log_probs(x, action_mask).exp(), 1)[:, 0]

    def greedy_network(self) -> nn.Module | None:
        plain = is_stock(self, CategoricalLearner, "action_log_probs")  # type: ignore[type-abstract]
        return self.policy if plain and self.predicts_as(CategoricalLearner) else None

    def action_log_probs(self, x: TorchObservation, action_mask: Tensor | None) -> Tensor:
        log_probs: Tensor = self.policy(x, action_mask)
        return log_probs
