"""A network that forecasts what follows a row and its action. Only its hidden layers are used.

They hold what random features find too slowly: which of many columns matter, and how they combine.
"""

import numpy as np
import torch
from torch import Tensor, nn

from d3rl.engine import Builder, Loss, Plan
from d3rl.engine.batches import TorchRows
from d3rl.ope.logs import Logs
from d3rl.ope.model.state import State
from d3rl.ope.networks import WIDTH, FirstLayer, Fold, FoldLearner, Standard
from d3rl.types import NDArray

_DISCOUNTS = (0.8, 0.97)  # of the logged returns that it forecasts
_REWARD_WEIGHT = 2
_MOST_STEPS, _MOST_PASSES = 700, 20
_PACES = 3 * np.linspace(2, 0, 10, endpoint=False).clip(max=1)


class Forecaster(FoldLearner):
    """Fitted to the known rows of ``fold`` when it is made. ``context`` is (N, C)."""

    def __init__(self, logs: Logs, state: State, context: Tensor, fold: Fold, device: str) -> None:
        self._actions = state.actions
        self._targets, self._weights = _targets(logs, state)
        super().__init__(logs, context.numpy(), fold, device)
        self.pool = fold.known
        n_steps = min(_MOST_STEPS, _MOST_PASSES * len(self.pool) // self.batch_size)
        self.fit_at(_PACES, n_steps)

    def build(self, make: Builder) -> Plan:
        self._first = FirstLayer(self._inputs)
        self._effects = nn.Linear(self._actions.shape[1], WIDTH, bias=False)
        self._second = nn.Linear(WIDTH, WIDTH)
        self._head = nn.Linear(WIDTH, self._targets.shape[1])
        self.network = nn.ModuleList([self._first, self._effects, self._second, self._head])
        return [self.minimize(make, self.loss, self.network.to(self.device))]

    def gather(self, drawn: NDArray) -> list[object]:
        columns = (self._actions, self._targets, self._weights)
        return [self._inputs(drawn), *(column[drawn].to(self.device) for column in columns)]

    def loss(self, batch: TorchRows) -> Loss:
        inputs, actions, targets, weights = batch.columns
        errors = self._head(self._layers(inputs, actions)[1]) - targets
        return Loss((weights * errors.square()).sum(1).mean() + 2 * self._first.penalty())

    @torch.no_grad()
    def layers(self, rows: NDArray, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first layer before its ReLU, and the last, for the codes (..., B, E).

        With discrete actions, the first depends on the state alone, and the last is linear in the
        action's code.
        """
        first, last = self._layers(self._inputs(rows), actions.to(self.device))
        return first.cpu(), last.cpu()

    def _layers(self, inputs: list[Tensor], actions: Tensor) -> tuple[Tensor, Tensor]:
        first, effects = self._first(inputs), self._effects(actions)
        if self._logs.discrete:
            return first, self._second(first.relu()).relu() * (1 + effects)
        return first + effects, self._second((first + effects).relu()).relu()


def _targets(logs: Logs, state: State) -> tuple[Tensor, Tensor]:
    """Return the standardised things to forecast, (N, K), and the weight (N, K) of each."""
    (rewards, always), ends, (following, goes_on) = state.outcomes(np.arange(len(logs)))
    returns = np.stack([logs.steps.tail_sums(logs.rewards, d) for d in _DISCOUNTS], 1)
    # A slow column's next value is mostly its present one, so the change is what must be learned.
    change = following - state.changing
    news = torch.where(change.square().mean(0) < following.square().mean(0), change, following)
    parts = [
        (rewards, _REWARD_WEIGHT**2 * always),
        (torch.tensor(returns), always),
        ends,
        (news, goes_on),
    ]
    values = torch.cat([values.double() for values, _ in parts], 1).numpy()
    weights = torch.cat([known[:, None].float().expand_as(v) for v, known in parts], 1)
    return Standard(values, "cpu")(values), weights
