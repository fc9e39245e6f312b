"""Runs of fields that several configs begin with, in d3rlpy's order."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Annotated, Any

from d3rl.agent import LearnableConfig
from d3rl.algos import defaults
from d3rl.core.rules import Count, NonNegative, one_of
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
    """The default of a config's optimiser field."""
    return field(default_factory=AdamFactory)


def default_encoder() -> EncoderFactory:
    """The default of a config's encoder field."""
    return field(default_factory=DefaultEncoderFactory)


def mlp(**settings: Any) -> EncoderFactory:
    """The same, where the paper's network is part of the method."""
    return field(default_factory=lambda: MLPEncoderFactory(**deepcopy(settings)))


def mean_q() -> QFunctionFactory:
    """The default of a config's Q-function field."""
    return field(default_factory=MeanQFunctionFactory)


@dataclass
class CriticSettings(LearnableConfig):
    """For algorithms that have critics and no actor.

    Args:
        learning_rate: By default 6.25e-5, and more in a run of under 10,000 updates.
        td_loss: The penalty on a TD error, ``"squared"`` or ``"huber"``. ``fit`` chooses the first.
    """

    batch_size: Count = 32
    learning_rate: NonNegative = defaults.learning_rate(6.25e-5)
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
    n_critics: Count = 1
    td_loss: TDLoss = field(default=defaults.td_loss(), kw_only=True)


@dataclass
class ActorCriticNetworks(LearnableConfig):
    actor_learning_rate: NonNegative = 3e-4
    critic_learning_rate: NonNegative = 3e-4
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()


@dataclass
class ActorCriticSettings(ActorCriticNetworks):
    q_func_factory: QFunctionFactory = mean_q()


@dataclass
class SoftActorCriticSettings(LearnableConfig):
    actor_learning_rate: NonNegative = 3e-4
    critic_learning_rate: NonNegative = 3e-4
    temp_learning_rate: NonNegative = 3e-4
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    temp_optim_factory: OptimizerFactory = adam()
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
