"""Ensembles of critics, and state values. N is the number of critics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from d3rl import _tree
from d3rl.functional import ensemble_sum, quantile_huber
from d3rl.models.torch.encoders import StagedEncoder, repeat_rows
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

    def at(self, actions: Tensor) -> "Estimate":
        """Keep one discrete action, (B,) or (B, 1), in each row. A becomes 1."""
        n, rows, _, k = self.atoms.shape
        index = actions.long().view(1, rows, 1, 1).expand(n, rows, 1, k)
        return Estimate(self.atoms.gather(2, index), self.taus)

    def lowest(self) -> Tensor:
        """The atoms (B, K) of the critic with the lowest value. A must be 1."""
        atoms = self.atoms.squeeze(2)
        if self.taus is None:
            return atoms.amin(0)
        return atoms.take_along_dim(self.values.argmin(0, keepdim=True), dim=0)[0]

    def loss(self, targets: Tensor, penalty: Callable[[Tensor], Tensor] = torch.square) -> Tensor:
        """The regression loss towards (B, K), summed over critics. A must be 1.

        ``penalty`` applies to a mean head's errors; quantiles have a loss of their own.
        """
        atoms = self.atoms.squeeze(2)
        if self.taus is None:
            return ensemble_sum(penalty(atoms - targets))
        return ensemble_sum(quantile_huber(atoms, self.taus, targets))


class Critics(nn.ModuleList):
    """N critics. Continuous ones take actions (B, A); discrete ones take none."""

    def __init__(self, members: Sequence[nn.Module], shared: nn.Module | None = None) -> None:
        super().__init__(members)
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
        """The first critic's values alone, (B, 1)."""
        values: Tensor = self[0](x, actions).q_value
        return values

    def estimate(self, x: TorchObservation, actions: Tensor | None = None) -> Estimate:
        outputs = [critic(x) if actions is None else critic(x, actions) for critic in self]
        if outputs[0].quantiles is None:
            return Estimate(torch.stack([out.q_value for out in outputs]).unsqueeze(3), None)
        quantiles = torch.stack([out.quantiles for out in outputs])
        return Estimate(quantiles, torch.stack([out.taus for out in outputs]))

    def estimate_many(self, x: TorchObservation, actions: Tensor) -> Estimate:
        """M continuous actions (B, M, A) in each state, as B * M rows."""
        if not isinstance(getattr(self[0], "encoder", None), StagedEncoder):
            x = _tree.apply(lambda part: repeat_rows(part, actions.shape[1]), x)
        return self.estimate(x, actions.flatten(0, 1))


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
