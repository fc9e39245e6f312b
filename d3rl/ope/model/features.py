"""The features phi(s, a) in which a model's Q-function is linear."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from d3rl.ope.choices import Choices
from d3rl.ope.logs import Logs
from d3rl.ope.model.forecaster import Forecaster
from d3rl.ope.model.regression import RandomUnits, spread_over
from d3rl.ope.model.state import State
from d3rl.types import NDArray

_MOST_UNITS, _FEWEST_UNITS, _ROWS_PER_UNIT = 240, 16, 4
_MOST_PRODUCTS = 160  # of an action's code and a component of the row
_SHARED_SHARE, _GATE_SIZE = 0.4, 0.7
_LINEAR_SIZE, _LEARNED_SIZE = 3, 2  # a larger feature is shrunk less
_SAMPLE_ROWS = 2048
_SMALLEST_SPREAD = 0.05


@dataclass(frozen=True)
class Actions:
    """The logged actions and the policy's at all N rows, as a model sees them.

    Attributes:
        codes: (1 + draws, N, E). The first is of the logged action, and the rest of the policy's.
        agreement: (1 + draws, N, 1), how well each of those agrees with the policy, standardised.
    """

    codes: Tensor
    agreement: Tensor

    @classmethod
    def of(cls, logs: Logs, state: State, choices: Choices) -> "Actions":
        codes = torch.cat(
            [state.actions[None], state.coded(choices.actions, choices.probabilities)]
        )
        if logs.discrete:
            chances = [np.exp(choices.log_probs), (choices.probabilities**2).sum(1)]
            agreement = torch.tensor(np.stack(chances)).float()
        else:
            gaps = (codes - codes[1:].mean(0)).square()
            agreement = (-(gaps / gaps[0].mean(0).clamp(min=_SMALLEST_SPREAD**2)).mean(2) / 2).exp()
        spread = agreement[0].std(correction=0).clamp(min=_SMALLEST_SPREAD)
        return cls(codes, ((agreement - agreement[0].mean()) / spread)[..., None])


class Features:
    """One random draw of D features, of which the first is 1.

    The state and the action enter linearly, and through random ReLUs. With a ``forecaster``, those
    ReLUs take its first layer, and its last layer is added. A continuous action is an input of the
    ReLUs. A discrete one multiplies them, so that a policy's mean features are exact.
    """

    def __init__(
        self,
        logs: Logs,
        row: Tensor,
        context: Tensor,
        actions: Actions,
        forecaster: Forecaster | None,
    ) -> None:
        self._discrete, self._row, self._context = logs.discrete, row, context
        self._actions, self._forecaster = actions, forecaster
        sample = spread_over(len(logs), _SAMPLE_ROWS)
        _, codes, inputs, _ = self._parts(sample)
        count = int(np.clip(len(logs) // _ROWS_PER_UNIT, _FEWEST_UNITS, _MOST_UNITS))
        count = count // 2 if forecaster else count
        self._units = RandomUnits(inputs if logs.discrete else inputs[0], count)

        self._is_shared = (torch.arange(count) < _SHARED_SHARE * count).float()
        gates = torch.randn(codes.shape[2], count)
        spread = (codes[0] @ gates).std(0, correction=0).clamp(min=_SMALLEST_SPREAD)
        self._gates = _GATE_SIZE * (1 - self._is_shared) * gates / spread
        self._centre = self._uncentred(sample)[0].mean(0)
        self._centre[0] = 0

    @property
    def size(self) -> int:
        return len(self._centre)

    def __call__(self, rows: NDArray) -> tuple[Tensor, Tensor]:
        """Return the features (B, D) of the logged actions, and their mean under the policy."""
        features = self._uncentred(rows).sub_(self._centre)
        return features[0], features[1] if len(features) == 2 else features[1:].mean(0)

    def _uncentred(self, rows: NDArray) -> Tensor:
        state, codes, inputs, learned = self._parts(rows)
        parts = [torch.ones(len(rows), 1), _LINEAR_SIZE * state, _LINEAR_SIZE * codes, *learned]
        units = self._units(inputs)
        if self._discrete:
            main = self._row[rows, : 0 if learned else _MOST_PRODUCTS // codes.shape[2]]
            parts.append((codes[..., None] * main[:, None]).flatten(2))
            units = (codes @ self._gates).add_(self._is_shared).mul_(units)
        return torch.cat([part.expand(len(codes), -1, -1) for part in (*parts, units)], 2)

    def _parts(self, rows: NDArray) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Return the state, the actions' codes, the inputs of the ReLUs, and any learned layer."""
        state = torch.cat([self._row[rows], self._context[rows]], 1)
        codes, learned = self._actions.codes[:, rows], []
        if self._forecaster:
            inputs, last = self._forecaster.layers(rows, codes)
            learned = [_LEARNED_SIZE * last]
        elif self._discrete:
            inputs = state
        else:
            inputs = torch.cat([state.expand(len(codes), -1, -1), codes], 2)
        if self._discrete:  # Agreement lets the weights single out the rows that follow the policy.
            codes = torch.cat([codes, self._actions.agreement[:, rows] / 2], 2)
        return state, codes, inputs, learned
