"""Ridge regression that chooses its own penalties, by the evidence (MacKay, 1992)."""

from collections.abc import Iterable

import torch
from torch import Tensor

_FIRST_PENALTY, _LEAST_PENALTY, _MOST_PER_ROW = 300.0, 1e-2, 1e3
_INTERCEPT_PENALTY, _TINY = 1e-3, 1e-12
_ROUNDING = 3e-5  # of sums in float32. Without this margin, a Gram matrix may lose its rank.
# A group's weights shrink towards 0 unless they exceed chance by this many standard deviations.
_SIGNIFICANCE = 2


def gram_of(chunks: Iterable[Tensor], size: int) -> Tensor:
    """Return the Gram matrix (P, P), in float64, of the features that come in ``chunks`` (B, P)."""
    total = torch.zeros(size, size, dtype=torch.float64, device="cpu")
    for chunk in chunks:
        total += chunk.T @ chunk
    total.diagonal()[1:] *= 1 + _ROUNDING
    return total


class Ridge:
    """Regressions on P features, of which the first is 1 and is alone in group 0.

    Args:
        gram: The features' Gram matrix, (P, P).
        groups: (P,), the group of each feature. The features of a group share one penalty.
    """

    def __init__(self, gram: Tensor, groups: Tensor) -> None:
        self._gram, self._groups, self._sizes = gram, groups, groups.bincount().clamp(min=1)
        self._n_rows = max(float(gram[0, 0]), 1)
        self._set(torch.full(self._sizes.shape, _FIRST_PENALTY, dtype=torch.float64))

    def weights(self, products: Tensor) -> Tensor:
        """Return the weights (P, Y), given the ``products`` (P, Y) of features and targets."""
        return torch.cholesky_solve(products.double(), self._factor).float()

    def tune(self, products: Tensor, squares: Tensor, n_rounds: int) -> None:
        """Choose the penalties for targets by their ``products`` and their ``squares`` (Y,)."""
        products, groups = products.double(), self._groups
        margin = 1 + _SIGNIFICANCE * (2 / (self._sizes * len(squares))).sqrt()
        if self._penalties.max() > max(self._n_rows, _FIRST_PENALTY):  # they get another chance
            self._set(self._penalties.clamp(max=self._n_rows))
        for _ in range(n_rounds):
            inverse = torch.cholesky_inverse(self._factor)
            weights = inverse @ products
            freedoms = (1 - self._penalties[groups] * inverse.diagonal()).clamp(min=0)
            errors = squares - (weights * (2 * products - self._gram @ weights)).sum(0)
            noise = errors.maximum(_ROUNDING * squares).mean() + _TINY
            noise /= max(self._n_rows - float(freedoms.sum()), 1)
            sizes = groups.bincount(weights.square().mean(1)) + _TINY**3
            wanted = margin * noise * (groups.bincount(freedoms) + _TINY) / sizes
            self._set(wanted.clamp(_LEAST_PENALTY, _MOST_PER_ROW * self._n_rows))

    def _set(self, penalties: Tensor) -> None:
        self._penalties = penalties
        penalties[0] = _INTERCEPT_PENALTY
        self._factor = torch.linalg.cholesky(self._gram + penalties[self._groups].diag())
