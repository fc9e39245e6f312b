"""Evaluators that score a critic on logged data. Values are in the units of the scaled rewards."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.core.rules import FINITE, check
from d3rl.dataset import EpisodeBase, ReplayBufferBase
from d3rl.dataset.masks import or_anything, with_mask
from d3rl.engine.batches import TorchMiniBatch
from d3rl.metrics.base import DatasetEvaluator, action_kind
from d3rl.metrics.chunks import Chunk
from d3rl.types import NDArray, Observation


class _ValueEvaluator(DatasetEvaluator):
    """The base of the evaluators that need Q-values of single actions."""

    def check_algo(self, algo: Any) -> None:
        super().check_algo(algo)
        if hasattr(algo, "predict_chunk") and hasattr(algo, "predict_value"):
            raise ValueError(
                f"{self._name} scores single actions, but {type(algo).__name__} values chunks. "
                "Use ContinuousActionDiffEvaluator or EnvironmentEvaluator."
            )
        if _lacks_critic(algo):
            raise ValueError(
                f"{self._name} needs Q-values, and {type(algo).__name__} has none. Use "
                "ContinuousActionDiffEvaluator or DiscreteActionMatchEvaluator, or fit an FQE."
            )


class TDErrorEvaluator(_ValueEvaluator):
    """The mean of (Q(s, a) - r - gamma^n Q(s', pi(s')))^2, where s' is n steps after s.

    If it is higher on held-out ``episodes`` than on the training data, the critic overfits.
    As in training, a row is left out if the action mask of s' is unknown.
    """

    def _scores(self, algo: Any, chunk: Chunk) -> NDArray:
        # The rewards and discounts are those that an update would see.
        seen = TorchMiniBatch.from_batch(
            chunk.batch, algo.gamma, False, "cpu", reward_scaler=algo.reward_scaler
        )
        rewards, discounts = seen.rewards.numpy()[:, 0], seen.discounts(algo.gamma).numpy()[:, 0]
        following = chunk.batch.next_observations
        actions = with_mask(algo.predict, or_anything(chunk.batch.next_action_masks))(following)
        targets = rewards + discounts * _values(algo, following, actions)
        errors: NDArray = _logged_values(algo, chunk) - targets
        return np.square(errors[chunk.batch.knows_next_masks(algo.gamma)])


class DiscountedSumOfAdvantageEvaluator(_ValueEvaluator):
    """The mean over t of sum_{k >= t} gamma^(k - t) (Q(s_k, a_k) - Q(s_k, pi(s_k))).

    The lower it is, the more the critic prefers the policy's actions to the logged ones
    (Murphy, 2005).
    """

    def _scores(self, algo: Any, chunk: Chunk) -> NDArray:
        advantages = _logged_values(algo, chunk) - _policy_values(algo, chunk)
        # Step k appears in the sums of steps 0 to k. Giving it the total of those discounts as one
        # weight lets a chunk end anywhere in an episode.
        n_sums, gamma = chunk.indices + 1, float(algo.gamma)
        weights = n_sums if gamma == 1 else (1 - gamma**n_sums) / (1 - gamma)
        return np.asarray(weights * advantages)


class AverageValueEstimationEvaluator(_ValueEvaluator):
    """The mean of Q(s, pi(s)). If it outgrows every possible return, the critic overestimates."""

    def _scores(self, algo: Any, chunk: Chunk) -> NDArray:
        return _policy_values(algo, chunk)


class InitialStateValueEstimationEvaluator(AverageValueEstimationEvaluator):
    """The mean of Q(s_0, pi(s_0)) over episodes: the critic's estimate of the policy's value."""

    _starts_only = True


class SoftOPCEvaluator(_ValueEvaluator):
    """The mean of Q(s, a) in successful episodes, minus that in all (Irpan et al., 2019).

    An episode is successful if its raw, undiscounted return is at least ``return_threshold``.
    """

    def __init__(
        self, return_threshold: float, episodes: Sequence[EpisodeBase] | None = None
    ) -> None:
        check(FINITE, return_threshold=return_threshold)
        super().__init__(episodes)
        self._return_threshold = return_threshold

    def __call__(self, algo: Any, dataset: ReplayBufferBase) -> float:
        self.check_algo(algo)
        totals, counts, best = np.zeros(2), np.zeros(2), -math.inf  # index 1 is for successes
        for chunk in self._chunks(algo, dataset):
            returns = chunk.episode_returns()
            succeeded = returns >= self._return_threshold
            totals += np.bincount(succeeded, self._scores(algo, chunk), minlength=2)
            counts += np.bincount(succeeded, minlength=2)
            best = max(best, returns.max())
        if not counts[1]:
            warn(
                f"Soft OPC is NaN, as no episode reaches return_threshold={self._return_threshold}."
                f" The best return is {best:g}; lower the threshold."
            )
            return math.nan
        return float(totals[1] / counts[1] - totals.sum() / counts.sum())

    def _scores(self, algo: Any, chunk: Chunk) -> NDArray:
        return _logged_values(algo, chunk)


def _logged_values(algo: Any, chunk: Chunk) -> NDArray:
    """Return Q(s, a) of the logged actions, (B,)."""
    actions = chunk.batch.actions
    if action_kind(algo) == ActionSpace.BOTH:  # such a model recognises discrete actions by dtype
        logged = chunk.episodes[chunk.positions[0]].actions
        actions = actions if logged.dtype.kind == "f" else actions.astype(np.int64)
    return _values(algo, chunk.batch.observations, actions)


def _policy_values(algo: Any, chunk: Chunk) -> NDArray:
    """Return Q(s, pi(s)), (B,)."""
    return _values(algo, chunk.batch.observations, chunk.predictions(algo))


def _values(algo: Any, observations: Observation, actions: NDArray) -> NDArray:
    return np.asarray(algo.predict_value(observations, actions), np.float64).reshape(len(actions))


def _lacks_critic(algo: Any) -> bool:
    """Return whether ``algo`` has no Q-function, by calling ``predict_value`` on zeros.

    A model that is not built yet cannot be called, so it is assumed to have one.
    """
    if not hasattr(algo, "predict_value"):
        return True
    if (shape := getattr(algo, "observation_shape", None)) is None:
        return False
    observation = trees.map_shape(lambda row: np.zeros((1, *row), np.float32), shape)
    discrete = action_kind(algo) == ActionSpace.DISCRETE
    action = np.zeros(1, np.int64) if discrete else np.zeros((1, algo.action_size), np.float32)
    try:
        with suppress(ValueError):  # its scalers may still be unfitted
            algo.predict_value(observation, action)
    except NotImplementedError:
        return True
    return False
