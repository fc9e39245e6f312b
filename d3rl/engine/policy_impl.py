"""A policy and its critics as functions of tensors. Inputs and outputs here are scaled."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from d3rl.core import trees
from d3rl.dataset.masks import takes, with_mask
from d3rl.engine.impl import ImplBase
from d3rl.engine.modules import check_same_weights
from d3rl.models.torch.distributions import NO_DENSITY
from d3rl.optimizers import OptimizerWrapper
from d3rl.optimizers.wrapper import copy_optimizer_state
from d3rl.types import TorchObservation


class QLearningAlgoImplBase(ImplBase, ABC):
    """d3rlpy's base class for the networks of an algorithm that learns from transitions.

    Subclasses define the ``inner_`` methods. The methods that call them switch the networks to
    training or evaluation mode first.

    To support action masks, give ``inner_predict_best_action`` and ``inner_sample_action`` a
    parameter ``action_mask=None``, (B, A) booleans, and use the batch's masks in ``inner_update``.
    """

    # The other networks that the policy acts through, or is held to.
    policy_parts: ClassVar[tuple[str, ...]] = ()

    def predict_best_action(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        """Greedy actions, (B,) or (B, A)."""
        self.set_training(False)
        return with_mask(self.inner_predict_best_action, action_mask)(x)

    def sample_action(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        """Actions drawn from the policy, (B,) or (B, A)."""
        self.set_training(False)
        return with_mask(self.inner_sample_action, action_mask)(x)

    def predict_value(self, x: TorchObservation, action: Tensor) -> Tensor:
        """Q values, (B,)."""
        self.set_training(False)
        return self.inner_predict_value(x, action)

    @abstractmethod
    def inner_predict_best_action(self, x: TorchObservation) -> Tensor: ...

    @abstractmethod
    def inner_sample_action(self, x: TorchObservation) -> Tensor: ...

    @abstractmethod
    def inner_predict_value(self, x: TorchObservation, action: Tensor) -> Tensor: ...

    @cached_property
    def policy(self) -> Any:
        """The policy network."""
        return self._part("policy network", "policy", "imitator")

    @property
    def policy_optim(self) -> Optimizer:
        self.policy  # noqa: B018 (a lone optimiser may be the critics')
        return _bare(self._part("policy optimiser", "actor_optim", "optim"))

    @property
    def q_function(self) -> nn.ModuleList:
        """The critics."""
        critics: nn.ModuleList = self._part("Q function", "q_funcs")
        return critics

    @property
    def q_function_optim(self) -> Optimizer:
        self.q_function  # noqa: B018 (a lone optimiser may be the policy's)
        return _bare(self._part("Q function optimiser", "critic_optim", "optim"))

    def copy_policy_from(self, impl: "QLearningAlgoImplBase") -> None:
        self._copy(impl.policy, self.policy, "policy")
        for name in self.policy_parts:
            if (theirs := getattr(impl.modules, name, None)) is not None:
                self._copy(theirs, getattr(self.modules, name), name)

    def copy_policy_optim_from(self, impl: "QLearningAlgoImplBase") -> None:
        copy_optimizer_state(impl.policy_optim, self.policy_optim)

    def copy_q_function_from(self, impl: "QLearningAlgoImplBase") -> None:
        self._copy(impl.q_function, self.q_function, "q_funcs")

    def copy_q_function_optim_from(self, impl: "QLearningAlgoImplBase") -> None:
        copy_optimizer_state(impl.q_function_optim, self.q_function_optim)

    def reset_optimizer_states(self) -> None:
        self.modules.reset_optimizer_states()

    @cached_property
    def obeys_masks(self) -> bool:
        return takes(self.inner_predict_best_action)

    def greedy_network(self) -> nn.Module | None:
        """Return the network whose best action is exactly ``predict_best_action``, if any."""
        return None

    def action_values(self, x: TorchObservation) -> Tensor:
        """The Q value of each discrete action, (B, A)."""
        first = torch.zeros(trees.row_count(x), dtype=torch.long, device=self.device)
        each = [self.predict_value(x, first + action) for action in range(self.action_size)]
        return torch.stack([values.flatten() for values in each], dim=1)

    def action_log_probs(self, x: TorchObservation, action_mask: Tensor | None) -> Tensor | None:
        """Return each discrete action's log-probability, (B, A), or ``None`` if it is greedy."""
        return None

    def action_log_densities(self, x: TorchObservation, actions: Tensor) -> Tensor:
        """Return the log-density of each dimension of continuous actions, (B, A)."""
        raise NotImplementedError(NO_DENSITY)

    def _part(self, description: str, *names: str) -> Any:
        for name in names:
            if (part := getattr(self.modules, name, None)) is not None:
                return part
        algorithm = type(self).__name__.removesuffix("Impl")
        raise NotImplementedError(
            f"{algorithm} has no {description}, which would be self.{names[0]}."
        )

    def _copy(self, source: nn.Module, ours: nn.Module, name: str) -> None:
        """Copy weights and buffers into the network, and into its target if it has one."""
        state = source.state_dict()
        check_same_weights(ours.state_dict(), state, name)
        for network in (ours, getattr(self.modules, f"targ_{name}", None)):
            if network is not None:
                network.load_state_dict(state)


def _bare(optimizer: OptimizerWrapper | Optimizer) -> Optimizer:
    return optimizer.optim if isinstance(optimizer, OptimizerWrapper) else optimizer
