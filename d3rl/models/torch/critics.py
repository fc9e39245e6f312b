"""Ensembles of Q-functions, the state-value function, and learned scalars.

In shapes, N is the number of critics, B the batch size, and K the number of quantiles.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from d3rl.core import trees
from d3rl.functional import ensemble_sum, forbid, quantile_huber
from d3rl.models.torch.encoders import pair_up
from d3rl.models.torch.q_heads import QHead
from d3rl.types import TorchObservation


@dataclass(frozen=True)
class Estimate:
    """The predictions of N critics, with the same methods for mean and for quantile heads.

    A is the number of discrete actions. It is 1 if the critics were given actions to value, or
    after ``at``.

    Attributes:
        atoms: The predicted returns (N, B, A, K). They are K quantiles, or with K = 1 the mean.
        taus: The levels (N, B, K) of the quantiles, or ``None`` for a mean head.
    """

    atoms: Tensor
    taus: Tensor | None

    @property
    def values(self) -> Tensor:
        """The expected returns (N, B, A), which are the means of the atoms."""
        return self.atoms.squeeze(3) if self.taus is None else self.atoms.mean(3)

    def best_actions(self, action_mask: Tensor | None = None) -> Tensor:
        """Return the allowed discrete action (B,) with the highest mean value over the critics."""
        return forbid(self.values.mean(0), action_mask).argmax(1)

    def at(self, actions: Tensor) -> "Estimate":
        """Return the estimate of one discrete action in each row, given as (B,) or (B, 1)."""
        n, rows, _, k = self.atoms.shape
        index = actions.long().view(1, rows, 1, 1).expand(n, rows, 1, k)
        return Estimate(self.atoms.gather(2, index), self.taus)

    def lowest(self) -> Tensor:
        """Return the atoms (B, K) of the critic with the lowest value in each row. A must be 1.

        This is the minimum of clipped double Q-learning, in the shape that a TD target needs.
        """
        return self.lowest_per_action().squeeze(1)

    def lowest_per_action(self) -> Tensor:
        """Return the atoms (B, A, K) of the critic with the lowest value for each action."""
        if self.taus is None:
            return self.atoms.amin(0)
        return self.atoms.take_along_dim(self.values.argmin(0, keepdim=True)[..., None], dim=0)[0]

    def blend(self, lam: float) -> Tensor:
        """Return lam * lowest + (1 - lam) * highest critic's atoms, (B, K). A must be 1."""
        highest = -Estimate(-self.atoms, self.taus).lowest()
        return lam * self.lowest() + (1 - lam) * highest

    def loss(
        self,
        targets: Tensor,
        penalty: Callable[[Tensor], Tensor] = torch.square,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Return the scalar regression loss, averaged over the batch and summed over the critics.

        A must be 1.

        Args:
            targets: The TD targets, (B, K).
            penalty: The loss on each error of a mean head. Quantile heads ignore it, and use the
                quantile Huber loss.
            weights: Factors (B, 1) on each row's loss.
        """
        atoms = self.atoms.squeeze(2)
        if self.taus is None:
            losses = penalty(atoms - targets)
        else:
            losses = quantile_huber(atoms, self.taus, targets)[..., None]
        return ensemble_sum(losses if weights is None else weights * losses)


class Critics(nn.ModuleList):
    """An ensemble of N Q-functions. Calling it returns their expected returns.

    Discrete critics value every action at once. Continuous critics take one action (B, A) in each
    state, or M actions (B, M, A). M actions give B * M rows, with those of each state together.

    Args:
        members: The single critics.
        shared: The encoder that all members share, if they do. Its gradients are divided by N, so
            that they are the mean over the critics.
        discrete: Whether the actions are discrete.
    """

    def __init__(
        self, members: Sequence[nn.Module], shared: nn.Module | None = None, discrete: bool = False
    ) -> None:
        super().__init__(members)
        self._discrete = discrete
        self._shared = [] if shared is None else list(shared.parameters())
        self._average_shared_gradients()

    def __setstate__(self, state: dict[str, Any]) -> None:
        nn.Module.__setstate__(self, state)
        self._average_shared_gradients()  # a copied parameter loses its hooks

    def _average_shared_gradients(self) -> None:
        count = len(self)
        for parameter in self._shared:
            if parameter.requires_grad:
                parameter.register_hook(torch.utils.hooks.unserializable_hook(lambda g: g / count))

    def __call__(self, x: TorchObservation, actions: Tensor | None = None) -> Tensor:
        values: Tensor = super().__call__(x, actions)
        return values

    def forward(self, x: TorchObservation, actions: Tensor | None = None) -> Tensor:
        """Return the values (N, B, 1) of ``actions``, or (N, B, A) of all discrete actions."""
        return self.estimate(x, actions).values

    def first(self, x: TorchObservation, actions: Tensor) -> Tensor:
        """Return the first critic's values of continuous actions, without running the others.

        The result is (B, 1) for actions (B, A), and (B, M, 1) for (B, M, A).
        """
        values: Tensor = self[0](*self._inputs(x, actions)).q_value
        return values.unflatten(0, (-1, actions.shape[1])) if actions.dim() == 3 else values

    def contrast(self, x: TorchObservation, one: Tensor, many: Tensor) -> list[Tensor]:
        """Return the values (N, B, 1) of ``one`` (B, A), and (N, B, M) of ``many`` (B, M, A).

        Both come from a single forward pass.
        """
        actions = torch.cat([one[:, None], many], dim=1)
        return list(self(x, actions).view(-1, *actions.shape[:2]).tensor_split([1], dim=2))

    @property
    def first_encoder(self) -> nn.Module:
        """The encoder of the first critic."""
        return self[0].get_submodule("encoder")

    def estimate(self, x: TorchObservation, actions: Tensor | None = None) -> Estimate:
        """Return the ``Estimate`` of ``actions``, or without them of all discrete actions."""
        if self._discrete and actions is not None:
            return self.estimate(x).at(actions)
        inputs = (x,) if actions is None else self._inputs(x, actions)
        return _gathered([critic(*inputs) for critic in self])

    def estimate_each(self, x: TorchObservation, actions: Tensor) -> Estimate:
        """Return the ``Estimate`` for actions (N, B, A), of which critic i values the i-th."""
        return _gathered([critic(x, own) for critic, own in zip(self, actions, strict=True)])

    def estimate_by(self, chosen: Tensor, x: TorchObservation, actions: Tensor) -> Estimate:
        """Return the ``Estimate`` of only those critics whose indices are in ``chosen``."""
        everyone = self.estimate(x, actions)
        return Estimate(everyone.atoms[chosen], trees.take(everyone.taus, chosen))

    def _inputs(self, x: TorchObservation, actions: Tensor) -> tuple[Any, Tensor]:
        # A custom head may use the actions itself, so it must get one row for each action.
        built_in = type(self[0]).forward is QHead.forward
        return pair_up(self.first_encoder if built_in else None, x, actions)


def _gathered(outputs: Sequence[Any]) -> Estimate:
    """Stack the ``QOutput`` of each critic into one ``Estimate``."""
    if outputs[0].quantiles is None:
        return Estimate(torch.stack([out.q_value for out in outputs]).unsqueeze(3), None)
    quantiles = torch.stack([out.quantiles for out in outputs])
    return Estimate(quantiles, torch.stack([out.taus for out in outputs]))


class ValueFunction(nn.Module):
    """A state-value function, which maps observations (B, ...) to V(s), (B, 1)."""

    def __init__(self, encoder: nn.Module, hidden_size: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._fc = nn.Linear(hidden_size, 1)

    def forward(self, x: TorchObservation) -> Tensor:
        values: Tensor = self._fc(self._encoder(x))
        return values


class Multiplier(nn.Module):
    """A learned positive number, such as a temperature. The parameter is its logarithm."""

    def __init__(self, log_value: float) -> None:
        super().__init__()
        self._parameter = nn.Parameter(torch.full((1, 1), log_value))

    @property
    def value(self) -> Tensor:
        """The positive number, (1, 1)."""
        return self._parameter.exp()

    @property
    def log_value(self) -> Tensor:
        """The logarithm of the number, (1, 1)."""
        return self._parameter
