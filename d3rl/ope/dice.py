"""DICE (Nachum et al., 2019), which estimates the ratio of the policy's state visits to the logs'.

A step's weight is a state ratio u(s, t) times that step's own action ratio rho. Unlike an
importance weight, it is not a product over the earlier steps. The correct u satisfies the policy's
flow equation on the logs: for every function f,

    E[f(s_0)] = E[sum_t gamma^t u_t (f(s_t) - gamma rho_t f(s_t+1))].

Here f and u are linear in a critic's features, and u has the penalty E[(u - 1)^2]. Solving for u is
then a least squares problem.
"""

import numpy as np

from d3rl.ope.critic import Critic
from d3rl.ope.logs import Logs, in_chunks
from d3rl.ope.networks import Fold
from d3rl.types import NDArray

_MOST_ROWS = 100_000
_ROWS_AT_ONCE = 8192
_PENALTY = 0.1  # divided by the squared episode length, because an imbalance accumulates
_RIDGE = 1e-2


def visits(logs: Logs, ratios: NDArray, critic: Critic, fold: Fold, gamma: float) -> NDArray:
    """Return the weights gamma^t u rho of the rows ``fold.unseen``. ``ratios`` (N,) holds rho."""

    def features(rows: NDArray) -> NDArray:
        return np.pad(critic.features(rows), ((0, 0), (0, 1)), constant_values=1)

    steps, known = logs.steps, fold.known[:_MOST_ROWS]
    ratios = ratios / (ratios[known].mean() or 1.0)  # a kernel loses mass beyond the bounds
    weights = gamma**steps.t * len(fold.known) / len(known) / len(critic.starts)
    covariance = flow = np.zeros(())
    for rows in in_chunks(known, _ROWS_AT_ONCE):
        here, goes_on = features(rows), steps.goes_on[rows]
        # rho has mean 1 in each state, so it can multiply both terms, and its noise cancels.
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
