"""The factories that decide whether a critic learns the mean return or its distribution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import nn

from d3rl.core.configs import Serializable, register
from d3rl.core.rules import Multiple, Size
from d3rl.models.torch.q_heads import ImplicitQuantileHead, QHead, QuantileHead

__all__ = [
    "IQNQFunctionFactory",
    "MeanQFunctionFactory",
    "QFunctionFactory",
    "QRQFunctionFactory",
    "register_q_func_factory",
]


@dataclass
class QFunctionFactory(Serializable, ABC, kind="q func factory"):
    """Makes a critic by putting an output layer on an encoder.

    Args:
        share_encoder: Whether all critics of an ensemble use the same encoder.
    """

    share_encoder: bool = False

    @abstractmethod
    def create_discrete(self, encoder: nn.Module, hidden_size: int, action_size: int) -> nn.Module:
        """Return a critic whose ``q_value`` is (B, action_size).

        ``encoder`` gives it features (B, hidden_size).
        """

    def create_continuous(self, encoder: nn.Module, hidden_size: int) -> nn.Module:
        """Return a critic that also takes actions (B, A), and whose ``q_value`` is (B, 1)."""
        return self.create_discrete(encoder, hidden_size, 1)


def register_q_func_factory(cls: type[QFunctionFactory]) -> None:
    """Register a subclass under its ``get_type()``, so that models which use it can be loaded."""
    register(cls)


@dataclass
class MeanQFunctionFactory(QFunctionFactory, type_name="mean"):
    """Makes a critic that learns the expected return."""

    def create_discrete(self, encoder: nn.Module, hidden_size: int, action_size: int) -> nn.Module:
        return QHead(encoder, hidden_size, action_size)


@dataclass
class QRQFunctionFactory(QFunctionFactory, type_name="qr"):
    """Makes a critic that learns ``n_quantiles`` quantiles of the return (Dabney et al., 2017)."""

    n_quantiles: Multiple = 32

    def create_discrete(self, encoder: nn.Module, hidden_size: int, action_size: int) -> nn.Module:
        return QuantileHead(encoder, hidden_size, action_size, self.n_quantiles)


@dataclass
class IQNQFunctionFactory(QFunctionFactory, type_name="iqn"):
    """Makes an implicit quantile network, which learns any quantile (Dabney et al., 2018)."""

    n_quantiles: Multiple = 64
    n_greedy_quantiles: Multiple = 32
    embed_size: Size = 64

    def create_discrete(self, encoder: nn.Module, hidden_size: int, action_size: int) -> nn.Module:
        counts = (self.n_quantiles, self.n_greedy_quantiles)
        return ImplicitQuantileHead(encoder, hidden_size, action_size, counts, self.embed_size)
