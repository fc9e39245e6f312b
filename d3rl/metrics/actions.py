"""Evaluators that compare a policy's actions with the logged ones, or with another policy's."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.dataset import EpisodeBase
from d3rl.metrics.base import DatasetEvaluator, action_kind
from d3rl.metrics.chunks import Chunk
from d3rl.types import NDArray


class _ActionEvaluator(DatasetEvaluator):
    """Compares the policy's actions with those that ``_reference`` returns.

    ``_kind`` is the kind of action that it handles. ``_for_other_kind`` names the evaluator that an
    error message suggests for the other kind.
    """

    _kind: ClassVar[ActionSpace]
    _for_other_kind: ClassVar[str]

    def check_algo(self, algo: Any) -> None:
        super().check_algo(algo)
        if (kind := action_kind(algo)) not in (None, self._kind, ActionSpace.BOTH):
            raise ValueError(
                f"{self._name} needs {self._kind.name.lower()} actions, but {type(algo).__name__} "
                f"has {kind.name.lower()} ones. Use {self._for_other_kind}."
            )

    def _scores(self, algo: Any, chunk: Chunk) -> NDArray:
        ours, theirs = (
            np.asarray(actions, np.float64).reshape(len(chunk.batch), -1)
            for actions in (chunk.predictions(algo), self._reference(chunk))
        )
        if ours.shape != theirs.shape:
            raise ValueError(
                f"{self._name} cannot compare the model's actions, of shape {ours.shape[1:]}, with "
                f"actions of shape {theirs.shape[1:]}. Both must be for the same task."
            )
        if self._kind == ActionSpace.CONTINUOUS:
            return np.asarray(np.square(ours - theirs).sum(axis=1))
        if np.any(theirs % 1):
            raise ValueError(f"{self._name} met continuous actions. Use {self._for_other_kind}.")
        return np.asarray((ours == theirs).all(axis=1))

    def _reference(self, chunk: Chunk) -> NDArray:
        """Return the actions to compare with, which by default are the logged ones."""
        return chunk.batch.actions


class _ComparingEvaluator(_ActionEvaluator):
    """Compares the policy's actions with those of ``base_algo`` in the same states."""

    def __init__(self, base_algo: Any, episodes: Sequence[EpisodeBase] | None = None) -> None:
        if not hasattr(base_algo, "predict"):
            raise ValueError(f"base_algo must be a model, but it is a {type(base_algo).__name__}.")
        self.check_algo(base_algo)
        super().__init__(episodes)
        self._base_algo = base_algo

    def _reference(self, chunk: Chunk) -> NDArray:
        return chunk.predictions(self._base_algo)


class ContinuousActionDiffEvaluator(_ActionEvaluator):
    """The mean squared distance from the logged action to the policy's, in the data's units."""

    _kind = ActionSpace.CONTINUOUS
    _for_other_kind = "DiscreteActionMatchEvaluator"


class DiscreteActionMatchEvaluator(_ActionEvaluator):
    """The share of transitions in which the policy picks the logged action."""

    _kind = ActionSpace.DISCRETE
    _for_other_kind = "ContinuousActionDiffEvaluator"


class CompareContinuousActionDiffEvaluator(_ComparingEvaluator):
    """The mean squared distance from ``base_algo``'s action to the policy's, on logged states."""

    _kind = ActionSpace.CONTINUOUS
    _for_other_kind = "CompareDiscreteActionMatchEvaluator"


class CompareDiscreteActionMatchEvaluator(_ComparingEvaluator):
    """The share of logged states in which the policy and ``base_algo`` pick the same action."""

    _kind = ActionSpace.DISCRETE
    _for_other_kind = "CompareContinuousActionDiffEvaluator"
