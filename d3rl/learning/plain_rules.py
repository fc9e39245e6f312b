"""A few plain rules that imitate a policy: the leaves of a small decision tree."""

from collections.abc import Iterator, Mapping

import numpy as np

from d3rl.types import NDArray

_DEPTH, _SMALLEST_SHARE, _LEAST_GAIN = 3, 0.02, 0.02


def leaves(
    questions: Mapping[tuple[str, str], NDArray], targets: NDArray, fitted: NDArray
) -> Iterator[tuple[list[str], NDArray]]:
    """Yield the conditions of each rule, and the flags (N,) of the rows that meet them.

    Args:
        questions: As ``Column`` has them.
        targets: (N, Y), whose variance the tree explains.
        fitted: (N,), the rows that the tree may look at.
    """
    statements, answers = (
        list(questions),
        np.array([*questions.values()], bool).reshape(-1, len(targets)),
    )
    least_gain = _LEAST_GAIN * fitted.sum() * targets[fitted].var(0).sum()

    def grown(conditions: dict[str, NDArray], rows: NDArray) -> Iterator[tuple[list[str], NDArray]]:
        own = rows & fitted
        yes, centred = answers[:, own], targets[own] - targets[own].mean(0)
        sizes = np.stack([yes.sum(1), (~yes).sum(1)])
        gains = ((yes @ centred) ** 2).sum(1) * (1 / sizes.clip(1)).sum(0)
        gains *= sizes.min(0) >= max(_SMALLEST_SHARE * fitted.sum(), 1)
        if len(conditions) == _DEPTH or gains.max(initial=0) <= least_gain:
            yield _needed(conditions, rows), rows
            return
        best = int(gains.argmax())
        for statement, side in zip(statements[best], (answers[best], ~answers[best]), strict=True):
            yield from grown(conditions | {statement: side}, rows & side)

    return grown({}, np.ones(len(targets), bool))


def _needed(conditions: dict[str, NDArray], rows: NDArray) -> list[str]:
    """Return the statements without those that the others imply, such as x < 5 beside x < 3."""
    for statement in list(conditions):
        others = {text: flags for text, flags in conditions.items() if text != statement}
        if others and (np.logical_and.reduce([*others.values()]) == rows).all():
            conditions = others
    return list(conditions)
