"""Fitted Q-iteration (Ernst et al., 2005) by ridge regression, on N logged rows.

Each iteration makes two regressions, since the noise of rewards and of ends would drown what an
action does to the next state. With p(s) the chance that an episode goes on, and M(s) the mean of
the next value V(s') if it does,

    Q(s, a) = E[r + gamma (goes on - p(s)) M(s) | s, a] + gamma p(s) E[V(s') | s, a, goes on].
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from d3rl.algos.fitted_q.basis import Basis, Head
from d3rl.algos.fitted_q.policy import FittedPolicy
from d3rl.algos.fitted_q.ridge import Ridge, gram_of
from d3rl.dataset.flat_steps import Steps

_ROWS_AT_ONCE = 4096
_MOST_PRODUCTS = 400  # of the action's code with the inputs, and again with the ReLUs
_SHARE_OF_UNITS = 0.4  # that the advantage gets, whose signal is weaker than the value's
_TUNING_ROUNDS = 3
_LEAST_CAUTION = 1e-3  # in deviations of the rewards. Near ties go to the logged behaviour.


class Settings(Protocol):
    """The fields of the config that the method reads."""

    gamma: float
    n_features: int
    n_iterations: int
    n_draws: int
    trace_decay: float
    caution: float
    history: str


@dataclass(frozen=True)
class Logged:
    """Whole episodes, scaled.

    Attributes:
        rows: (N, K), as the policy's ``rows`` gives them.
        rewards: (N,).
        terminals: (N,), true in the last row of an episode that terminated.
    """

    steps: Steps
    rows: Tensor
    actions: Tensor
    rewards: Tensor
    terminals: Tensor
    masks: Tensor | None

    def following(self, values: Tensor) -> Tensor:
        """Return each row's next value (N,), and 0 at the end of an episode."""
        return values.roll(-1) * torch.from_numpy(self.steps.goes_on)

    def returns(self, values: Tensor, discount: float) -> Tensor:
        """Return the discounted sums (N,) of ``values`` from each row on."""
        return torch.from_numpy(self.steps.tail_sums(values.numpy(), discount)).float()


class Design:
    """The features of Q: those of the ``value``, and of the ``advantage`` times the ``codes``."""

    def __init__(self, value: Basis, advantage: Basis, codes: Tensor, steps: Steps) -> None:
        self.value, self.advantage, self.codes = value, advantage, codes
        groups = torch.cat([value.groups, 3 + advantage.groups.repeat_interleave(codes.shape[1])])
        goes_on = torch.from_numpy(steps.goes_on)
        of_sequels, of_last = (
            gram_of(map(self._features, flags.nonzero()[:, 0].split(_ROWS_AT_ONCE)), len(groups))
            for flags in (goes_on, ~goes_on)
        )
        self._now = Ridge(of_sequels + of_last, groups), torch.ones_like(goes_on)
        self._later = Ridge(of_sequels, groups), goes_on

    def now(self, targets: Tensor, n_tuning_rounds: int) -> tuple[Tensor, Tensor]:
        """Regress ``targets`` (N,) on all rows. Return V(s), (N,), and A(s), (N, E)."""
        return self._regressed(targets, *self._now, n_tuning_rounds)

    def later(self, targets: Tensor, n_tuning_rounds: int) -> tuple[Tensor, Tensor]:
        """Like ``now``, but learn only from the rows whose episode goes on."""
        return self._regressed(targets, *self._later, n_tuning_rounds)

    def _regressed(
        self, targets: Tensor, ridge: Ridge, used: Tensor, n_tuning_rounds: int
    ) -> tuple[Tensor, Tensor]:
        mean = (targets * used).sum() / used.sum().clamp(min=1)
        centred = (targets - mean) * used
        by_code = (self.codes.T * centred) @ self.advantage.features
        products = torch.cat([centred @ self.value.features, by_code.T.flatten()])[:, None]
        if n_tuning_rounds:
            ridge.tune(products, centred.square().sum()[None], n_tuning_rounds)
        weights, size = ridge.weights(products), len(self.value.groups)
        weights[0] += mean
        of_value, of_advantage = weights[:size, 0], weights[size:].view(-1, self.codes.shape[1])
        return self.value.features @ of_value, self.advantage.features @ of_advantage

    def _features(self, rows: Tensor) -> Tensor:
        products = self.advantage.features[rows, :, None] * self.codes[rows, None]
        return torch.cat([self.value.features[rows], products.flatten(1)], 1)


class Iteration:
    """Fits ``policy`` to the rows ``logged``. The critic may see more than the policy does."""

    def __init__(self, policy: FittedPolicy, logged: Logged, settings: Settings) -> None:
        self._policy, self._logged, self._settings = policy, logged, settings
        vectors = policy.vectors(logged.actions)
        policy.memory.fit(logged.rows, vectors, logged.steps)
        memory = policy.memory.along(logged.rows, vectors, logged.steps)
        self._states = policy.states(logged.rows, memory)
        hindsight = [memory] * (settings.history == "critic") + _lateness(logged)
        self._critic_states = torch.cat([self._states, *hindsight], 1)
        self._usual = self._regressed(vectors, policy.behaviour)
        policy.spread.copy_((vectors - self._usual).std(0, correction=0))
        policy.limits.copy_(torch.stack(vectors.aminmax(dim=0)))
        self._codes = policy.codes(logged.actions, self._usual)

    def run(self) -> None:
        """Solve for Q on one draw of features after another, each aimed by the last solution."""
        c, logged, size = self._settings, self._logged, self._states.shape[1]
        of_value, of_advantage = torch.eye(self._critic_states.shape[1]), torch.eye(size)
        values = logged.returns(logged.rewards, c.gamma)
        for left in reversed(range(c.n_draws)):
            n_units = c.n_features // (2 if left else 1)
            design = self._design(n_units, of_value, of_advantage, values)
            values, base, advantages = self._solved(design, values)
            weights = _projected(design.advantage, advantages)
            of_value = design.value.relevance(_projected(design.value, base[:, None]))
            shared = of_value[:size, :size]
            of_advantage = design.advantage.relevance(weights) + shared / 2
            design.advantage.write(weights, self._policy.advantage)
            del design  # two of them would double the memory
        basis = Basis(self._states, c.n_features, shared)
        basis.write(_projected(basis, base[:, None]), self._policy.value)

    def _solved(self, design: Design, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Iterate from the policy's ``values`` (N,). Return the new ones, V(s) and A(s)."""
        c, logged, policy = self._settings, self._logged, self._policy
        survives, rewards = 1 - logged.terminals.float(), logged.rewards
        chance = design.now(survives, 1)[0].clamp(0, 1)
        longest = logged.steps.horizon if c.gamma == 1 else 1 / (1 - c.gamma)
        least, most = longest * rewards.min().clamp(max=0), longest * rewards.max().clamp(min=0)
        least_caution = _LEAST_CAUTION * (float(rewards.std(correction=0)) or 1)
        count = c.n_iterations if logged.steps.horizon > 1 else 2
        for i in range(count):
            rounds = _TUNING_ROUNDS * (i in (0, count // 4, count // 2))
            following = logged.following(values)
            later, later_gains = design.later(following, rounds)
            immediate = rewards + c.gamma * (survives - chance) * later
            now, gains = design.now(immediate, rounds)
            base = now + c.gamma * chance * later
            advantages = gains + c.gamma * chance[:, None] * later_gains

            policy.caution.copy_(c.caution * advantages.std(correction=0) + least_caution)
            chosen = policy.codes(policy.choose(advantages, self._usual, logged.masks), self._usual)
            values = (base + (advantages * chosen).sum(1)).clamp(least, most)
            if c.trace_decay:  # Later TD errors show the effects that the next row hides.
                q = base + (advantages * self._codes).sum(1)
                errors = (rewards + c.gamma * logged.following(values) - q) * _is_complete(logged)
                values += c.trace_decay * logged.returns(errors, c.gamma * c.trace_decay)
        return values, base, advantages

    def _design(
        self, n_units: int, of_value: Tensor, of_advantage: Tensor, values: Tensor
    ) -> Design:
        """Return new features, with as many products as are affordable."""
        logged, most = self._logged, max(_MOST_PRODUCTS // self._codes.shape[1], 1)
        value = Basis(self._critic_states, max(n_units, 1), of_value)
        targets = (logged.rewards + self._settings.gamma * logged.following(values))[:, None]
        errors = targets - value.features @ _projected(value, targets)
        evidence = (self._states.T @ (self._codes * errors)).square()
        evidence /= self._states.square().T @ self._codes.square() + 10
        columns = evidence.sum(1).argsort(descending=True)[:most]
        n_units = int(np.clip(_SHARE_OF_UNITS * n_units, 1, most))
        advantage = Basis(self._states, n_units, of_advantage, columns)
        return Design(value, advantage, self._codes, logged.steps)

    def _regressed(self, targets: Tensor, head: Head) -> Tensor:
        """Fit ``head`` to ``targets`` (N, Y), with a penalty for each input. Return its outputs."""
        size = self._states.shape[1]
        relevance = torch.eye(size)
        for _ in range(2):
            basis = Basis(self._states, self._settings.n_features, relevance)
            groups = torch.arange(len(basis.groups)).clamp(max=size + 1)
            ridge, products = Ridge(_gram(basis), groups), basis.features.T @ targets
            ridge.tune(products, targets.square().sum(0), _TUNING_ROUNDS + 1)
            relevance = basis.relevance(weights := ridge.weights(products))
        basis.write(weights, head)
        return basis.features @ weights


def _lateness(logged: Logged) -> list[Tensor]:
    """Return how late each row is, (N, 2), if episodes terminate. It explains many of the ends."""
    steps = logged.steps
    late = torch.tensor(np.stack([3 * steps.t / steps.horizon, steps.t == steps.horizon - 1], 1))
    return [(late - late.mean(0)).float()] * bool(logged.terminals.any())


def _is_complete(logged: Logged) -> Tensor:
    """Return whether each row (N,) shows what follows it, which the last before a cut does not."""
    return logged.terminals | torch.from_numpy(logged.steps.goes_on)


def _gram(basis: Basis) -> Tensor:
    return gram_of(basis.features.split(_ROWS_AT_ONCE), len(basis.groups))


def _projected(basis: Basis, targets: Tensor) -> Tensor:
    """Return the weights of an almost plain least squares fit to ``targets`` (N, Y)."""
    gram, mean = _gram(basis), targets.mean(0)
    products = (basis.features.T @ (targets - mean)).double()
    weights: Tensor = torch.linalg.solve(gram + torch.eye(len(gram)), products).float()
    weights[0] += mean
    return weights
