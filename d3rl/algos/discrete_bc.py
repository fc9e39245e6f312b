"""Behaviour cloning for discrete actions."""

from dataclasses import dataclass, field

from torch import Tensor

from d3rl.agent import DeviceArg, LearnableConfig, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.settings import adam, default_encoder
from d3rl.constants import ActionSpace
from d3rl.core.rules import NonNegative, Size
from d3rl.engine import Batch, Builder, CategoricalLearner, Loss, Minimize, Plan
from d3rl.functional import classification_losses
from d3rl.models import EncoderFactory
from d3rl.optimizers import OptimizerFactory
from d3rl.types import TorchObservation


@dataclass
class DiscreteBCConfig(LearnableConfig, type_name="discrete_bc"):
    """Settings of discrete behaviour cloning, which trains a classifier of the logged actions.

    It minimises -E[log pi(a|s)] + beta * E[(log pi(.|s))^2].

    Args:
        beta: The weight of the second term, which pulls the policy towards the uniform one. By
            default ``fit`` chooses 0, so that ``action_probabilities`` estimates the probabilities
            of the logging policy.
        maximum_likelihood: Whether to leave the second term out, whatever ``beta`` is.
        sample_actions: Whether ``sample_action`` draws from the policy. Otherwise it returns the
            greedy action.
    """

    batch_size: Size = 100
    learning_rate: NonNegative = 1e-3
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = default_encoder()
    beta: NonNegative = defaults.replacing(0.5, by=0.0)
    maximum_likelihood: bool = field(default=False, kw_only=True)
    sample_actions: bool = field(default=False, kw_only=True)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteBC":
        return DiscreteBC(self, device, enable_ddp)


class DiscreteBCImpl(CategoricalLearner[DiscreteBCConfig]):
    """Discrete BC's only network, the softmax policy ``imitator``, and its loss."""

    needs_rewards = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.imitator = make.categorical_policy(c.encoder_factory)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.imitator)
        return [Minimize(self.loss, self.optim)]

    def loss(self, b: Batch) -> Loss:
        log_probs = self.imitator(b.observations, b.action_masks)
        imitation, spread = classification_losses(log_probs, b.actions, b.action_masks)
        penalty = (0 if self.config.maximum_likelihood else self.config.beta) * spread
        return Loss(imitation + penalty, imitation_loss=imitation, regularization_loss=penalty)

    def inner_sample_action(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        if self.config.sample_actions:
            return super().inner_sample_action(x, action_mask)
        return self.inner_predict_best_action(x, action_mask)


class DiscreteBC(QLearningAlgoBase[DiscreteBCImpl, DiscreteBCConfig]):
    """Behaviour cloning for discrete actions; see ``DiscreteBCConfig``."""

    learner_class, action_type = DiscreteBCImpl, ActionSpace.DISCRETE
