"""Behaviour cloning for discrete actions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl._rules import Count, NonNegative
from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.learner import Batch, Builder, GreedyLearner
from d3rl.algos.settings import adam, default_encoder
from d3rl.base import DeviceArg, LearnableConfig
from d3rl.constants import ActionSpace
from d3rl.engine.plan import Loss, Minimize, Plan
from d3rl.functional import classification_losses
from d3rl.models import EncoderFactory
from d3rl.optimizers import OptimizerFactory
from d3rl.types import TorchObservation


@dataclass
class DiscreteBCConfig(LearnableConfig, name="discrete_bc"):
    """Classify the logged actions: minimise -E[log pi(a|s)] + beta * E[(log pi(.|s))^2].

    Args:
        beta: The weight of the penalty, which pulls the policy towards the uniform one.
    """

    batch_size: Count = 100
    learning_rate: NonNegative = 1e-3
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = default_encoder()
    beta: NonNegative = 0.5

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteBC":
        return DiscreteBC(self, device, enable_ddp)


class DiscreteBCImpl(GreedyLearner[DiscreteBCConfig]):
    needs_rewards = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.imitator = make.categorical_policy(c.encoder_factory)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.imitator)
        return [Minimize(self.loss, self.optim)]

    def loss(self, b: Batch) -> Loss:
        imitation, spread = classification_losses(self.imitator(b.observations), b.actions)
        penalty = self.config.beta * spread
        return Loss(imitation + penalty, imitation_loss=imitation, regularization_loss=penalty)

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        return torch.argmax(self.imitator(x), dim=1)


class DiscreteBC(QLearningAlgoBase[DiscreteBCImpl, DiscreteBCConfig]):
    """Behaviour cloning for discrete actions; see ``DiscreteBCConfig``."""

    _learner, _actions = DiscreteBCImpl, ActionSpace.DISCRETE
