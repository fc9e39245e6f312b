"""A model of the logged behaviour b(a | s, t), fitted by maximum likelihood."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from d3rl.ope.choices import Choices
from d3rl.ope.logs import Logs
from d3rl.ope.networks import BATCH_SIZE, WIDTH, Descent, Fold, Standard, States, for_rows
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


class _Network(nn.Module):
    """A softmax over the allowed actions, or a mixture of Gaussians."""

    def __init__(self, logs: Logs, known: NDArray, device: str) -> None:
        super().__init__()
        self._logs, self._device = logs, device
        self.states = States(logs, known, device)
        self._standard = Standard(logs.actions, device)
        size = logs.action_size if logs.discrete else _COMPONENTS * (1 + 2 * logs.action_size)
        self._body = nn.Sequential(
            nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, size)
        )
        self.to(device)

    def forward(self, rows: NDArray, actions: NDArray) -> Tensor:
        """Log-probabilities, or log-densities in raw units, (B, M), of M actions in each row."""
        outputs: Tensor = self._body(self.states(self.states.inputs(rows)))
        if self._logs.discrete:
            forbidden = torch.tensor(~self._logs.allowed(rows), device=self._device)
            log_probs = outputs.masked_fill(forbidden, -math.inf).log_softmax(1)
            return log_probs.gather(1, torch.tensor(actions, device=self._device))
        parts = outputs.view(len(rows), 1, _COMPONENTS, -1)
        mean, spread = parts[..., 1:].chunk(2, dim=3)
        std = _SMALLEST_STD + nn.functional.softplus(spread)
        gaps = (self._standard(actions, clip=False)[:, :, None] - mean) / std
        varied = torch.tensor(self._logs.varied, device=self._device)
        each = ((-gaps.square() / 2 - std.log()) * varied).sum(3) + parts[..., 0].log_softmax(2)
        units = self._standard.std[self._logs.varied] * math.sqrt(math.tau)
        return each.logsumexp(2) - float(np.log(units).sum())


class Behaviour:
    """One model for each fold, which answers only for the episodes that it has not seen."""

    def __init__(self, logs: Logs, folds: list[Fold], device: str) -> None:
        self._logs = logs
        self._models = [(fold.unseen, _fitted(logs, fold, device)) for fold in folds]
        self.log_probs = self._of(logs.actions[:, None])[:, 0]  # (N,), of the logged actions
        if logs.discrete:
            self.log_probs = self.log_probs.clip(math.log(_SMALLEST_PROBABILITY))

    def uncovered(self, choices: Choices) -> NDArray:
        """The share (N,) of the policy's actions that the logs hardly ever take in that state."""
        logs, log_probs = self._logs, self._of(choices.actions)
        if logs.discrete:
            options = logs.action_size if logs.masks is None else logs.masks.sum(1, keepdims=True)
            least, most = (share / options for share in _RARE_SHARES)
            rare = log_probs < np.log(np.clip(_RARE_COUNT / len(logs.steps.lengths), least, most))
        else:
            usual = np.quantile(self.log_probs, _RARE_QUANTILE)
            rare = (log_probs < usual - math.log(_RARE_FACTOR)) | logs.strays(choices.actions)
        return np.asarray((choices.probabilities * rare).sum(1))

    def _of(self, actions: NDArray) -> NDArray:
        log_probs = np.empty(actions.shape[:2])
        for rows, network in self._models:
            log_probs[rows] = for_rows(network, rows, actions[rows])
        return log_probs


def _fitted(logs: Logs, fold: Fold, device: str) -> _Network:
    """At each pace, go on from the best weights until the held-back rows gain no more."""
    network = _Network(logs, fold.known, device)
    descent, held_back = Descent(network), fold.held_back
    best, kept = -math.inf, copy.deepcopy(network.state_dict())
    for pace in _PACES:
        waited = 0
        for _ in range(_MOST_CHECKS):
            for rows in np.random.choice(fold.trained, (_STEPS_PER_CHECK, BATCH_SIZE)):
                likelihood = network(rows, logs.actions[rows, None]).mean()
                descent.step(network.states.penalty() - likelihood, pace)
            score = for_rows(network, held_back, logs.actions[held_back, None]).mean()
            waited = 0 if score > best + _LEAST_GAIN else waited + 1
            if score > best:
                best, kept = score, copy.deepcopy(network.state_dict())
            if waited == _PATIENCE:
                break
        network.load_state_dict(kept)
    return network
