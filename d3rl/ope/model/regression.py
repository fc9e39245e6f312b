"""Ridge regression on random features, and a test of whether more inputs would improve it."""

import math

import numpy as np
import torch
from torch import Tensor

from d3rl.types import NDArray

_TINY = 1e-6
_TEST_RIDGE = 0.3
_SIGNIFICANCE = 4  # in standard deviations of what useless inputs would gain
_LEAST_GAIN = 1e-3  # of an outcome's variance


def spread_over(n_rows: int, most: int) -> NDArray:
    """Return all of ``n_rows`` rows, or ``most`` of them at random, in order."""
    return np.sort(np.random.permutation(n_rows)[:most])


class RandomUnits:
    """``count`` ReLUs in random directions, each with its kink at a row of ``sample`` (B, K)."""

    def __init__(self, sample: Tensor, count: int) -> None:
        directions = torch.randn(sample.shape[1], count)
        heights = sample @ directions
        spread = heights.std(0, correction=0) if count else heights[0]
        spread = torch.where(spread > _TINY, spread, math.inf)
        kinks = heights[torch.randint(len(sample), (count,)), torch.arange(count)]
        self._weights, self._biases = directions / spread, -kinks / spread

    def __call__(self, inputs: Tensor) -> Tensor:
        return (inputs @ self._weights).add_(self._biases).relu_()


class Prediction:
    """A regression of ``outcomes`` on ``inputs`` (B, K).

    Each outcome is a pair of values (B, ...) and flags (B,) of the rows in which they are known.
    """

    def __init__(self, inputs: Tensor, *outcomes: tuple[Tensor, Tensor]) -> None:
        self._inputs = torch.cat([torch.ones(len(inputs), 1), inputs], 1)
        self._fits = [
            (_Residuals(self._inputs[known]), values[known], known)
            for values, known in outcomes
            if (values[known] != values[known][:1]).any()
        ]

    def gains_from(self, extra: Tensor) -> bool:
        """Return whether the inputs ``extra`` (B, X) predict some outcome notably better."""
        for left_by_inputs, values, known in self._fits:
            errors, news = left_by_inputs(values), left_by_inputs(extra[known])
            before, after = (e.square().sum(0) for e in (errors, _Residuals(news)(errors)))
            count, freedom = extra.shape[1], max(len(values) - self._inputs.shape[1], 1)
            by_chance = before * (count + _SIGNIFICANCE * math.sqrt(2 * count)) / freedom
            total = len(values) * values.var(0, correction=0)
            if (before - after - by_chance > _LEAST_GAIN * total + _TINY).any():
                return True
        return False

    def explains(self, values: Tensor) -> float:
        """Return the share of the variance of ``values`` (B, 1) that the inputs explain."""
        return float(1 - _Residuals(self._inputs)(values).var() / values.var())


class _Residuals:
    """Takes from values (B, Y) what a ridge regression on ``inputs`` (B, K) predicts of them."""

    def __init__(self, inputs: Tensor) -> None:
        self._inputs = inputs
        self._gram = (inputs.T @ inputs).double() + _TEST_RIDGE * torch.eye(inputs.shape[1])

    def __call__(self, values: Tensor) -> Tensor:
        slopes: Tensor = torch.linalg.solve(self._gram, (self._inputs.T @ values).double())
        return values - self._inputs @ slopes.float()
