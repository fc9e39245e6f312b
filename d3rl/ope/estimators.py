"""The estimators, as pure functions of float64 arrays.

In shapes, n is the number of episodes, N the number of steps in all of them, T the length of the
longest episode, and R a number of resamples. ``log_ratios`` are log(pi(a|s) / b(a|s)) for the
policy pi and the logging policy b. Importance weights are kept as logarithms, so that their
products do not overflow. An episode that has ended keeps its last weight, and earns 0.

An estimator that takes ``weighted`` is self-normalised if that is true: it divides the weights at
each step by their mean.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from d3rl.dataset.flat_steps import Steps
from d3rl.types import NDArray

# A weight of e^300 is as useless as a larger one, and its square is still finite.
_LARGEST_LOG_WEIGHT = 300.0


@dataclass(frozen=True)
class Mean:
    """An estimate that is the plain mean of ``per_episode`` (n,)."""

    per_episode: NDArray

    def resampled(self, counts: NDArray) -> NDArray:
        """Return the estimates (R,) if each episode had been logged ``counts`` (R, n) times."""
        return np.asarray(counts @ self.per_episode / len(self.per_episode))


@dataclass(frozen=True)
class Weights:
    """An importance weight for each of ``steps``. ``logs`` (N,) holds their logarithms."""

    steps: Steps
    logs: NDArray

    @classmethod
    def of(cls, steps: Steps, log_ratios: NDArray) -> "Weights":
        """Return the cumulative weights: the product of an episode's ratios up to each step."""
        return cls(steps, steps.running_sums(log_ratios))

    @property
    def values(self) -> NDArray:
        """The weights themselves, (N,), limited so that their squares are finite."""
        return np.exp(np.minimum(self.logs, _LARGEST_LOG_WEIGHT))

    @property
    def final(self) -> "Weights":
        """The weights of whole episodes: each episode becomes one step with its last weight."""
        return Weights(Steps(np.ones_like(self.steps.lengths)), self.logs[self.steps.last])

    @cached_property
    def squared(self) -> "Weights":
        return Weights(self.steps, 2 * self.logs)

    @property
    def normalised(self) -> NDArray:
        """Each weight divided by the mean weight at its time step, (N,)."""
        return _ratio(self.logs, self._log_means[self.steps.t])

    @property
    def effective_sample_sizes(self) -> NDArray:
        """(sum w)^2 / sum w^2 at each time step, (T,). It is 0 where all weights are 0."""
        return _ratio(2 * self._log_sums, self.squared._log_sums)

    def averages(self, values: NDArray, counts: NDArray) -> NDArray:
        """Return the weighted mean (R, T) of ``values`` (N,) at each time step of each resample.

        ``counts`` (R, n) says how often each resample contains each episode.
        """
        shares = _ratio(self._peaks, self._log_totals(counts))
        return np.asarray(counts @ self._by_step(self._relative * values) * shares)

    def after_the_end(self, values: NDArray) -> NDArray:
        """Return each episode's sum (n,) of ``values`` (T,) over the time steps after its end.

        Each term is multiplied by the episode's normalised weight at that time step.
        """

        def total(positive: NDArray) -> NDArray:
            with np.errstate(divide="ignore"):
                each = np.log(positive) - np.where(positive > 0, self._log_means, 0)
            later = np.logaddexp.accumulate(np.append(each, -np.inf)[::-1])[::-1]
            return np.asarray(np.exp(self.logs[self.steps.last] + later[self.steps.lengths]))

        return np.asarray(total(values.clip(0)) - total((-values).clip(0)))

    def _log_totals(self, counts: NDArray) -> NDArray:
        """Return the log of each time step's total weight, (R, T), with ended episodes."""
        ends = np.where(self.steps.goes_on, 0.0, self._relative)
        with np.errstate(divide="ignore"):
            totals, ending = (
                np.log(counts @ self._by_step(part)) + self._peaks
                for part in (self._relative, ends)
            )
        totals[:, 1:] = np.logaddexp(totals[:, 1:], np.logaddexp.accumulate(ending, 1)[:, :-1])
        return np.asarray(totals)

    def _by_step(self, values: NDArray) -> Any:
        """Return ``values`` (N,) as a sparse matrix (n, T), with a row for each episode."""
        from scipy.sparse import csr_array

        return csr_array((values, self.steps.t, np.append(self.steps.first, len(values))))

    @cached_property
    def _log_sums(self) -> NDArray:
        return np.asarray(self._log_totals(np.ones((1, len(self.steps.lengths))))[0])

    @property
    def _log_means(self) -> NDArray:
        return np.asarray(self._log_sums - np.log(len(self.steps.lengths)))

    @cached_property
    def _peaks(self) -> NDArray:
        """The largest log-weight at each time step, (T,)."""
        peaks = np.full(self.steps.horizon, -np.inf)
        np.maximum.at(peaks, self.steps.t, self.logs)
        return peaks

    @cached_property
    def _relative(self) -> NDArray:
        """Each weight divided by the largest weight at its time step, (N,)."""
        return _ratio(self.logs, self._peaks[self.steps.t])


@dataclass(frozen=True)
class SelfNormalised:
    """The mean of ``start`` (n,), plus the weighted mean of ``terms`` at each time step.

    ``terms`` is (N,). The weights are normalised to average 1 at each time step.
    """

    start: NDArray
    weights: Weights
    terms: NDArray

    @property
    def per_episode(self) -> NDArray:
        """The estimate plus each episode's influence on it, (n,), by the delta method.

        The influence includes the episode's effect on the normalising sums.
        """
        w, steps = self.weights, self.weights.steps
        means = w.averages(self.terms, np.ones((1, len(self.start))))[0]
        running = steps.sums(w.normalised * (self.terms - means[steps.t]))
        return np.asarray(self.start + means.sum() + running - w.after_the_end(means))

    def resampled(self, counts: NDArray) -> NDArray:
        averages = self.weights.averages(self.terms, counts)
        return np.asarray(Mean(self.start).resampled(counts) + averages.sum(1))


# An estimate that can be recomputed for resampled episodes, which gives its interval. The estimate
# itself is the mean of ``per_episode``.
Statistic = Mean | SelfNormalised


def logged_returns(steps: Steps, rewards: NDArray, gamma: float) -> Mean:
    """Return the discounted returns of the logged episodes."""
    return Mean(steps.sums(gamma**steps.t * rewards))


def importance_sampling(w: Weights, rewards: NDArray, gamma: float, weighted: bool) -> Statistic:
    """Return the trajectory-wise estimate, the mean of w_last * sum gamma^t r_t."""
    returns = logged_returns(w.steps, rewards, gamma).per_episode
    return per_decision(w.final, returns, gamma, weighted)


def per_decision(w: Weights, rewards: NDArray, gamma: float, weighted: bool) -> Statistic:
    """Return the per-decision estimate, the mean of sum gamma^t w_t r_t."""
    return _weighted_sum(np.zeros(len(w.steps.lengths)), w, rewards, gamma, weighted)


def doubly_robust(
    w: Weights, rewards: NDArray, q: NDArray, v: NDArray, gamma: float, weighted: bool
) -> Statistic:
    """Return the mean of V(s_0) + sum gamma^t w_t (r_t + gamma V(s_t+1) - Q(s_t, a_t))."""
    errors = rewards + gamma * w.steps.following(v) - q
    return _weighted_sum(v[w.steps.first], w, errors, gamma, weighted)


def log_kernel(centres: NDArray, actions: NDArray, bandwidth: NDArray) -> NDArray:
    """Return the log-density (...) of ``actions`` (..., A) under Gaussians at ``centres``.

    ``centres`` is (..., A), and ``bandwidth`` (A,) holds the standard deviations.
    """
    each = -0.5 * ((actions - centres) / bandwidth) ** 2 - np.log(bandwidth * np.sqrt(2 * np.pi))
    return np.asarray(each.sum(-1))


def _weighted_sum(
    start: NDArray, w: Weights, values: NDArray, gamma: float, weighted: bool
) -> Statistic:
    terms = gamma**w.steps.t * values
    if weighted:
        return SelfNormalised(start, w, terms)
    return Mean(start + w.steps.sums(w.values * terms))


def _ratio(log_top: NDArray, log_bottom: NDArray) -> NDArray:
    """Return exp(log_top - log_bottom), or 0 where the divisor is 0."""
    gap = log_top - np.where(np.isneginf(log_bottom), np.inf, log_bottom)
    return np.asarray(np.exp(np.minimum(gap, 2 * _LARGEST_LOG_WEIGHT)))
