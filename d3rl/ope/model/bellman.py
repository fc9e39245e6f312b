"""Solves a policy's Bellman equation on linear features, and the transposed equation too.

Let phi be the features of a logged step, and psi the mean features of the policy's action. Ridge
regression gives a reward model, r = phi . b, and a transition model, gamma psi' = phi M. Then

    Q_t = phi . w_t  with  w_t = b + M w_(t+1),    and the visits are  d_(t+1) = d_t M,

from d_0, the mean of psi over the starts. The visits give each logged row a weight u = phi G^-1 d,
where G is the regression's Gram matrix. These are the weights of linear DICE. To first order, the
error of the estimate d_0 . w_0 is the sum of u times the TD errors (Duan and Wang, 2020).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from d3rl.dataset.flat_steps import Steps
from d3rl.ope.estimand import Estimand
from d3rl.ope.model.features import Features
from d3rl.types import NDArray

_RIDGE, _RIDGE_PER_ROW = 2.0, 4e-3
_ROWS_AT_ONCE = 1024
_KNOTS = 10  # the steps at which TD errors are worked out; the others are interpolated
_PROBES, _MOST_LEVERAGE = 48, 0.9
_INTERCEPT_RIDGE, _NUDGE = 1e-5, 1e-10  # these only keep the matrices invertible
_LARGEST_EIGENVALUE = 1.0001  # 1, up to rounding


@dataclass(frozen=True)
class Answers:
    """What a model says about B rows.

    Attributes:
        q: The value (B,) of each logged action.
        v: The value (B,) of the policy's actions.
        visits: (B,), each row's weight u in the policy's rewards.
        corrections: (B,), u times the row's TD error, summed over the steps.
        leverage: (B,), by what share the fit has shrunk the row's own error.
    """

    q: NDArray
    v: NDArray
    visits: NDArray
    corrections: NDArray
    leverage: NDArray


class LinearQ:
    """A policy's Q-function, fitted to ``rows``, which are whole episodes in order.

    If the task is the same at every step, each row teaches about all steps, and there are weights
    for each number of steps left. If it ``is_stationary`` instead, because it never ends or the
    step is part of the state, there is one set of weights.
    """

    def __init__(
        self,
        features: Features,
        steps: Steps,
        estimand: Estimand,
        is_stationary: bool,
        rows: NDArray,
    ) -> None:
        self._features, self._steps, self._discount = features, steps, estimand.discount
        self._unit = float(abs(estimand.rewards).max()) or 1.0
        self._rewards = torch.tensor(estimand.rewards / self._unit)
        self._shows_next = torch.tensor(_shows_next(steps, estimand, is_stationary))

        start, rewards_inverse, next_inverse = self._regress(rows, estimand.starts)
        solve = _without_limit if is_stationary else _step_by_step
        w, w_next, visits = solve(self._b, self._m, start, steps.horizon)
        self._w, self._w_next = w.float(), (self._discount * w_next.T).float()
        self._to_weights = torch.cat(
            [visits.sum(0, True) @ rewards_inverse, visits @ next_inverse]
        ).T.float()
        self._to_expected = torch.cat([self._b[:, None], self._m @ w_next.T], 1).float()
        # A row's leverage, phi G^-1 phi, is measured along a few random directions.
        probes = torch.randn(features.size, _PROBES).double() / _PROBES**0.5
        self._probes = (torch.linalg.cholesky_ex(rewards_inverse).L @ probes).float()

    def answers(self, rows: NDArray) -> Answers:
        """Return the model's ``Answers`` about ``rows``, which are whole episodes in order."""
        chunks = [self._answers(*chunk) for chunk in self._transitions(rows)]
        q, v, visits, corrections, leverage = torch.cat(chunks, 1).double().numpy()
        unit = self._unit
        return Answers(unit * q, unit * v, visits, unit * corrections, leverage)

    def _answers(self, rows: NDArray, phi: Tensor, psi: Tensor, following: Tensor) -> Tensor:
        w = self._w[np.minimum(self._steps.t[rows], len(self._w) - 1)]
        q, v = (torch.linalg.vecdot(features, w) for features in (phi, psi))
        # The first column is about the reward, and the others about the next value at each knot.
        seen = torch.cat([self._rewards[rows, None].float(), following @ self._w_next], 1)
        errors, weights = seen - phi @ self._to_expected, phi @ self._to_weights
        weights[:, 1:] *= self._shows_next[rows, None]
        leverage = (phi @ self._probes).square().sum(1).nan_to_num().clamp(max=_MOST_LEVERAGE)
        return torch.stack([q, v, weights[:, 0], (weights * errors).sum(1), leverage])

    def _regress(self, rows: NDArray, starts: NDArray) -> tuple[Tensor, Tensor, Tensor]:
        """Fit b and M. Return d_0, and the inverse Gram matrices of the two regressions."""
        size, mean = self._features.size, self._rewards[rows].mean()
        gram, cut, flows = torch.zeros(3, size, size, dtype=torch.float64)
        payoffs, start = torch.zeros(2, size, dtype=torch.float64)
        is_start = np.isin(np.arange(len(self._rewards)), starts)
        for some, phi, psi, following in self._transitions(rows):
            last = phi[~self._shows_next[some]]
            gram += phi.T @ phi
            cut += last.T @ last
            if self._steps.horizon > 1:
                flows += phi.T @ following
            payoffs += (self._rewards[some] - mean).float() @ phi
            start += psi[np.flatnonzero(is_start[some])].sum(0)

        gram.diagonal().add_(
            torch.tensor([_INTERCEPT_RIDGE] + [_RIDGE + _RIDGE_PER_ROW * len(rows)] * (size - 1))
        )
        rewards_inverse, next_inverse = torch.linalg.inv(torch.stack([gram, gram - cut]))
        self._b = rewards_inverse @ payoffs
        self._b[0] += mean
        # The discount may be too near to 1 for float32, so it comes in only here.
        self._m = _stabilised(self._discount * next_inverse @ flows)
        return start / start[0], rewards_inverse, next_inverse

    def _transitions(self, rows: NDArray) -> Iterator[tuple[NDArray, Tensor, Tensor, Tensor]]:
        """Yield chunks of rows, with phi, psi and psi', each (B, D)."""
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[first : first + _ROWS_AT_ONCE]
            goes_on = self._steps.goes_on[some]
            phi, psi = self._features(np.append(some, some[-1] + goes_on[-1]))
            yield some, phi[:-1], psi[:-1], psi[1:] * torch.tensor(goes_on)[:, None]


def _shows_next(steps: Steps, estimand: Estimand, is_stationary: bool) -> NDArray:
    """Return whether each row (N,) shows what follows it. Any other teaches only its reward."""
    if estimand.period:  # the series goes on where its logs stop
        return steps.goes_on
    if is_stationary:  # the state tells the step, so the time limit is an end like any other
        return np.ones_like(steps.goes_on)
    return steps.t < steps.horizon - 1


def _without_limit(b: Tensor, m: Tensor, start: Tensor, horizon: int) -> tuple[Tensor, ...]:
    """Return w, the w of the next step and the total visits, each (1, D)."""
    total = torch.linalg.inv((1 + _NUDGE) * torch.eye(len(m), dtype=m.dtype) - m)
    return (total @ b)[None], (total @ b)[None], (start @ total)[None]


def _step_by_step(b: Tensor, m: Tensor, start: Tensor, horizon: int) -> tuple[Tensor, ...]:
    """Return w for each step, (T, D), and the next w and the visits around each knot, (K, D)."""
    w, visits = [torch.zeros_like(b), b], [start]
    for _ in range(horizon - 1):
        w.append(b + m @ w[-1])
        visits.append(visits[-1] @ m)
    by_step = torch.stack(w[::-1])
    # The weights change fastest near the end, so the knots are closest there.
    knots = np.unique(np.round((horizon - 1) * (1 - np.linspace(0, 1, _KNOTS) ** 1.5)).astype(int))
    shares = np.stack([np.interp(np.arange(horizon), knots, one) for one in np.eye(len(knots))])
    return by_step[:-1], by_step[knots + 1], torch.tensor(shares) @ torch.stack(visits)


def _stabilised(m: Tensor) -> Tensor:
    """Return M with each eigenvalue beyond 1 mirrored to inside the unit circle.

    No true transition model has such an eigenvalue. It comes from extrapolation at the edge of the
    logs, and would grow with every step.
    """
    count = (
        int((torch.linalg.eigvals(m.float()).abs() > _LARGEST_EIGENVALUE).sum()) if m.any() else 0
    )
    if not count:
        return m

    def largest(matrix: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = torch.linalg.eig(matrix)
        kept = values.abs().topk(count).indices
        return values[kept], vectors[:, kept]

    (values, right), (_, left) = largest(m), largest(m.T)
    excess = values * (1 - values.abs() ** -2)
    change: Tensor = (right * excess) @ torch.linalg.pinv(left.T @ right) @ left.T
    return m - change.real
