"""Behaviour cloning for continuous actions."""

from dataclasses import dataclass, field
from typing import Annotated

from torch import Tensor

from d3rl.agent import DeviceArg, LearnableConfig, QLearningAlgoBase
from d3rl.algos.settings import adam, default_encoder
from d3rl.constants import ActionSpace
from d3rl.core.rules import (
    NonNegative,
    Size,
    one_of,
)
from d3rl.engine import Batch, Builder, Learner, Loss, Minimize, Plan
from d3rl.models import EncoderFactory
from d3rl.optimizers import OptimizerFactory
from d3rl.types import TorchObservation


@dataclass
class BCConfig(LearnableConfig, type_name="bc"):
    """Settings of behaviour cloning, which minimises E[(pi(s) - a)^2] over the logged actions.

    Args:
        policy_type: ``"deterministic"``, or ``"stochastic"`` for a Gaussian policy whose samples
            are regressed on the logged actions. That loss only ever shrinks the standard deviation,
            so set ``maximum_likelihood`` if you need a model of the actions' density.
        maximum_likelihood: Whether to minimise -E[log pi(a|s)] instead, which fits both the mean
            and the standard deviation of the stochastic policy.
        sample_actions: Whether ``sample_action`` draws from the stochastic policy. Otherwise it
            returns the greedy action.
    """

    batch_size: Size = 100
    learning_rate: NonNegative = 1e-3
    policy_type: Annotated[str, one_of("deterministic", "stochastic")] = "deterministic"
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = default_encoder()
    maximum_likelihood: bool = field(default=False, kw_only=True)
    sample_actions: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.maximum_likelihood or self.sample_actions) and self.policy_type != "stochastic":
            raise ValueError('maximum_likelihood and sample_actions need policy_type="stochastic".')

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "BC":
        return BC(self, device, enable_ddp)


class BCImpl(Learner[BCConfig]):
    """BC's only network, the policy ``imitator``, and its loss."""

    needs_rewards = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.imitator = (
            make.gaussian_policy(c.encoder_factory, log_std=(-4, 15))
            if c.policy_type == "stochastic"
            else make.deterministic_policy(c.encoder_factory)
        )
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.imitator)
        return [Minimize(self.loss, self.optim)]

    def loss(self, b: Batch) -> Loss:
        """Return the squared error of the policy's actions, or the negative log-likelihood."""
        policy = self.imitator(b.observations)
        if self.config.maximum_likelihood:
            return Loss(-policy.log_prob(b.actions).mean())
        return Loss((policy.sample() - b.actions).square().mean())

    def inner_sample_action(self, x: TorchObservation) -> Tensor:
        if self.config.sample_actions:
            return super().inner_sample_action(x)
        return self.inner_predict_best_action(x)


class BC(QLearningAlgoBase[BCImpl, BCConfig]):
    """Behaviour cloning; see ``BCConfig``."""

    learner_class, action_type = BCImpl, ActionSpace.CONTINUOUS
