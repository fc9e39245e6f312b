"""Tokenizers, which turn continuous values into integers and back (Gato; Reed et al., 2022)."""

from typing import Protocol, runtime_checkable

import numpy as np

from d3rl.core.rules import COUNT, FINITE, INDEX, POSITIVE, check
from d3rl.types import NDArray

__all__ = ["FloatTokenizer", "Tokenizer", "mu_law_decode", "mu_law_encode"]


@runtime_checkable
class Tokenizer(Protocol):
    """The interface of a tokenizer, which maps values to integer tokens of the same shape."""

    def __call__(self, x: NDArray) -> NDArray:
        """Return the token of each value in ``x``."""

    def decode(self, y: NDArray) -> NDArray:
        """Return the value that each token in ``y`` stands for."""


class FloatTokenizer:
    """Divides the range from ``minimum`` to ``maximum`` into ``num_bins`` equal bins.

    With ``use_mu_law_encode``, the range and the bins apply to ``mu_law_encode(x, mu, basis)``, so
    the bins are narrower near 0. The first token is ``token_offset``. A value outside the range
    gets the token of the nearest bin.
    """

    def __init__(
        self,
        num_bins: int,
        minimum: float = -1.0,
        maximum: float = 1.0,
        use_mu_law_encode: bool = True,
        mu: float = 100.0,
        basis: float = 256.0,
        token_offset: int = 0,
    ) -> None:
        check(COUNT, num_bins=num_bins)
        check(INDEX, token_offset=token_offset)
        check(FINITE, minimum=minimum, maximum=maximum)
        if minimum >= maximum:
            raise ValueError(f"minimum is {minimum}, which is not below maximum, {maximum}.")
        # The edges are float32 like the data, so a logged -0.8 is in the bin that starts at -0.8.
        edges = (minimum + (maximum - minimum) * np.arange(num_bins) / num_bins).astype(np.float32)
        # Decoding the edges, instead of encoding the values, makes a round trip exact.
        self._edges = mu_law_decode(edges, mu, basis) if use_mu_law_encode else edges
        self._offset = token_offset
        if not np.all(np.diff(self._edges) > 0):
            raise ValueError(
                f"float32 cannot tell {num_bins} bins from {minimum} to {maximum} apart. "
                "Centre the values, or use fewer bins."
            )

    def __call__(self, x: NDArray) -> NDArray:
        """Return the int64 token of each value, in the shape of ``x``."""
        if np.isnan(x).any():
            raise ValueError("NaN has no token. Replace or remove it first.")
        return np.asarray(self._edges[1:].searchsorted(x, side="right") + self._offset)

    def decode(self, y: NDArray) -> NDArray:
        """Return the lower edge of each token's bin, in the shape of ``y``."""
        tokens, first = np.asarray(y), self._offset
        last = first + len(self._edges) - 1
        if not (valid := (tokens >= first) & (tokens <= last) & (tokens.round() == tokens)).all():
            raise ValueError(
                f"The tokens are the whole numbers from {first} to {last}, "
                f"but got {tokens[~valid][0]}."
            )
        return np.asarray(self._edges[tokens.astype(np.int64) - first])


def mu_law_encode(x: NDArray, mu: float, basis: float) -> NDArray:
    """Return sign(x) log(1 + mu |x|) / log(1 + mu basis) for each element of ``x``.

    The function compresses large values, and maps ``basis`` to 1.
    """
    values = np.asarray(x, np.float64)
    return np.asarray(np.sign(values) * np.log1p(mu * np.abs(values)) / _span(mu, basis))


def mu_law_decode(y: NDArray, mu: float, basis: float) -> NDArray:
    """Return the inverse of ``mu_law_encode`` for each element of ``y``."""
    values = np.asarray(y, np.float64)
    return np.asarray(np.sign(values) * np.expm1(np.abs(values) * _span(mu, basis)) / mu)


def _span(mu: float, basis: float) -> float:
    check(POSITIVE, mu=mu, basis=basis)
    return float(np.log1p(mu * basis))
