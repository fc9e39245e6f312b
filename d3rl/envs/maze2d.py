"""D4RL's maze2d (Fu et al., 2020), with its geometry and its rules, on today's MuJoCo."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from d3rl.core.extras import require
from d3rl.core.rules import one_of
from d3rl.types import NDArray

Cell = tuple[int, int]

GOAL_RADIUS = 0.5

_FASTEST = 5.0
# The ball starts at (1.2, 1.2), so in the coordinates of its joints a wall is 0.2 off its cell.
_WALL = '<geom type="box" size="0.5 0.5 0.2" pos="{} {} 0"/>'
_MODEL = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0" iterations="20" integrator="Euler"/>
  <default>
    <joint type="slide" damping="1"/>
    <geom density="1000" margin="0.002" condim="1"/>
    <motor gear="100" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body pos="1.2 1.2 0">
      <geom type="sphere" size="0.1"/>
      <joint name="i" axis="1 0 0"/>
      <joint name="j" axis="0 1 0"/>
    </body>
    {walls}
  </worldbody>
  <actuator><motor joint="i"/><motor joint="j"/></actuator>
</mujoco>
"""


@dataclass(frozen=True)
class Maze:
    """A task. In ``rows``, ``#`` is a wall and ``G`` the goal.

    Attributes:
        returns: D4RL's reference returns, which get the normalised scores 0 and 1.
    """

    rows: str
    time_limit: int
    returns: tuple[float, float]

    def cells(self, kinds: str) -> list[Cell]:
        """Return the row and the column of each cell whose sign is among ``kinds``."""
        rows = enumerate(self.rows.split())
        return [(i, j) for i, row in rows for j, sign in enumerate(row) if sign in kinds]

    @cached_property
    def free(self) -> list[Cell]:
        return self.cells(".G")

    @cached_property
    def goal(self) -> Cell:
        return self.cells("G")[0]


MAZES = {
    "umaze": Maze("##### #G..# ###.# #...# #####", 300, (23.85, 161.86)),
    "medium": Maze(
        "######## #..##..# #..#...# ##...### #..#...# #.#..#.# #...#.G# ########",
        600,
        (13.13, 277.39),
    ),
    "large": Maze(
        "############ #....#.....# #.##.#.#.#.# #......#...# #.####.###.# "
        "#..#.#.....# ##.#.#.#.### #..#...#.G.# ############",
        800,
        (6.7, 273.99),
    ),
}


class Maze2dEnv(gymnasium.Env[NDArray, NDArray]):
    """A ball in the maze ``"umaze"``, ``"medium"`` or ``"large"``. It needs the extra ``mujoco``.

    An observation (4,) is the position and the velocity, and an action (2,) is a force. Each step
    that ends within 0.5 of the goal earns 1. An episode starts in a random free cell, and is
    truncated after 300, 600 or 800 steps.
    """

    def __init__(self, maze: str = "umaze") -> None:
        one_of(*MAZES).check("maze", maze)
        self._mujoco, self.maze = require("mujoco", "mujoco"), MAZES[maze]
        walls = "".join(_WALL.format(i + 1, j + 1) for i, j in self.maze.cells("#"))
        self._model = self._mujoco.MjModel.from_xml_string(_MODEL.format(walls=walls))
        data = self._data = self._mujoco.MjData(self._model)
        self._position, self._velocity, self._force = data.qpos, data.qvel, data.ctrl
        self._n_steps = 0
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        self._mujoco.mj_resetData(self._model, self._data)
        rng, self._n_steps = self.np_random, 0
        self._position[:] = rng.choice(self.maze.free) + rng.uniform(-0.1, 0.1, 2)
        self._velocity[:] = rng.normal(0, 0.1, 2)
        return self._observation(), {}

    def step(self, action: NDArray) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        self._force[:] = action
        self._velocity.clip(-_FASTEST, _FASTEST, out=self._velocity)
        self._mujoco.mj_step(self._model, self._data)
        self._n_steps += 1
        reward = float(math.dist(self._position, self.maze.goal) <= GOAL_RADIUS)
        return self._observation(), reward, False, self._n_steps >= self.maze.time_limit, {}

    def _observation(self) -> NDArray:
        return np.concatenate([self._position, self._velocity], dtype=np.float32)
