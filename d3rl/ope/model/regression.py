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


def leading(values: Tensor, most: int, least_variance: float) -> Tensor:
    """Return the directions (K, at most ``most``) in which ``values`` (B, K) are largest."""
    if not values.numel():
        return torch.zeros(values.shape[1], 0)
    _, sizes, directions = torch.svd_lowrank(values, min(most, *values.shape))
    kept: Tensor = directions[:, sizes**2 > least_variance * len(values)]
    return kept


class Motion:
    """Splits each next row into a linear function of the row (N, K), and the ``news`` beyond that.

    Attributes:
        news: (N, at most K), uncorrelated and of unit variance, and 0 where an episode ends.
    """

    def __init__(self, row: Tensor, goes_on: NDArray) -> None:
        now, then = row[goes_on].double(), row[1:][goes_on[:-1]].double()
        gram = now.T @ now + _TINY * torch.eye(row.shape[1])
        self._carried = torch.linalg.solve(gram, now.T @ then).float()
        rest = (then - now @ self._carried.double()).float()
        directions = leading(rest, row.shape[1], _TINY)
        sizes = (rest @ directions).square().mean(0).sqrt()
        self._from_news = (directions * sizes).T
        self.news = torch.zeros(len(row), len(sizes))
        self.news[goes_on] = rest @ directions / sizes

    def following(self, row: Tensor, news: Tensor) -> Tensor:
        """Return the next rows (..., K)."""
        moved: Tensor = row @ self._carried + news @ self._from_news
        return moved


class Prediction:
    """A regression of ``outcomes`` on ``inputs`` (B, K).

    Each outcome is a pair of values (B, ...) and flags (B,) of the rows in which they are known.
    """

    def __init__(self, inputs: Tensor, *outcomes: tuple[Tensor, Tensor]) -> None:
        self._inputs = torch.cat([torch.ones(len(inputs), 1), inputs], 1)
        known_values = ((values[known], known) for values, known in outcomes)
        self._outcomes = [(v, known) for v, known in known_values if (v != v[:1]).any()]

    def gains_from(self, extra: Tensor) -> bool:
        """Return whether the inputs ``extra`` (B, X) predict some outcome notably better."""
        for values, known in self._outcomes:
            left_by_inputs = _Residuals(self._inputs[known])
            errors, news = left_by_inputs(values), left_by_inputs(extra[known])
            before, after = (e.square().sum(0) for e in (errors, _Residuals(news)(errors)))
            count, freedom = extra.shape[1], max(len(values) - self._inputs.shape[1], 1)
            by_chance = before * (count + _SIGNIFICANCE * math.sqrt(2 * count)) / freedom
            total = len(values) * values.var(0, correction=0)
            if (before - after - by_chance > _LEAST_GAIN * total + _TINY).any():
                return True
        return False

    def explains(self, values: Tensor, known: Tensor | slice = slice(None)) -> Tensor:
        """Return the explained share (Y,) of the variance of ``values`` (B, Y), where known."""
        values = values[known]
        left = _Residuals(self._inputs[known])(values).square().mean(0)
        return 1 - left / (values - values.mean(0)).square().mean(0)


class _Residuals:
    """Takes from values (B, Y) what a ridge regression on ``inputs`` (B, K) predicts of them."""

    def __init__(self, inputs: Tensor) -> None:
        self._inputs = inputs
        self._gram = (inputs.T @ inputs).double() + _TEST_RIDGE * torch.eye(inputs.shape[1])

    def __call__(self, values: Tensor) -> Tensor:
        slopes: Tensor = torch.linalg.solve(self._gram, (self._inputs.T @ values).double())
        return values - self._inputs @ slopes.float()
