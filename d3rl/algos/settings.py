"""Field defaults, and base classes for the fields that several configs begin with.

The order of the fields is d3rlpy's, because programs may pass them by position. A config that puts
a field of its own among these must therefore list them all itself.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Annotated, Any

from d3rl.agent import LearnableConfig
from d3rl.algos import defaults
from d3rl.core.rules import (
    Multiple,
    NonNegative,
    Size,
    one_of,
)
from d3rl.functional import TD_LOSSES
from d3rl.models import (
    DefaultEncoderFactory,
    EncoderFactory,
    MeanQFunctionFactory,
    MLPEncoderFactory,
    QFunctionFactory,
)
from d3rl.optimizers import AdamFactory, OptimizerFactory

TDLoss = Annotated[str, one_of(*TD_LOSSES)]


def adam() -> OptimizerFactory:
    """Return a dataclass field whose default is ``AdamFactory()``."""
    return field(default_factory=AdamFactory)


def default_encoder() -> EncoderFactory:
    """Return a dataclass field whose default is ``DefaultEncoderFactory()``."""
    return field(default_factory=DefaultEncoderFactory)


def mlp(**settings: Any) -> EncoderFactory:
    """Return a dataclass field whose default is ``MLPEncoderFactory(**settings)``.

    A config uses it where the paper's network is part of the method.
    """
    return field(default_factory=lambda: MLPEncoderFactory(**deepcopy(settings)))


def mean_q() -> QFunctionFactory:
    """Return a dataclass field whose default is ``MeanQFunctionFactory()``."""
    return field(default_factory=MeanQFunctionFactory)


@dataclass
class CriticSettings(LearnableConfig):
    """The settings of algorithms that have critics and no actor, such as DQN.

    Args:
        learning_rate: By default it is 6.25e-5, and higher in a run of under 10,000 updates.
        td_loss: The loss on a TD error, ``"squared"`` or ``"huber"``. By default ``fit`` chooses
            ``"squared"``.
    """

    batch_size: Size = 32
    learning_rate: NonNegative = defaults.learning_rate(6.25e-5)
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
    n_critics: Multiple = 1
    td_loss: TDLoss = field(default=defaults.td_loss(), kw_only=True)


@dataclass
class ActorCriticNetworks(LearnableConfig):
    """The learning rates, optimisers and encoders of an actor and its critics."""

    actor_learning_rate: NonNegative = 3e-4
    critic_learning_rate: NonNegative = 3e-4
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()


@dataclass
class ActorCriticSettings(ActorCriticNetworks):
    """The settings of an actor, and of critics that may have any kind of Q-function head."""

    q_func_factory: QFunctionFactory = mean_q()


@dataclass
class SoftActorCriticSettings(LearnableConfig):
    """The settings of an actor, its critics and a learned entropy temperature."""

    actor_learning_rate: NonNegative = 3e-4
    critic_learning_rate: NonNegative = 3e-4
    temp_learning_rate: NonNegative = 3e-4
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    temp_optim_factory: OptimizerFactory = adam()
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
