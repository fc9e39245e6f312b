"""How strong a hidden cause of the logged actions would have to be to overturn a verdict.

In Tan's (2006) marginal sensitivity model, something unrecorded may multiply or divide the odds of
a logged action by at most a factor G. A row's true weight is then its weight u times b + (1 - b) k,
where b is the action's propensity, and k lies between 1 / G and G and averages 1. The worst case
gives k = G to the rows with the worst surprises, and 1 / G to the rest (Dorn and Guo, 2023).
"""

import numpy as np

from d3rl.types import NDArray

STRONGEST = 100.0


def hidden_cause(weights: NDArray, propensities: NDArray, surprises: NDArray, gain: float) -> float:
    """Return the smallest factor G, up to ``STRONGEST``, that could explain ``gain`` away.

    The arrays are (N,). A surprise is by how much the rest of the episode beat its expected value.
    """
    from scipy.optimize import brentq

    effects = np.sign(gain) * surprises
    order = np.argsort(effects)
    masses = (weights * (1 - propensities))[order]
    if not masses.any():
        return STRONGEST
    centred = effects[order] - np.average(effects[order], weights=masses)
    shares, sums = (np.append(0, np.cumsum(x)) for x in (masses / masses.sum(), masses * centred))

    def left_of_gain(factor: float) -> float:
        worst = np.interp(1 / (1 + factor), shares, sums)
        return float(abs(gain) + (factor - 1 / factor) * worst)

    return STRONGEST if left_of_gain(STRONGEST) > 0 else float(brentq(left_of_gain, 1, STRONGEST))
