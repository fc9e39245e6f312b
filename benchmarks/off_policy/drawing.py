"""Draws from many discrete distributions at once."""


def draw_indices(limits, rng):
    """Return one index (B,) for each row of cumulative probabilities ``limits`` (B, K)."""
    return (limits <= rng.random((len(limits), 1)) * limits[:, -1:]).sum(1)
