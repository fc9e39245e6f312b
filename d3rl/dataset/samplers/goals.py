"""The sampler that gives each logged step its goals in hindsight (Park et al., 2025).

Only the steps that have a successor are drawn, as rows and as goals.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from d3rl.core import trees
from d3rl.core.overrides import is_stock
from d3rl.dataset.batches import as_float32
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.mixed import MixedReplayBuffer
from d3rl.dataset.pickers import TransitionPickerProtocol, WindowPicker, picked_step
from d3rl.dataset.replay_buffer import columns_behind
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.dataset.samplers.base import (
    ColumnSampler,
    FunctionSampler,
    Sampler,
    joined,
    mixed,
    observation_size,
)
from d3rl.types import NDArray, Observation

_NUMBERS_PER_ROW = 3  # they choose the row, its value goal and its actor goal
_SMALLEST_SHARE = 1e-12


@dataclass(frozen=True)
class GoalMiniBatch:
    """B steps with their goals. Each goal is a whole observation, (B, ...).

    Attributes:
        actor_goals: The goals that the policy learns to reach.
        value_goals: The goals of the value networks, if there are any.
        reached: (B, 1), 1 where the value goal is the row itself, and else 0.
        subgoals: For a hierarchy, the observations a fixed number of steps ahead.
        waypoints: The same, but no further ahead than an actor goal of the same episode.
    """

    observations: Observation
    actions: NDArray
    next_observations: Observation
    actor_goals: Observation
    value_goals: Observation | None = None
    reached: NDArray | None = None
    subgoals: Observation | None = None
    waypoints: Observation | None = None


class Hindsight(NamedTuple):
    """How goals are drawn. A mix has the chances of the row itself, a later one, and any row.

    A later value goal is a geometric number of steps ahead, with the ratio ``gamma``. A later actor
    goal is uniform over the rest of the episode.
    """

    gamma: float
    actor_mix: Sequence[float]
    value_mix: Sequence[float] | None = None
    subgoal_steps: int | None = None


class _Steps(NamedTuple):
    """B steps, each as the position of its episode and its index there."""

    episode: NDArray
    step: NDArray


# Takes the positions of B episodes, and returns a function that gives the "observations" or the
# "actions" at one step of each.
_Open = Callable[[NDArray], Callable[[str, NDArray], Any]]


def goals(dataset: ReplayBufferBase, rule: Hindsight) -> Sampler[GoalMiniBatch]:
    """Return the sampler of steps with the goals that ``rule`` asks for."""
    if isinstance(dataset, MixedReplayBuffer):
        return mixed(dataset, partial(goals, rule=rule), joined)
    buffer, picker = columns_behind(dataset, "sample_transition"), dataset.transition_picker
    if buffer is not None and is_stock(picker, WindowPicker, "__call__", "gather"):
        row_size = observation_size(dataset, picker.n_frames)
        return _FromColumns(buffer, rule, picker.n_frames, row_size=row_size)
    episodes = dataset.episodes
    relabel = _Relabelling(np.array([episode.size() - 1 for episode in episodes]), rule)

    def open_episodes(positions: NDArray) -> Callable[[str, NDArray], Any]:
        return partial(_picked, picker, [episodes[i] for i in positions.tolist()])

    return FunctionSampler(
        lambda size: relabel(np.random.random((size, _NUMBERS_PER_ROW)), open_episodes)
    )


@dataclass
class _FromColumns(ColumnSampler[GoalMiniBatch]):
    rule: Hindsight
    n_frames: int

    def __post_init__(self) -> None:
        store: Any = self.buffer.listed
        self._store, spans = store, store.spans
        self._relabel = _Relabelling(spans.live("length") - 1 + spans.live("has_final"), self.rule)

    def draw(self, size: int) -> NDArray:
        return np.random.random((size, _NUMBERS_PER_ROW))

    def gather(self, drawn: NDArray) -> GoalMiniBatch:
        return self._relabel(drawn, self._open)

    def _open(self, positions: NDArray) -> Callable[[str, NDArray], Any]:
        chosen = self.reading(
            self._store.select(positions + self._store.spans.first, 0 * positions)
        )
        return lambda name, steps: (
            chosen.take(name, steps) if name == "actions" else chosen.frames(steps, self.n_frames)
        )


def _picked(
    picker: TransitionPickerProtocol, episodes: list[EpisodeBase], name: str, steps: NDArray
) -> Any:
    rows = map(partial(picked_step, picker), episodes, steps.tolist())
    return trees.stack([getattr(row, name.removesuffix("s")) for row in rows])


class _Relabelling:
    """Turns uniform numbers into a batch, for episodes with ``counts`` steps to draw from."""

    def __init__(self, counts: NDArray, rule: Hindsight) -> None:
        if counts.max(initial=0) < 2:
            raise ValueError(
                "Goals come from the later steps of an episode, but no episode has more than two "
                "observations. Check the terminals and timeouts, or the column of episode ids."
            )
        self._counts, self._ends, self._rule = counts, np.cumsum(counts), rule

    def __call__(self, numbers: NDArray, open_episodes: _Open) -> GoalMiniBatch:
        rule, now = self._rule, self._anywhere(numbers[:, 0])
        last, read = self._counts[now.episode] - 1, open_episodes(now.episode)

        def seen(step: NDArray, episode: NDArray = now.episode) -> Any:
            reader = read if episode is now.episode else open_episodes(episode)
            return as_float32(reader("observations", step))

        def uniformly_later(u: NDArray) -> NDArray:
            first = np.minimum(now.step + 1, last)
            return np.asarray(np.rint(first + u * (last - first)))

        def geometrically_later(u: NDArray) -> NDArray:
            # k > n has the chance gamma^n. The limits keep this finite for a gamma of 0 or 1.
            ratio = min(max(rule.gamma, _SMALLEST_SHARE), 1 - _SMALLEST_SHARE)
            return np.asarray(np.minimum(now.step + 1 + np.log1p(-u) / math.log(ratio), last))

        aims, is_random = self._goals(now, rule.actor_mix, numbers[:, 2], uniformly_later)
        batch = {
            "observations": seen(now.step),
            "actions": as_float32(read("actions", now.step)),
            "next_observations": seen(now.step + 1),
            "actor_goals": seen(aims.step, aims.episode),
        }
        if rule.value_mix is not None:
            goal, _ = self._goals(now, rule.value_mix, numbers[:, 1], geometrically_later)
            reached = (goal.episode == now.episode) & (goal.step == now.step)
            batch["value_goals"] = seen(goal.step, goal.episode)
            batch["reached"] = as_float32(reached[:, None])
        if rule.subgoal_steps is not None:
            ahead = np.minimum(now.step + rule.subgoal_steps, last)
            batch["subgoals"] = seen(ahead)
            batch["waypoints"] = seen(np.where(is_random, ahead, np.minimum(ahead, aims.step)))
        return GoalMiniBatch(**batch)

    def _goals(
        self, now: _Steps, mix: Sequence[float], u: NDArray, later: Callable[[NDArray], NDArray]
    ) -> tuple[_Steps, NDArray]:
        """Return a goal for each step, and whether it is a random one.

        ``u`` falls into the share of one kind of goal, and its place there chooses the goal.
        """
        current, future, random = (chance / sum(mix) for chance in mix)
        step = np.where(
            u < current, now.step, later(_place_in_share(u, current, future)).astype(int)
        )
        episode, is_random = now.episode, u >= 1 - random
        if random:
            episode, rows = episode.copy(), np.flatnonzero(is_random)
            episode[rows], step[rows] = self._anywhere(_place_in_share(u[rows], 1 - random, random))
        return _Steps(episode, step), is_random

    def _anywhere(self, u: NDArray) -> _Steps:
        numbers = (u * self._ends[-1]).astype(int)
        episode = self._ends.searchsorted(numbers, side="right")
        return _Steps(episode, numbers - self._ends[episode] + self._counts[episode])


def _place_in_share(u: NDArray, start: float, share: float) -> NDArray:
    """Stretch the numbers from ``start`` to ``start + share`` over [0, 1), and clip the others."""
    return ((u - start) / max(share, _SMALLEST_SHARE)).clip(0, 1 - _SMALLEST_SHARE)
