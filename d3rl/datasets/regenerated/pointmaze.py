"""OGBench's point mazes (Park et al., 2025): a noisy point that follows shortest paths."""

import math
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from d3rl.core.extras import require
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import ReplayBuffer
from d3rl.datasets.regenerated.recipe import Fingerprint, Progress, distances_from
from d3rl.envs.maze2d import Cell
from d3rl.envs.simulators import choose_opengl
from d3rl.types import NDArray

MAZES, KINDS = ("medium", "large", "giant", "teleport"), ("navigate", "stitch")

_NOISE, _MOVES_IN_A_STITCH = 0.5, 4
_STATISTICS = ("mean of x", "mean of y", "deviation of x", "deviation of y")
_ORIGINALS = {
    ("medium", "navigate"): (10.23, 9.57, 5.83, 5.19),
    ("medium", "stitch"): (9.56, 10.34, 5.79, 5.06),
    ("large", "navigate"): (16.90, 11.01, 10.28, 7.01),
    ("large", "stitch"): (18.23, 10.93, 11.59, 7.24),
}


class PointMaze:
    """The ``Recipe`` of ``pointmaze-MAZE-KIND-v0``.

    To navigate is to wander from goal to goal. A stitch is one short way, so a policy has to join
    several.
    """

    format, suffix = "ogbench", ".npz"

    def __init__(self, maze: str, kind: str) -> None:
        self._maze, self._wanders = maze, kind == "navigate"
        long = (500, 2001) if maze == "giant" else (1000, 1001)
        n_episodes, self._length = long if self._wanders else (5000, 201)
        self.n_rows = n_episodes * self._length
        self.original = dict(zip(_STATISTICS, _ORIGINALS.get((maze, kind), ()), strict=False))

    def env(self, **options: Any) -> Any:
        choose_opengl()
        require("ogbench", "ogbench")  # this registers its envs
        return gymnasium.make(f"pointmaze-{self._maze}-v0", **options)

    def write(self, path: Path, n_rows: int, rng: np.random.Generator, advance: Progress) -> None:
        episodes, streams = [], RandomStreams("cpu", int(rng.integers(2**32)))
        # OGBench's envs draw their starts and goals from NumPy's global generator.
        with self.env(terminate_at_goal=False) as env, streams.numpy("env"):
            walker = _Walker(env.unwrapped, self._wanders, rng)
            for _ in range(math.ceil(n_rows / self._length)):
                episodes.append(walker.episode(self._length))
                advance(self._length)
        observations, actions = np.concatenate(episodes, 1)
        is_last = np.arange(1, len(actions) + 1) % self._length == 0
        with path.open("wb") as file:
            np.savez(file, observations=observations, actions=actions, terminals=is_last)

    def fingerprint(self, dataset: ReplayBuffer) -> Fingerprint:
        points = np.concatenate([np.asarray(e.observations, float) for e in dataset.episodes])
        values = np.round([*points.mean(0), *points.std(0)], 2).tolist()
        return dict(zip(_STATISTICS, values, strict=True))


class _Walker:
    def __init__(self, env: Any, wanders: bool, rng: np.random.Generator) -> None:
        self._env, self._wanders, self._rng = env, wanders, rng
        self._free: list[Cell] = [(i, j) for i, j in np.argwhere(env.maze_map == 0).tolist()]
        self._goals = [cell for cell in self._free if not self._is_corridor(*cell)]
        self._subgoals: dict[tuple[Cell, Cell], NDArray] = {}

    def episode(self, length: int) -> NDArray:
        """Return the observations and the actions, (2, length, 2)."""
        env, start = self._env, self._any(self._free)
        distances = distances_from(start, self._free)
        near = [cell for cell in distances if distances[cell] == _MOVES_IN_A_STITCH] or [start]
        task = {"init_ij": start, "goal_ij": self._any(self._goals if self._wanders else near)}
        position, _ = env.reset(seed=int(self._rng.integers(2**32)), options={"task_info": task})
        rows = []
        for noise in self._rng.normal(0, _NOISE, (length, 2)):
            way = self._subgoal(position) - position
            rows.append((position, (way / (math.hypot(*way) + 1e-6) + noise).clip(-1, 1)))
            position, *_, info = env.step(rows[-1][1])
            if self._wanders and info["success"]:
                env.set_goal(self._any(self._goals))
        return np.array(rows, np.float32).swapaxes(0, 1)

    def _subgoal(self, position: NDArray) -> NDArray:
        env = self._env
        cells = env.xy_to_ij(position), env.xy_to_ij(env.cur_goal_xy)
        if cells not in self._subgoals:  # the env searches the whole maze in each call
            self._subgoals[cells] = env.get_oracle_subgoal(position, env.cur_goal_xy)[0]
        return self._subgoals[cells]

    def _is_corridor(self, i: int, j: int) -> bool:
        sides = [cell in self._free for cell in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1))]
        return sides in ([True, True, False, False], [False, False, True, True])

    def _any(self, cells: list[Cell]) -> Cell:
        return cells[self._rng.integers(len(cells))]
