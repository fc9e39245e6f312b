"""Runs the estimators and the checks, for any number of policies on one dataset."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from d3rl.core.devices import device_name
from d3rl.core.randomness import RandomStreams
from d3rl.ope import estimators
from d3rl.ope.advice import advice
from d3rl.ope.answer import chosen, with_contradictions
from d3rl.ope.behaviour import Behaviour
from d3rl.ope.checks import Evidence
from d3rl.ope.choices import Choices, checked_bandwidth, choose
from d3rl.ope.estimand import Estimand
from d3rl.ope.estimators import Mean, Statistic, Weights
from d3rl.ope.intervals import BATCH_MEANS, Draws, Intervals
from d3rl.ope.logs import Logs
from d3rl.ope.model.ensemble import Ensemble, ModelFit
from d3rl.ope.model.simulator import Simulated, Simulator
from d3rl.ope.model.state import State
from d3rl.ope.networks import Fold
from d3rl.ope.notes import warnings
from d3rl.ope.options import Options
from d3rl.ope.policies import Policy
from d3rl.ope.report import Report
from d3rl.ope.results import DOUBLY_ROBUST, FROM_MODEL, FROM_RATIOS, Estimate
from d3rl.ope.sensitivity import hidden_cause
from d3rl.types import NDArray

_FLOAT32_ROUNDING = 1e-6


@dataclass(frozen=True)
class Findings:
    """A policy's report, and the draws behind its answer, with which policies are compared.

    ``gain`` has the draws less those of the logged behaviour. ``doubt`` is the share of the answer
    that the logs do not support, from 0 to 1.
    """

    report: Report
    draws: Draws
    gain: Draws
    doubt: float


class Study:
    """Evaluates policies on the same logs, with the same folds, fitted models and resamples.

    Sharing those saves time, and makes the policies' estimates paired, and so comparable.
    """

    def __init__(self, logs: Logs, options: Options) -> None:
        self.logs, self.options, self._device = logs, options, device_name(options.device)
        self._bandwidth = checked_bandwidth(options.bandwidth, logs)
        if period := options.period:
            self.estimand, method = Estimand.of_long_run(logs, period), BATCH_MEANS
        else:
            self.estimand, method = Estimand.of_episodes(logs, options.gamma), options.interval
        self.intervals = Intervals(method, options.confidence, options.seed, logs.steps.horizon)
        with self._seeded("folds"):
            self._folds = Fold.split(self.estimand.units)

    def examine(self, name: str, policy: Policy, keys: Sequence[str]) -> Findings:
        """Run the estimators ``keys`` and their checks on ``policy``."""
        with self._seeded("policy"), torch.no_grad():
            choices = choose(policy, self.logs, self.options, self._bandwidth)
        evidence = self._evidence(choices, with_models=not set(keys).isdisjoint(FROM_MODEL))
        keys = [key for key in keys if key != "sim" or evidence.simulated] or keys
        logged, draws = self._draws(keys, evidence, choices)
        report = self._report(name, draws, logged, evidence)

        key, answer = report.estimator, report.estimate
        if report.verdict == "unknown":
            settled_by = advice(evidence, answer.reliable, draws[key] - logged, self.intervals)
            report = replace(report, advice=settled_by)
        elif evidence.fit:
            report = replace(report, hidden_cause=self._hidden_cause(evidence.fit, answer))
        # With negative rewards, the weight that flawed importance weights lack looks like a gain.
        is_flawed = key not in FROM_MODEL and evidence.flaw(key)
        return Findings(
            report, draws[key], draws[key] - logged, 1 if is_flawed else evidence.uncovered_share
        )

    def _evidence(self, choices: Choices, with_models: bool) -> Evidence:
        log_ratios = choices.log_probs - self._log_propensities
        log_ratios[abs(log_ratios) < _FLOAT32_ROUNDING] = 0
        weights = Weights.of(self.logs.steps, log_ratios)
        fit = self._fit(choices) if with_models else None
        simulated = self._simulated(choices) if with_models else None
        uncovered = self._behaviour.uncovered(choices)
        return Evidence(
            weights, self.logs, self.estimand, uncovered, choices.smoothed, fit, simulated
        )

    def _report(
        self, name: str, draws: Mapping[str, Draws], logged: Draws, evidence: Evidence
    ) -> Report:
        logs, options, fit = self.logs, self.options, evidence.fit
        reasons = {key: evidence.reasons(key) for key in draws}
        reasons = with_contradictions(reasons, draws, self.intervals)
        estimates = {key: self._estimate(key, draws[key], logged, reasons[key]) for key in draws}
        return Report(
            policy=name,
            estimates=estimates,
            estimator=chosen(estimates),
            logged_interval=self.intervals.around(logged),
            outcome=options.outcome,
            lower_is_better=options.direction < 0,
            per=str(options.period or "episode"),
            uses_history=bool(fit and fit.uses_history),
            effective_sample_sizes=tuple(evidence.weights.effective_sample_sizes.tolist()),
            uncovered_share=evidence.uncovered_share,
            propensities="estimated" if logs.propensities is None else "logged",
            n_episodes=len(logs.steps.lengths),
            n_steps=len(logs),
            gamma=float(options.gamma),
            interval=self.intervals.method,
            confidence=float(options.confidence),
            warnings=warnings(evidence, reasons, options.soften),
        )

    def _draws(
        self, keys: Sequence[str], evidence: Evidence, choices: Choices
    ) -> tuple[Draws, dict[str, Draws]]:
        """Return the draws of the logged behaviour, and those of each estimator in ``keys``."""
        rewards, gamma, weights = self.logs.rewards, self.options.gamma, evidence.weights
        statistics: dict[str, Statistic] = {}
        # If no episode follows the policy, the formulas would report 0, as if it earned that.
        for key in filter(evidence.sample_size, set(keys) & set(FROM_RATIOS)):
            method = estimators.per_decision if "pd" in key else estimators.importance_sampling
            statistics[key] = method(weights, rewards, gamma, weighted=key.startswith("w"))
        if robust := set(filter(evidence.sample_size, set(keys) & set(DOUBLY_ROBUST))):
            q, v = self._critic(choices)
            for key in robust:
                statistics[key] = estimators.doubly_robust(
                    weights, rewards, q, v, gamma, key == "wdr"
                )
        if fit := evidence.fit:
            statistics["fqe"] = Mean(fit.direct + fit.influences)
            statistics["dice"] = Mean(fit.corrected + fit.influences)

        logged, *found = self.intervals.draws(self.estimand.logged, *statistics.values())
        draws = dict(zip(statistics, found, strict=True))
        if fit:
            error = fit.error
            if simulated := evidence.simulated:
                spread = np.full_like(logged.spread, simulated.value)
                draws["sim"] = Draws(simulated.value, spread, simulated.error)
                # The linear models can share an error, which only the simulator shows.
                error = math.hypot(error, fit.corrected - simulated.value)
            draws["dice"] = replace(draws["dice"], error=error)
            draws["fqe"] = replace(
                draws["fqe"], error=math.hypot(error, fit.corrected - fit.direct)
            )
        missing = Draws(math.nan, np.full_like(logged.spread, math.nan))
        return logged, {key: draws.get(key, missing) for key in keys}

    def _estimate(self, key: str, draws: Draws, logged: Draws, reasons: list[str]) -> Estimate:
        own, gain, base = map(self.intervals.around, (draws, draws - logged, logged))
        if key in FROM_MODEL:  # A linear model does not know that a probability ends at 1.
            least, most = self.estimand.bounds
            if self.options.direction < 0 <= least:
                more = own.high * (_growth(own.value, base.value, draws.error) - 1)
                own, gain = (replace(each, high=each.high + more) for each in (own, gain))
            own = own.within(least, most)
            gain = gain.within(least - base.high, most - base.low)
            gain = replace(gain, value=own.value - base.value)
        return Estimate(**vars(own), difference=gain, reason=" ".join(reasons))

    def _hidden_cause(self, fit: ModelFit, estimate: Estimate) -> float:
        """Return the strength at which a hidden cause could move the interval to no difference."""
        estimand, gain = self.estimand, estimate.difference
        discount = 1 - 1 / max(estimand.period_steps, 1) if estimand.period else estimand.discount
        surprises = self.logs.steps.tail_sums(fit.td_errors, discount)
        # Any one continuous action has the probability 0.
        propensities = np.exp(self._log_propensities) * self.logs.discrete
        weights = fit.visits.clip(0)
        weights *= abs(fit.visits.sum()) / weights.sum()
        return hidden_cause(weights, propensities, surprises, min(gain.low, gain.high, key=abs))

    def _fit(self, choices: Choices) -> ModelFit:
        ensemble = self._ensemble
        with self._seeded("fit"):
            return ensemble.fit(choices)

    def _simulated(self, choices: Choices) -> Simulated | None:
        if choices.has_memory or not self._state.is_mechanical:
            return None
        simulator = self._simulator
        with self._seeded("simulation"):
            return simulator.estimate(choices)

    def _critic(self, choices: Choices) -> tuple[NDArray, NDArray]:
        ensemble = self._ensemble
        with self._seeded("critic"):
            return ensemble.critic(choices)

    @cached_property
    def _log_propensities(self) -> NDArray:
        logged = self.logs.propensities
        return self._behaviour.log_probs if logged is None else np.log(logged)

    @cached_property
    def _state(self) -> State:
        with self._seeded("state"):
            return State(self.logs, is_endless=bool(self.estimand.period))

    @cached_property
    def _simulator(self) -> Simulator:
        state = self._state
        with self._seeded("simulator"):
            return Simulator(self.logs, self.estimand, state)

    @cached_property
    def _ensemble(self) -> Ensemble:
        state = self._state
        with self._seeded("ensemble"):
            return Ensemble(
                self.logs, self.estimand, state, self._folds, self.options, self._device
            )

    @cached_property
    def _behaviour(self) -> Behaviour:
        with self._seeded("behaviour"):
            folds = self.options.progress(self._folds, "Modelling the logged behaviour")
            return Behaviour(self.logs, folds, self._device)

    @contextmanager
    def _seeded(self, purpose: str) -> Iterator[None]:
        """Seed the random number generators for ``purpose``, in the same way for each policy."""
        with RandomStreams(self._device, self.options.seed).use(purpose), torch.enable_grad():
            yield


def _growth(cost: float, logged: float, model_error: float) -> float:
    """Return the factor by which a cost may exceed its estimate, if that is above the logged one.

    A cost that starts at a threshold rises faster than a linear model foresees. So the estimated
    rise may happen again, as far as the models' error makes it a guess.
    """
    if not 0 < logged < cost:
        return 1.0
    return float((cost / logged) ** min(model_error / (cost - logged), 1))
