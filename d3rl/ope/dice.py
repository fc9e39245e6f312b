"""DICE (Nachum et al., 2019): how much more often the policy meets a state than the logs do.

A step's weight is u(s, t) times its own ratio rho, and no product over the steps before it. The
right u makes the logs obey the policy's flow: for every function f,

    E[f(s_0)] = E[sum_t gamma^t u_t (f(s_t) - gamma rho_t f(s_t+1))].

With f and u linear in a critic's features, and the penalty E[(u - 1)^2], that is least squares.
"""

import numpy as np

from d3rl.ope.critic import Critic
from d3rl.ope.logs import Logs, in_chunks
from d3rl.ope.networks import Fold
from d3rl.types import NDArray

_MOST_ROWS = 100_000
_ROWS_AT_ONCE = 8192
_PENALTY = 0.1  # per squared episode length, since an imbalance adds up along the episode
_RIDGE = 1e-2


def visits(logs: Logs, ratios: NDArray, critic: Critic, fold: Fold, gamma: float) -> NDArray:
    """gamma^t u rho for the unseen rows of ``fold``. ``ratios`` (N,) are rho."""

    def features(rows: NDArray) -> NDArray:
        return np.pad(critic.features(rows), ((0, 0), (0, 1)), constant_values=1)

    steps, known = logs.steps, fold.known[:_MOST_ROWS]
    ratios = ratios / (ratios[known].mean() or 1.0)  # a kernel loses mass beyond the bounds
    weights = gamma**steps.t * len(fold.known) / len(known) / len(critic.starts)
    covariance = flow = np.zeros(())
    for rows in in_chunks(known, _ROWS_AT_ONCE):
        here, goes_on = features(rows), steps.goes_on[rows]
        # rho has the mean 1 in each state. On both sides, its noise largely cancels.
        change = ratios[rows, None] * (here - gamma * goes_on[:, None] * features(rows + goes_on))
        covariance = covariance + here.T @ (weights[rows, None] * here)
        flow = flow + change.T @ (weights[rows, None] * here)

    # The last feature is 1, so its column is the flow of u = 1.
    imbalance = features(critic.starts[:_MOST_ROWS]).mean(0) - flow[:, -1]
    length, size = covariance[-1, -1], len(covariance)
    covariance = covariance + _RIDGE * np.trace(covariance) / size * np.eye(size)
    whitened = np.linalg.solve(covariance, flow).T
    penalty = _PENALTY / length**2 * covariance
    slopes = np.linalg.solve(whitened @ flow + penalty, whitened @ imbalance)

    rows = fold.unseen
    u = 1 + np.concatenate([features(some) @ slopes for some in in_chunks(rows, _ROWS_AT_ONCE)])
    return np.asarray(gamma ** steps.t[rows] * u.clip(0) * ratios[rows])
