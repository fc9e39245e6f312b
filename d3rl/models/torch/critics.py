"""Ensembles of critics, and state values. N is the number of critics."""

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
    """What N critics say: K ``atoms`` (N, B, A, K), at the quantile levels ``taus`` (N, B, K).

    A mean head has one atom and no levels.
    """

    atoms: Tensor
    taus: Tensor | None

    @property
    def values(self) -> Tensor:
        """Expected returns, (N, B, A)."""
        return self.atoms.squeeze(3) if self.taus is None else self.atoms.mean(3)

    def best_actions(self, action_mask: Tensor | None = None) -> Tensor:
        """The allowed discrete actions (B,) with the highest mean value."""
        return forbid(self.values.mean(0), action_mask).argmax(1)

    def at(self, actions: Tensor) -> "Estimate":
        """Keep one discrete action, (B,) or (B, 1), in each row. A becomes 1."""
        n, rows, _, k = self.atoms.shape
        index = actions.long().view(1, rows, 1, 1).expand(n, rows, 1, k)
        return Estimate(self.atoms.gather(2, index), self.taus)

    def lowest(self) -> Tensor:
        """The atoms (B, K) of the critic with the lowest value. A must be 1."""
        return self.lowest_per_action().squeeze(1)

    def lowest_per_action(self) -> Tensor:
        """The same for each action by itself, (B, A, K)."""
        if self.taus is None:
            return self.atoms.amin(0)
        return self.atoms.take_along_dim(self.values.argmin(0, keepdim=True)[..., None], dim=0)[0]

    def blend(self, lam: float) -> Tensor:
        """``lam`` times the lowest critic plus the rest of the highest, (B, K). A must be 1."""
        highest = -Estimate(-self.atoms, self.taus).lowest()
        return lam * self.lowest() + (1 - lam) * highest

    def loss(
        self,
        targets: Tensor,
        penalty: Callable[[Tensor], Tensor] = torch.square,
        weights: Tensor | None = None,
    ) -> Tensor:
        """The regression loss towards (B, K), summed over critics. A must be 1.

        ``penalty`` applies to a mean head's errors; quantiles have a loss of their own.
        ``weights`` (B, 1) multiply each row's loss.
        """
        atoms = self.atoms.squeeze(2)
        if self.taus is None:
            losses = penalty(atoms - targets)
        else:
            losses = quantile_huber(atoms, self.taus, targets)[..., None]
        return ensemble_sum(losses if weights is None else weights * losses)


class Critics(nn.ModuleList):
    """N critics. Discrete ones value every action at once.

    Continuous ones take actions (B, A), or M in each state as (B, M, A), which gives B * M rows.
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
        self._average_shared_gradients()  # copies of parameters have no hooks

    def _average_shared_gradients(self) -> None:
        count = len(self)
        for parameter in self._shared:
            if parameter.requires_grad:
                parameter.register_hook(torch.utils.hooks.unserializable_hook(lambda g: g / count))

    def __call__(self, x: TorchObservation, actions: Tensor | None = None) -> Tensor:
        values: Tensor = super().__call__(x, actions)
        return values

    def forward(self, x: TorchObservation, actions: Tensor | None = None) -> Tensor:
        """Expected returns: (N, B, 1) for given actions, else (N, B, number of actions)."""
        return self.estimate(x, actions).values

    def first(self, x: TorchObservation, actions: Tensor) -> Tensor:
        """The first critic's values alone: (B, 1), or (B, M, 1)."""
        values: Tensor = self[0](*self._inputs(x, actions)).q_value
        return values.unflatten(0, (-1, actions.shape[1])) if actions.dim() == 3 else values

    def contrast(self, x: TorchObservation, one: Tensor, many: Tensor) -> list[Tensor]:
        """The values (N, B, 1) and (N, B, M) of actions (B, A) and (B, M, A), in one pass."""
        actions = torch.cat([one[:, None], many], dim=1)
        return list(self(x, actions).view(-1, *actions.shape[:2]).tensor_split([1], dim=2))

    @property
    def first_encoder(self) -> nn.Module:
        return self[0].get_submodule("encoder")

    def estimate(self, x: TorchObservation, actions: Tensor | None = None) -> Estimate:
        if self._discrete and actions is not None:
            return self.estimate(x).at(actions)
        inputs = (x,) if actions is None else self._inputs(x, actions)
        return _gathered([critic(*inputs) for critic in self])

    def estimate_each(self, x: TorchObservation, actions: Tensor) -> Estimate:
        """Each critic values actions of its own, (N, B, A)."""
        return _gathered([critic(x, own) for critic, own in zip(self, actions, strict=True)])

    def estimate_by(self, chosen: Tensor, x: TorchObservation, actions: Tensor) -> Estimate:
        """What the critics with the numbers ``chosen`` say."""
        everyone = self.estimate(x, actions)
        return Estimate(everyone.atoms[chosen], trees.take(everyone.taus, chosen))

    def _inputs(self, x: TorchObservation, actions: Tensor) -> tuple[Any, Tensor]:
        # A head of the user's own may do more with the actions than pass them on.
        built_in = type(self[0]).forward is QHead.forward
        return pair_up(self.first_encoder if built_in else None, x, actions)


def _gathered(outputs: Sequence[Any]) -> Estimate:
    if outputs[0].quantiles is None:
        return Estimate(torch.stack([out.q_value for out in outputs]).unsqueeze(3), None)
    quantiles = torch.stack([out.quantiles for out in outputs])
    return Estimate(quantiles, torch.stack([out.taus for out in outputs]))


class ValueFunction(nn.Module):
    """Observations -> V (B, 1)."""

    def __init__(self, encoder: nn.Module, hidden_size: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._fc = nn.Linear(hidden_size, 1)

    def forward(self, x: TorchObservation) -> Tensor:
        values: Tensor = self._fc(self._encoder(x))
        return values


class Multiplier(nn.Module):
    """A learned positive number, such as a temperature, kept as its logarithm (1, 1)."""

    def __init__(self, log_value: float) -> None:
        super().__init__()
        self._parameter = nn.Parameter(torch.full((1, 1), log_value))

    @property
    def value(self) -> Tensor:
        return self._parameter.exp()

    @property
    def log_value(self) -> Tensor:
        return self._parameter
