"""D4RL's maze2d data: one unbroken run of a noisy controller between random targets."""

import math
from pathlib import Path

import h5py
import numpy as np

from d3rl.dataset import ReplayBuffer
from d3rl.datasets.regenerated.recipe import Fingerprint, Progress, distances_from, neighbours
from d3rl.datasets.suites_envs import Scored
from d3rl.envs.maze2d import GOAL_RADIUS, MAZES, Cell, Maze2dEnv
from d3rl.types import NDArray

_ROWS = {"umaze": 1_000_000, "medium": 2_000_000, "large": 4_000_000}
_GAIN, _NOISE, _WAYPOINT_SPREAD = 10, 0.5, 0.2
# D4RL also asks that the ball has moved less than this in a step, which its top speed ensures.
_NEAR = 0.1
_ENDS = "ends per million rows"


class Maze2d:
    """The ``Recipe`` of ``maze2d-MAZE-v1``."""

    format, suffix = "d4rl", ".hdf5"

    def __init__(self, maze: str) -> None:
        self._name, self._maze, self.n_rows = maze, MAZES[maze], _ROWS[maze]
        self.original: Fingerprint = {_ENDS: 12_459} if maze == "umaze" else {}

    def env(self) -> Scored:
        return Scored(Maze2dEnv(self._name), self._maze.returns)

    def write(self, path: Path, n_rows: int, rng: np.random.Generator, advance: Progress) -> None:
        env, maze = Maze2dEnv(self._name), self._maze
        observations, timeouts = np.empty((n_rows, 4), np.float32), np.zeros(n_rows, bool)
        actions = rng.normal(0, _NOISE, (n_rows, 2)).astype(np.float32)
        (observation, _), first = env.reset(seed=int(rng.integers(2**32))), 0
        while first < n_rows:
            target = maze.free[rng.integers(len(maze.free))]
            waypoints = self._waypoints(observation[:2], target, rng)
            for row in range(first, min(first + maze.time_limit + 1, n_rows)):
                observations[row], position = observation, observation[:2]
                push = (_GAIN * (waypoints[0] - position) - observation[2:]).clip(-1, 1)
                actions[row] = (actions[row] + push).clip(-1, 1)
                observation, *_ = env.step(actions[row])
                if math.dist(position, target) < _NEAR:
                    break
                if math.dist(position, waypoints[0]) < _NEAR:
                    del waypoints[0]
            timeouts[row] = True
            advance(row + 1 - first)
            first = row + 1

        # As in D4RL's files, a row is paid for where it starts, one step later than in the env.
        rewards = np.linalg.norm(observations[:, :2] - maze.goal, axis=1) <= GOAL_RADIUS
        with h5py.File(path, "w") as file:
            file.update(observations=observations, actions=actions, timeouts=timeouts)
            file.update(rewards=rewards.astype(np.float32), terminals=np.zeros(n_rows, bool))

    def fingerprint(self, dataset: ReplayBuffer) -> Fingerprint:
        n_rows = sum(episode.size() for episode in dataset.episodes)
        return {_ENDS: round(1e6 * dataset.size() / n_rows)}

    def _waypoints(
        self, position: NDArray, target: Cell, rng: np.random.Generator
    ) -> list[NDArray]:
        """Return a point in each further cell of a shortest path, and last the target itself."""
        distances = distances_from(target, self._maze.free)
        path = [(round(position[0]), round(position[1]))]
        while path[-1] != target:
            path.append(min(neighbours(path[-1], distances), key=distances.__getitem__))
        shifted = [np.array(cell) - rng.uniform(0, _WAYPOINT_SPREAD, 2) for cell in path[1:-1]]
        return [*shifted, np.array(target)]
