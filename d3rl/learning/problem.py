"""The logs and the aim of one call of ``learn``, checked before any work starts."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from d3rl import datasets
from d3rl.core import trees
from d3rl.core.randomness import RandomStreams
from d3rl.core.rules import FINITE, check, one_of, optional
from d3rl.core.version import __version__
from d3rl.dataset import ReplayBuffer, ReplayBufferBase, reshaping
from d3rl.dataset.fingerprints import checksum, fingerprints
from d3rl.datasets.formats.guards import UnknownEndingError
from d3rl.ope.estimand import Estimand
from d3rl.ope.logs import REWARD, Logs
from d3rl.ope.model.state import State
from d3rl.ope.options import Options
from d3rl.ope.periods import PeriodLike, periods_of
from d3rl.ope.study import Study

COST = "cost"
EFFORTS = ("quick", "normal", "thorough")

_FEWEST_EPISODES, _FEWEST_PERIODS = 10, 8
_MOST_ROWS, _FEWEST_KEPT = {"quick": 16_000, "normal": 200_000, "thorough": 2_000_000}, 60
_HALVES = (0, 3), (1, 2)  # as quarters of a series, so that a trend affects both alike


def dataset_from(source: Any, columns: dict[str, Any], is_endless: bool) -> ReplayBuffer:
    """Return ``source`` if it is a dataset, and otherwise read it with the options ``columns``."""
    if isinstance(source, ReplayBufferBase):
        if not isinstance(source, ReplayBuffer):
            raise ValueError(f"learn takes one dataset, and not a {type(source).__name__}.")
        if columns:
            raise ValueError(f"This dataset has been read already, so leave out {min(columns)}.")
        return source
    read: Any = datasets.load if isinstance(source, (str, os.PathLike)) else datasets.from_table
    try:
        dataset: ReplayBuffer = read(source, **columns)
    except ValueError as error:
        if not any(isinstance(e, UnknownEndingError) for e in (error, error.__cause__)):
            raise
        dataset = read(source, **columns | {"ending": "timeout" if is_endless else "terminal"})
    return dataset


@dataclass(frozen=True)
class Problem:
    """The arguments of ``learn`` that decide its result."""

    dataset: ReplayBuffer
    per: PeriodLike | None
    budget: float | None
    effort: str
    seed: int

    def __post_init__(self) -> None:
        check(one_of(*EFFORTS), effort=self.effort)
        check(optional(FINITE), budget=self.budget)
        self.options(REWARD)
        count = len(self.dataset.episodes)
        if self.per is None and count < _FEWEST_EPISODES:
            raise ValueError(
                f"learn needs at least {_FEWEST_EPISODES} episodes, and these logs have {count}. "
                "For a series without end, pass per=. If each row is a case of its own, pass "
                "episode=False."
            )
        if any(len(shape) > 1 for shape in trees.flatten_shape(self.logs.observation_shape)[0]):
            raise ValueError("learn takes vectors. For images, call an algorithm's fit.")
        if self.per is not None and self.estimand.n_units < _FEWEST_PERIODS:
            raise ValueError(
                f"learn needs at least {_FEWEST_PERIODS} periods, and these logs have "
                f"{self.estimand.n_units}. Use a shorter per=."
            )
        if self.budget is not None and not self.costs.rewards.any():
            raise ValueError(
                "The cost is 0 in every row, so these logs cannot tell what would raise it. "
                "Leave out the budget."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def outcomes(self) -> list[str]:
        """What is estimated of each candidate."""
        return [REWARD, *[COST] * (self.budget is not None)]

    def options(self, outcome: str) -> Options:
        """Return the options with which ``outcome`` is estimated."""
        return Options(outcome, per=self.per, seed=self.seed, show_progress=False)

    def logs_of(self, dataset: ReplayBuffer, outcome: str) -> Logs:
        """Return all or a part of the dataset, as an evaluation reads it."""
        return Logs(dataset, outcome=outcome, is_endless=self.per is not None)

    def estimand_of(self, logs: Logs) -> Estimand:
        period = self.options(REWARD).period
        return Estimand.of_long_run(logs, period) if period else Estimand.of_episodes(logs, 1)

    @cached_property
    def logs(self) -> Logs:
        return self.logs_of(self.dataset, REWARD)

    @cached_property
    def costs(self) -> Logs:
        return self.logs_of(self.dataset, COST)

    @cached_property
    def estimand(self) -> Estimand:
        return self.estimand_of(self.logs)

    @cached_property
    def state(self) -> State:
        """What the logs show about the task, such as whether a row is its whole state."""
        with RandomStreams("cpu", self.seed).use("state"):
            return State(self.logs, is_endless=self.per is not None)

    @cached_property
    def digest(self) -> str:
        """A name that changes with anything that could change the result."""
        logs, parts = (
            self.logs,
            hashlib.sha256(checksum(fingerprints(self.dataset.episodes)).encode()),
        )
        settings = __version__, self.per, self.budget, self.effort, self.seed, logs.table
        parts.update(repr((*settings, logs.observation_shape, logs.discrete)).encode())
        costs = None if self.budget is None else self.costs.rewards
        for column in (logs.masks, logs.propensities, logs.times, costs):
            parts.update(b"" if column is None else column.tobytes())
        return parts.hexdigest()[:12]

    @cached_property
    def halves(self) -> tuple[ReplayBuffer, ReplayBuffer]:
        """Two halves of the episodes, or of a series' time. Large logs are cut down."""
        share = min(_MOST_ROWS[self.effort] / len(self.logs), 1)
        steps, period = self.logs.steps, self.options(REWARD).period
        if period is None:
            share = max(share, _FEWEST_KEPT / len(steps.lengths))
            kept = self.dataset.split(share, self.seed ^ 1)[1] if share < 1 else self.dataset
            return kept.split(0.5, self.seed)
        periods, _ = periods_of(steps, self.logs.times, self.logs.step_seconds, period)
        count = periods.max() + 1
        n_kept = max(round(share * count), min(_FEWEST_KEPT, count))
        quarters = 4 * (count - 1 - periods) // n_kept  # counted from the latest
        first, second = (reshaping.stretches(self.dataset, np.isin(quarters, q)) for q in _HALVES)
        return first, second

    @cached_property
    def studies(self) -> list[dict[str, Study]]:
        """The evaluation of each half, by outcome. Its models are fitted at their first use."""
        return [
            {o: Study(self.logs_of(half, o), self.options(o)) for o in self.outcomes}
            for half in self.halves
        ]

    def for_training(self, dataset: ReplayBuffer, price: float) -> ReplayBuffer:
        """Return ``dataset`` as a task whose return is the aim, with ``price`` on each cost."""
        dataset = reshaping.with_ends(dataset, terminated=self.per is None)
        return reshaping.penalised(dataset, COST, price) if price else dataset
