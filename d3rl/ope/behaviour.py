"""A model of the logged behaviour b(a | s, t), fitted by maximum likelihood."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from d3rl.engine import Builder, Loss, Plan
from d3rl.engine.batches import TorchRows
from d3rl.ope.choices import Choices
from d3rl.ope.logs import Logs
from d3rl.ope.networks import WIDTH, FirstLayer, Fold, FoldLearner, Standard, for_rows
from d3rl.types import NDArray

_COMPONENTS = 5
_SMALLEST_STD = 0.02  # of the actions' own; logs often sit exactly on a bound
_STEPS_PER_CHECK = 25
_MOST_CHECKS = 200
_PATIENCE = 3
_PACES = (0.5, 0.1)
_LEAST_GAIN = 1e-3
_SMALLEST_PROBABILITY = 1e-6

# A discrete action is rare if fewer episodes would take it, within these shares of uniform chance.
_RARE_COUNT, _RARE_SHARES = 100, (0.01, 0.05)
# A continuous one is rare below a fifth of the density that all but 5% of the logged ones have.
_RARE_QUANTILE, _RARE_FACTOR = 0.05, 5
# An action is also rare after another if it follows it this much less often than by chance.
_RARE_SEQUEL = 0.02


class _Learner(FoldLearner):
    """A softmax over the allowed actions, or a mixture of Gaussians."""

    def build(self, make: Builder) -> Plan:
        logs, self._standard = self._logs, Standard(self._logs.actions, self.device)
        size = logs.action_size if logs.discrete else _COMPONENTS * (1 + 2 * logs.action_size)
        self._first = FirstLayer(self._inputs)
        layers = (nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, size))
        self.network = nn.Sequential(self._first, *layers).to(self.device)
        return [self.minimize(make, self.loss, self.network)]

    def gather(self, drawn: NDArray, actions: NDArray | None = None) -> list[Any]:
        """Return the tensors for M ``actions`` in each row. By default they are the logged ones."""
        logs, inputs = self._logs, self._inputs(drawn)
        actions = logs.actions[drawn, None] if actions is None else actions
        if not logs.discrete:
            return [inputs, self._standard(actions, clip=False), None]
        parts = (actions, ~logs.allowed(drawn))
        return [inputs, *(torch.tensor(part, device=self.device) for part in parts)]

    def loss(self, batch: TorchRows) -> Loss:
        return Loss(self._first.penalty() - self._log_probs(*batch.columns).mean())

    def log_probs(self, rows: NDArray, actions: NDArray) -> NDArray:
        """Return log-probabilities, or log-densities in raw units, (B, M), of M actions a row."""
        return for_rows(lambda *some: self._log_probs(*self.gather(*some)), rows, actions)

    def until_no_gain(self) -> Iterator[None]:
        """At each pace, go on from the best weights until the held-back rows gain no more."""
        rows, best = self._fold.held_back, -math.inf
        kept = copy.deepcopy(self.network.state_dict())
        for pace in _PACES:
            self.set_pace(pace)
            waited = 0
            for _ in range(_MOST_CHECKS):
                yield
                score = self.log_probs(rows, self._logs.actions[rows, None]).mean()
                waited = 0 if score > best + _LEAST_GAIN else waited + 1
                if score > best:
                    best, kept = score, copy.deepcopy(self.network.state_dict())
                if waited == _PATIENCE:
                    break
            self.network.load_state_dict(kept)

    def _log_probs(self, inputs: list[Tensor], actions: Tensor, forbidden: Tensor) -> Tensor:
        outputs: Tensor = self.network(inputs)
        if self._logs.discrete:
            return outputs.masked_fill(forbidden, -math.inf).log_softmax(1).gather(1, actions)
        parts = outputs.view(len(outputs), 1, _COMPONENTS, -1)
        mean, spread = parts[..., 1:].chunk(2, dim=3)
        std = _SMALLEST_STD + nn.functional.softplus(spread)
        gaps = (actions[:, :, None] - mean) / std
        varied = torch.tensor(self._logs.varied, device=self.device)
        each = ((-gaps.square() / 2 - std.log()) * varied).sum(3) + parts[..., 0].log_softmax(2)
        units = self._standard.std[self._logs.varied] * math.sqrt(math.tau)
        return each.logsumexp(2) - float(np.log(units).sum())


def _rare_sequels(logs: Logs, choices: Choices) -> NDArray:
    """Return the share (N,) of the policy's actions that hardly ever follow the previous one.

    Logs that keep one treatment for a whole episode cover each treatment, but not a switch. A row
    counts as far as the policy would have taken the previous logged action too.
    """
    size, later = logs.action_size, np.flatnonzero(logs.steps.t > 0)
    before, shares = logs.actions[later - 1], np.zeros(len(logs))
    if not (agreement := np.exp(choices.log_probs[later - 1])).any():
        return shares
    pairs = np.bincount(before * size + logs.actions[later], minlength=size**2).reshape(size, size)
    if_independent = np.outer(pairs.sum(1), pairs.sum(0)) / len(later)
    is_rare = (pairs < _RARE_SEQUEL * if_independent) & (if_independent >= 1 / _RARE_SEQUEL)
    rare = is_rare[before[:, None], choices.actions[later]]
    shares[later] = (choices.probabilities[later] * rare).sum(1) * agreement / agreement.mean()
    return shares


class Behaviour:
    """One model for each fold, which answers only for the episodes that it has not seen."""

    def __init__(self, logs: Logs, folds: Iterable[Fold], device: str) -> None:
        self._logs, self._models = logs, []
        lateness = np.stack([logs.steps.t, np.log1p(logs.steps.t)], 1)
        for fold in folds:
            model = _Learner(logs, lateness, fold, device)
            model.fit(model.until_no_gain(), _STEPS_PER_CHECK)
            self._models.append((fold.unseen, model))
        self.log_probs = self._of(logs.actions[:, None])[:, 0]  # (N,), of the logged actions
        if logs.discrete:
            self.log_probs = self.log_probs.clip(math.log(_SMALLEST_PROBABILITY))

    def uncovered(self, choices: Choices) -> NDArray:
        """Return the share (N,) of the policy's actions that the logs hardly take in each state."""
        logs, log_probs = self._logs, self._of(choices.actions)
        if logs.discrete:
            options = logs.action_size if logs.masks is None else logs.masks.sum(1, keepdims=True)
            least, most = (share / options for share in _RARE_SHARES)
            rare = log_probs < np.log(np.clip(_RARE_COUNT / len(logs.steps.lengths), least, most))
        else:
            usual = np.quantile(self.log_probs, _RARE_QUANTILE)
            rare = (log_probs < usual - math.log(_RARE_FACTOR)) | logs.strays(choices.actions)
        shares = (choices.probabilities * rare).sum(1)
        return np.asarray(
            np.maximum(shares, _rare_sequels(logs, choices)) if logs.discrete else shares
        )

    def _of(self, actions: NDArray) -> NDArray:
        log_probs = np.empty(actions.shape[:2])
        for rows, model in self._models:
            log_probs[rows] = model.log_probs(rows, actions[rows])
        return log_probs
