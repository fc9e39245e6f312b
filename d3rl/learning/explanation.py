"""How a policy acts in the logged rows: where it differs from the logs, and what it goes by."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.core.randomness import RandomStreams
from d3rl.dataset.flat_steps import Steps
from d3rl.dataset.schema import index_actions
from d3rl.learning import plain_rules
from d3rl.learning.columns import Column, columns_of
from d3rl.ope.behaviour import Behaviour
from d3rl.ope.choices import choose
from d3rl.ope.logs import Logs
from d3rl.ope.networks import Fold
from d3rl.ope.options import Options
from d3rl.ope.policies import has_memory
from d3rl.types import NDArray

_MOST_ROWS, _MOST_STEPS = 5000, 200  # in the sample, and in one piece of an episode
_COLUMNS_SHOWN, _COLUMNS_IN_GROUPS, _ACTIONS_SHOWN, _EPISODES_SHOWN, _STEPS_SHOWN = 8, 3, 3, 4, 12
_CLOSE = 0.25  # continuous actions agree within this many deviations of the logged ones
_NOTABLE_SHARE = 0.02


@dataclass(frozen=True)
class Subgroup:
    """Some rows, with their usual actions in words. All numbers are shares, from 0 to 1."""

    name: str
    share: float
    logged: str
    proposed: str
    changed: float
    uncovered: float


@dataclass(frozen=True)
class PlainRule:
    """If all ``conditions`` hold, take ``action``. The policy agrees in a share ``agreement``."""

    conditions: list[str]
    action: str
    share: float
    agreement: float


@dataclass(frozen=True)
class Example:
    """Some steps of a logged episode, as rows of the logged and proposed action and reward."""

    id: str
    length: int
    n_skipped: int
    steps: list[tuple[str, str, float]]


class Explanation:
    """Describes ``policy`` on a sample of the episodes of ``logs``. Long ones are cut up."""

    def __init__(self, policy: Any, logs: Logs) -> None:
        self._policy, self._logs, self._rng = policy, logs, np.random.default_rng(0)
        whole = logs.steps
        firsts = np.flatnonzero(whole.t % _MOST_STEPS == 0)
        lengths, drawn = np.diff(firsts, append=len(logs)), self._rng.permutation(len(firsts))
        kept = np.sort(drawn[np.cumsum(lengths[drawn]) <= _MOST_ROWS])
        self._steps = steps = Steps(lengths[kept])
        self._rows = firsts[kept][steps.episode] + steps.t
        self._observations = logs.observations(self._rows)
        self._x = np.hstack(trees.leaves(self._observations)).astype(float)
        self._logged, self._proposed = logs.actions[self._rows], self._actions(self._x)
        self._columns = columns_of(self._x, logs.table)

    @cached_property
    def importances(self) -> dict[str, float]:
        """By column, the share of the decisions that change if it is shuffled, largest first."""
        shares = {c.name: self._changed_without(c) for c in self._columns}
        names = sorted(shares, key=lambda name: -shares[name])[:_COLUMNS_SHOWN]
        return {name: shares[name] for name in names if shares[name]}

    @cached_property
    def subgroups(self) -> list[Subgroup]:
        """All rows, and then their subgroups by each of the columns that matter most."""
        by_name = {column.name: column for column in self._columns}
        groups = {"All rows": np.ones(len(self._x), bool)}
        for name in list(self.importances)[:_COLUMNS_IN_GROUPS]:
            groups |= by_name[name].groups
        return [self._subgroup(name, rows) for name, rows in groups.items() if rows.any()]

    @cached_property
    def least_covered(self) -> list[Subgroup]:
        """The subgroups, by any column, in which the policy most often leaves the logs."""
        groups = {name: rows for column in self._columns for name, rows in column.groups.items()}
        large = (self._subgroup(n, r) for n, r in groups.items() if r.mean() >= _NOTABLE_SHARE)
        notable = [group for group in large if group.uncovered >= _NOTABLE_SHARE]
        return sorted(notable, key=lambda group: -group.uncovered)[:_COLUMNS_SHOWN]

    @cached_property
    def rules(self) -> list[PlainRule]:
        """Rules that imitate the policy. They are fitted to some rows, and checked on others."""
        questions = {k: rows for column in self._columns for k, rows in column.questions.items()}
        proposed, rules = self._proposed, []
        fitted = self._rng.permutation(len(proposed)) % 2 == 0
        targets = (
            np.eye(self._logs.action_size)[proposed]
            if self._logs.discrete
            else proposed / self._unit
        )
        for conditions, rows in plain_rules.leaves(questions, targets, fitted):
            own = proposed[rows & fitted]
            action = np.bincount(own).argmax() if self._logs.discrete else np.median(own, 0)
            agrees = ~self._differ(proposed[rows & ~fitted], action)
            share, agreement = len(agrees) / (~fitted).sum(), agrees.sum() / max(len(agrees), 1)
            rules.append(PlainRule(conditions, self._label(action), share, agreement))
        return sorted(rules, key=lambda rule: -rule.share)

    @property
    def agreement(self) -> float:
        """The share of the rows in which the ``rules`` agree with the policy."""
        return sum(rule.share * rule.agreement for rule in self.rules)

    @cached_property
    def examples(self) -> list[Example]:
        """A few episodes, from the one in which the policy changes most to that with the least."""
        steps, logs, examples = self._steps, self._logs, []
        changed = steps.sums(1.0 * self._differ(self._proposed, self._logged)) / steps.lengths
        places = np.linspace(0, len(changed) - 1, _EPISODES_SHOWN).astype(int)
        for i in np.argsort(-changed, kind="stable")[np.unique(places)]:
            rows = np.flatnonzero(steps.episode == i)[:_STEPS_SHOWN]
            episode, skipped = (
                of[self._rows[rows[0]]] for of in (logs.steps.episode, logs.steps.t)
            )
            shown = [
                (
                    self._label(self._logged[r]),
                    self._label(self._proposed[r]),
                    logs.paid[self._rows[r]],
                )
                for r in rows
            ]
            examples.append(
                Example(logs.name_of(episode), logs.steps.lengths[episode], skipped, shown)
            )
        return examples

    def _actions(self, x: NDArray) -> NDArray:
        """Return the policy's actions for the sample's rows, with the flat observations ``x``."""
        edges = np.cumsum([part.shape[1] for part in trees.leaves(self._observations)])
        seen = trees.structure(self._observations).unflatten(np.split(x, edges[:-1], 1))
        masks = trees.take(self._logs.masks, self._rows)
        if has_memory(self._policy):
            logged = self._logs.actions[self._rows]
            actions = self._policy.predict_episodes(seen, logged, self._steps.lengths, masks)
        else:
            actions = self._policy.predict(seen, masks)
        return np.asarray(index_actions(self._policy, actions))

    def _changed_without(self, column: Column) -> float:
        x = self._x.copy()
        x[:, column.places] = self._rng.permutation(x[:, column.places])
        return float(self._differ(self._actions(x), self._proposed).mean())

    def _differ(self, first: NDArray, second: Any) -> NDArray:
        if self._logs.discrete:
            return np.asarray(first != second)
        return np.asarray((abs(first - second) > _CLOSE * self._unit).any(1))

    @cached_property
    def _unit(self) -> NDArray:
        return np.where(self._logs.varied, self._logs.actions.std(0), 1)

    @cached_property
    def _uncovered(self) -> NDArray:
        logs = self._logs
        with RandomStreams("cpu", 0).use("explanation"):
            units = (
                logs.steps.episode
                if len(logs.steps.lengths) > 1
                else 20 * logs.steps.t // len(logs)
            )
            behaviour = Behaviour(logs, Fold.split(units), "cpu")
            choices = choose(self._policy, logs, Options(show_progress=False), None)
        return np.asarray(behaviour.uncovered(choices)[self._rows].clip(max=1))

    def _subgroup(self, name: str, rows: NDArray) -> Subgroup:
        logged, proposed = self._logged[rows], self._proposed[rows]
        shares = self._differ(logged, proposed).mean(), self._uncovered[rows].mean()
        return Subgroup(name, rows.mean(), self._usual(logged), self._usual(proposed), *shares)

    def _usual(self, actions: NDArray) -> str:
        if not self._logs.discrete:
            return f"{self._label(actions.mean(0))} on average"
        shares = np.bincount(actions) / len(actions)
        commonest = np.argsort(-shares, kind="stable")[:_ACTIONS_SHOWN]
        return ", ".join(
            f"{self._label(a)} {shares[a]:.0%}" for a in commonest if shares[a] > 0.005
        )

    def _label(self, action: Any) -> str:
        if not self._logs.discrete:
            decimals = (2 - np.floor(np.log10(self._unit))).clip(0).astype(int)
            return " / ".join(f"{a:.{d}f}" for a, d in zip(action, decimals, strict=True))
        labels = self._logs.table and self._logs.table.labels
        return " / ".join(map(str, labels[action])) if labels else f"action {action}"
