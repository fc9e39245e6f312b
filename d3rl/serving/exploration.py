"""Small random changes to a policy's actions, whose probabilities are known."""

from typing import Any

import numpy as np

from d3rl.types import NDArray


class Exploration:
    """Varies actions at ``rate``, and notes the propensity of each that it returns.

    A discrete action is replaced, with the probability ``rate``, by any allowed one. A continuous
    one gets Gaussian noise of ``rate`` times half the logged range, and stays within that range.

    Attributes:
        propensities: By the position of the row. A continuous action without noise has none.
    """

    def __init__(self, model: Any, rate: float, seed: int | None) -> None:
        self._rate, self._rng, self._size = rate, np.random.default_rng(seed), model.action_size
        self._range: NDArray | None = None
        if model.data_schema.known_table.labels is None:
            ends, scaler = np.outer([-1.0, 1.0], np.ones(self._size)), model.action_scaler
            self._range = scaler.reverse_transform_numpy(ends) if scaler else ends
        self.propensities: dict[int, float] = {}

    def __call__(self, actions: NDArray, masks: NDArray | None, positions: NDArray) -> NDArray:
        if self._range is None:
            actions, propensities = self._swapped(actions, masks)
        elif self._rate:
            actions, propensities = self._blurred(actions, *self._range)
        else:
            return actions
        self.propensities.update(zip(positions.tolist(), propensities.tolist(), strict=True))
        return actions

    def _swapped(self, actions: NDArray, masks: NDArray | None) -> tuple[NDArray, NDArray]:
        allowed = np.ones((len(actions), self._size), bool) if masks is None else masks
        at_random = np.where(allowed, self._rng.random(allowed.shape), -1).argmax(1)
        taken = np.where(self._rng.random(len(actions)) < self._rate, at_random, actions)
        return taken, (1 - self._rate) * (taken == actions) + self._rate / allowed.sum(1)

    def _blurred(self, actions: NDArray, low: NDArray, high: NDArray) -> tuple[NDArray, NDArray]:
        from scipy.stats import truncnorm

        varies, taken = low < high, actions.astype(float)
        own, scale = taken[:, varies], self._rate * (high - low)[varies] / 2
        noisy = truncnorm((low[varies] - own) / scale, (high[varies] - own) / scale, own, scale)
        taken[:, varies] = noisy.rvs(own.shape, self._rng)
        return taken, noisy.pdf(taken[:, varies]).prod(1)
