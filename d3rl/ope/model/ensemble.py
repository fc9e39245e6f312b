"""Estimates a policy's value with several unlike models, whose differences show their error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from d3rl.ope.choices import Choices
from d3rl.ope.estimand import Estimand
from d3rl.ope.logs import Logs
from d3rl.ope.model.bellman import Answers, LinearQ
from d3rl.ope.model.features import Actions, Features
from d3rl.ope.model.forecaster import Forecaster
from d3rl.ope.model.state import State
from d3rl.ope.networks import Fold
from d3rl.ope.options import Options
from d3rl.types import NDArray

# Models can agree and all be wrong where they extrapolate. This share of a gain that rests wholly
# on extrapolation counts as a standard deviation of their error.
_EXTRAPOLATION = 0.15
_ROUNDING = 1e-6


@dataclass(frozen=True)
class ModelFit:
    """The ensemble's estimate of one policy.

    Attributes:
        direct: The mean value of the starts.
        corrected: That, plus the weighted TD errors, which makes it doubly robust.
        influences: Each sampling unit's influence on the estimates, (n,).
        error: The standard deviation of the error that more logs would not average out.
        visits: (N,), the weight of each row's reward in the estimate.
        drift: How far the policy's mean state is from that of the logs, in standard deviations, in
            the model that sees it farthest.
        td_errors: (N,), the TD error of each row.
        uses_history: Whether the models' state included the history.
    """

    direct: float
    corrected: float
    influences: NDArray
    error: float
    visits: NDArray
    drift: float
    td_errors: NDArray
    uses_history: bool


class Ensemble:
    """Holds what does not depend on the policy: a forecaster for each fold."""

    def __init__(
        self,
        logs: Logs,
        estimand: Estimand,
        state: State,
        folds: Sequence[Fold],
        options: Options,
        device: str,
    ) -> None:
        self._logs, self._estimand, self._folds, self._options = logs, estimand, folds, options
        self._state = state
        context = state.context(state.needs_history)
        self._forecasters = [
            Forecaster(logs, state, context, fold, device)
            for fold in options.progress(folds, "Learning from the logs")
        ]

    def _uses_history(self, choices: Choices) -> bool:
        return self._state.needs_history or choices.has_memory

    def fit(self, choices: Choices) -> ModelFit:
        """Fit two models on learned features and two on random ones, and combine them."""
        estimand, rows, model = self._estimand, np.arange(len(self._logs)), self._maker(choices)
        first, second = self._forecasters
        kinds = [(first, False), (None, False), (second, True), (None, True)]
        members = [
            model(rows, *kind).answers(rows) for kind in self._options.progress(kinds, "Estimating")
        ]
        starts = [member.v[estimand.starts] for member in members]
        direct = estimand.offset + estimand.scale * np.mean(starts, 1)
        corrected = direct + estimand.scale * np.sum([m.corrections for m in members], 1)
        unshrunk = (member.corrections / (1 - member.leverage) for member in members)
        influences = np.stack(list(map(estimand.influences, starts, unshrunk)))

        shares = _by_precision(influences.var(1))
        value = float(shares @ corrected)
        visits = estimand.scale * (shares @ [member.visits for member in members])
        disagreement = shares @ (corrected - value) ** 2 / max(1 - shares @ shares, 0.5)
        # True weights are never negative, so the negative ones measure the extrapolation.
        reach = 1 - abs(visits.sum()) / abs(visits).sum()
        gain = value - estimand.logged.per_episode.mean()
        return ModelFit(
            direct=float(shares @ direct),
            corrected=value,
            influences=shares @ influences,
            error=math.hypot(disagreement**0.5, _EXTRAPOLATION * reach * gain, _ROUNDING * value),
            visits=visits,
            drift=max(self._state.drift(m.visits, self._uses_history(choices)) for m in members),
            td_errors=shares @ [self._td_errors(member) for member in members],
            uses_history=self._uses_history(choices),
        )

    def critic(self, choices: Choices) -> tuple[NDArray, NDArray]:
        """Return Q and V, each (N,), from models that have not seen the row's episode."""
        (q, v), model = np.empty((2, len(self._logs))), self._maker(choices)
        for fold, forecaster in zip(self._folds, self._forecasters, strict=True):
            answers = model(np.sort(fold.known), forecaster, False).answers(fold.unseen)
            q[fold.unseen], v[fold.unseen] = answers.q, answers.v
        return q, v

    def _maker(self, choices: Choices) -> Callable[[NDArray, Forecaster | None, bool], LinearQ]:
        logs, state, with_history = self._logs, self._state, self._uses_history(choices)
        actions, context = Actions.of(logs, state, choices), state.context(with_history)
        is_stationary = state.needs_step or bool(self._estimand.period)

        def model(rows: NDArray, forecaster: Forecaster | None, tracks_agreement: bool) -> LinearQ:
            known = context
            if with_history and tracks_agreement:
                # How far the episode has followed the policy sums up what importance weights know.
                known = torch.cat([context, state.remembered(actions.agreement[0])], 1)
            features = Features(logs, state.row, known, actions, forecaster)
            return LinearQ(features, logs.steps, self._estimand, is_stationary, rows)

        return model

    def _td_errors(self, answers: Answers) -> NDArray:
        steps, estimand = self._logs.steps, self._estimand
        errors = estimand.rewards + estimand.discount * steps.following(answers.v) - answers.q
        return np.asarray(errors * steps.goes_on if estimand.period else errors)


def _by_precision(variances: NDArray) -> NDArray:
    """Return shares that sum to 1, in inverse proportion to ``variances``."""
    precisions = 1 / (variances / (variances.max() or 1) + _ROUNDING**2)
    return np.asarray(precisions / precisions.sum())
