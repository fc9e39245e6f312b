"""Runs the estimators and the checks, for any number of policies on one dataset."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch

from d3rl.core.devices import DeviceArg, check_available, device_name
from d3rl.core.randomness import RandomStreams, check_seed
from d3rl.core.rules import FINITE, FRACTION, POSITIVE, Rule, check, one_of
from d3rl.ope import dice, estimators
from d3rl.ope.behaviour import Behaviour
from d3rl.ope.checks import FROM_RATIOS, Evidence, ModelFit, warnings
from d3rl.ope.choices import Choices, Policy, choose
from d3rl.ope.critic import Critic
from d3rl.ope.estimators import Statistic, Weights
from d3rl.ope.intervals import METHODS, Draws, Intervals
from d3rl.ope.logs import Logs
from d3rl.ope.networks import Fold
from d3rl.ope.report import Report
from d3rl.ope.results import Estimate
from d3rl.types import NDArray

_FLOAT32_ROUNDING = 1e-6
_LEVEL = Rule("a number between 0 and 1, such as 0.95", lambda x: FINITE.holds(x) and 0 < x < 1)


@dataclass(frozen=True)
class Options:
    """The checked keyword arguments of ``evaluate``, which describes them."""

    gamma: float = 1.0
    soften: float = 0.0
    sample: bool = False
    bandwidth: Any = None
    interval: str = "bootstrap"
    confidence: float = 0.95
    seed: int = 0
    device: DeviceArg = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Return the options in ``given``, or raise ``TypeError`` for an unknown name."""
        names = [entry.name for entry in fields(cls)]
        if unknown := sorted(given.keys() - names):
            raise TypeError(
                f"There is no option {unknown[0]}. There are: estimator, {', '.join(names)}."
            )
        return cls(**given)

    def __post_init__(self) -> None:
        check(FRACTION, gamma=self.gamma, soften=self.soften)
        check(one_of(*METHODS), interval=self.interval)
        check(_LEVEL, confidence=self.confidence)
        check_seed(self.seed)
        check_available(device_name(self.device))
        if self.bandwidth is not None and (self.soften or self.sample):
            raise ValueError("A bandwidth is for a policy without noise. Drop soften and sample.")


@dataclass(frozen=True)
class Findings:
    """A policy's report, and the draws behind its estimates, with which policies are compared."""

    report: Report
    draws: dict[str, Draws]
    model_error: float  # the largest error of FQE that would pass the checks


class Study:
    """Evaluates policies on the same logs, with the same folds, behaviour model and resamples.

    Sharing those makes the policies' estimates paired, and so comparable.
    """

    def __init__(self, logs: Logs, options: Options) -> None:
        self.logs, self._options, self._device = logs, options, device_name(options.device)
        self._bandwidth = _bandwidth(options.bandwidth, logs)
        self.intervals = Intervals(options.interval, options.confidence, options.seed)
        self.returns = estimators.logged_returns(logs.steps, logs.rewards, options.gamma)
        with self._seeded("folds"):
            self._folds = Fold.split(logs)

    def examine(self, name: str, policy: Policy, keys: Sequence[str]) -> Findings:
        """Run the estimators ``keys`` and their checks on ``policy``."""
        logs, options = self.logs, self._options
        with self._seeded("policy"), torch.no_grad():
            choices = choose(policy, logs, options.sample, options.soften, self._bandwidth)
        log_ratios = choices.log_probs - (
            self._behaviour.log_probs if logs.propensities is None else np.log(logs.propensities)
        )
        log_ratios[abs(log_ratios) < _FLOAT32_ROUNDING] = 0
        weights = Weights.of(logs.steps, log_ratios)
        fit = self._fit(choices, log_ratios) if set(keys) - set(FROM_RATIOS) else None
        uncovered = self._behaviour.uncovered(choices)
        evidence = Evidence(weights, logs, options.gamma, uncovered, choices.smoothed, fit)
        draws = {key: self._draws(key, evidence) for key in keys}
        estimates = {key: self._estimate(key, draws[key], evidence) for key in keys}
        report = Report(
            policy=name,
            estimates=estimates,
            logged_interval=self.intervals.around(self._logged),
            effective_sample_sizes=tuple(weights.effective_sample_sizes.tolist()),
            uncovered_share=evidence.uncovered_share,
            propensities="estimated" if logs.propensities is None else "logged",
            n_episodes=len(logs.steps.lengths),
            n_steps=len(logs),
            gamma=float(options.gamma),
            interval=options.interval,
            confidence=float(options.confidence),
            warnings=warnings(evidence, estimates, options.soften),
        )
        return Findings(report, draws, fit.tolerance if fit else math.inf)

    def _draws(self, key: str, evidence: Evidence) -> Draws:
        """Run the estimator ``key``."""
        steps, rewards, gamma = self.logs.steps, self.logs.rewards, self._options.gamma
        weights, fit, weighted = evidence.weights, evidence.fit, key.startswith("w")
        statistic: Statistic
        if fit is None or key in FROM_RATIOS:
            if not evidence.sample_size(key):
                # No episode follows the policy. The formulas would report 0, as if it earned that.
                return Draws(math.nan, np.full_like(self._logged.spread, math.nan))
            method = estimators.per_decision if "pd" in key else estimators.importance_sampling
            statistic = method(weights, rewards, gamma, weighted)
        elif key == "fqe":
            statistic = estimators.direct(steps, fit.v)
        elif key == "dice":
            statistic = estimators.marginal(steps, fit.visits, rewards, fit.q, fit.v, gamma)
        else:
            statistic = estimators.doubly_robust(weights, rewards, fit.q, fit.v, gamma, weighted)
        return self.intervals.draws(statistic, steps.horizon)

    def _estimate(self, key: str, draws: Draws, evidence: Evidence) -> Estimate:
        return Estimate(
            **vars(self.intervals.around(draws)),
            difference=self.intervals.around(draws - self._logged),
            reason=" ".join(evidence.reasons(key)),
            leaves_out=evidence.leaves_out(key, self._options.interval),
        )

    def _fit(self, choices: Choices, log_ratios: NDArray) -> ModelFit:
        """Fit a critic in each fold, and apply it to the episodes that the fold leaves out."""
        logs, gamma, logged = self.logs, self._options.gamma, self.returns.per_episode
        ratios = Weights(logs.steps, log_ratios).values
        q, v, visits = np.empty((3, len(logs)))
        converged, values = True, []
        for number, fold in enumerate(self._folds):
            with self._seeded(f"critic {number}"):
                critic = Critic(logs, choices, fold, gamma, self._device)
            q[fold.unseen], v[fold.unseen] = critic.q(fold.unseen), critic.v(fold.unseen)
            visits[fold.unseen] = dice.visits(logs, ratios, critic, fold, gamma)
            converged &= critic.converged
            values.append(float(critic.v(logs.steps.first).mean()))
        gain = abs(np.mean(values) - logged.mean())
        scale = float(max(logged.std(), gain, _FLOAT32_ROUNDING * abs(logged).max()))
        return ModelFit(q, v, converged, values, scale, visits)

    @cached_property
    def _logged(self) -> Draws:
        return self.intervals.draws(self.returns, self.logs.steps.horizon)

    @cached_property
    def _behaviour(self) -> Behaviour:
        with self._seeded("behaviour"):
            return Behaviour(self.logs, self._folds, self._device)

    @contextmanager
    def _seeded(self, purpose: str) -> Iterator[None]:
        """Seed the random number generators for ``purpose``, in the same way for each policy."""
        with RandomStreams(self._device, self._options.seed).use(purpose), torch.enable_grad():
            yield


def _bandwidth(given: Any, logs: Logs) -> NDArray | None:
    """Check the user's bandwidth, and return one width for each action dimension, (A,)."""
    if given is None:
        return None
    if logs.discrete:
        raise ValueError("A bandwidth is for continuous actions, and these are discrete.")
    widths = np.ravel(given)
    if len(widths) not in (1, logs.action_size) or not all(map(POSITIVE.holds, widths)):
        raise ValueError(
            f"bandwidth must be a number above 0, or {logs.action_size} of them, not {given!r}."
        )
    return np.resize(widths.astype(float), logs.action_size)
