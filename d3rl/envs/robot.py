"""The base class of the robots: LeRobot's observation keys, time limit, seeding and checks."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from d3rl.core.rules import check, one_of, optional
from d3rl.dataset.cameras import resized
from d3rl.envs.config import ROBOTS, EnvConfig, resolve, robot_shapes
from d3rl.types import NDArray

Features = dict[str, NDArray]
Info = dict[str, Any]


class RobotEnv(gymnasium.Env[Features, NDArray], ABC):
    """A simulated robot whose observations match its LeRobot datasets.

    A subclass implements the abstract methods, and overrides the others where its simulator differs
    from a plain gymnasium env. See ``EnvConfig`` for the arguments.
    """

    _name: ClassVar[str]
    _bounds: ClassVar[dict[str, tuple[float, float]]] = {}  # by key; other states are unbounded

    _simulator: Any
    observation_space: Any
    action_space: spaces.Box
    render_mode = "rgb_array"

    def __init__(
        self,
        task: str | None = None,
        from_pixels: bool | None = None,
        pixels_only: bool = False,
        image_size: int | tuple[int, int] | None = None,
        seed: int | None = None,
        *,
        render_mode: str | None = None,
    ) -> None:
        check(optional(one_of("rgb_array")), render_mode=render_mode)
        config = resolve(EnvConfig(self._name, task, from_pixels, pixels_only, image_size, seed))
        self._config, self._robot, self._shapes = config, ROBOTS[self._name], robot_shapes(config)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self._robot.fps}
        self.observation_space = spaces.Dict({key: self._space(key) for key in self._shapes})
        self.action_space = self._open()
        self.action_space.seed(None if seed is None else int(seed))
        self._steps: int | None = None

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Features, Info]:
        """Start an episode. ``options`` are passed to the simulator."""
        if seed is None and self._steps is None:
            seed = self._config.seed
        super().reset(seed=None if seed is None else int(seed))
        self._steps, info = 0, self._reset(options)
        return self._observe(), info | {"is_success": False}

    def step(self, action: NDArray) -> tuple[Features, float, bool, bool, Info]:
        """Take ``action``, clipped to the action space. A success terminates the episode."""
        if self._steps is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        space, action = self.action_space, np.asarray(action, np.float32)
        if action.shape != space.shape or not np.isfinite(action).all():
            raise ValueError(f"An action must be {space.shape} finite numbers, not {action}.")
        reward, info = self._step(action.clip(space.low, space.high))
        self._steps += 1
        success, is_late = bool(info["is_success"]), self._steps >= self._robot.max_steps
        return self._observe(), float(reward), success, is_late, info | {"is_success": success}

    def render(self) -> Any:
        """Return a picture of the scene for a video, (H, W, 3) uint8."""
        if self._steps is None:
            raise gymnasium.error.ResetNeeded("Call reset before render.")
        return self._frame()

    @abstractmethod
    def _open(self) -> spaces.Box:
        """Create ``_simulator``, and return its action space."""

    def _reset(self, options: Info | None) -> Info:
        """Reset the simulator to a state drawn from ``np_random``, and return its info."""
        self._simulator.np_random = self.np_random
        return dict(self._simulator.reset(options=options)[1])

    def _step(self, action: NDArray) -> tuple[float, Info]:
        """Step the simulator, and return the reward and an info that has ``is_success``."""
        _, reward, _, _, info = self._simulator.step(action)
        return reward, info

    @abstractmethod
    def _states(self) -> Features:
        """Return every part of the observation except the image."""

    @abstractmethod
    def _picture(self) -> NDArray:
        """Return the camera's image (H, W, 3), as it was recorded for the robot's datasets."""

    def _frame(self) -> NDArray:
        """Return an image (H, W, 3) that is large enough for a video."""
        return self._picture()

    def _space(self, key: str) -> spaces.Box:
        if key == self._robot.camera:
            return spaces.Box(0, 255, self._shapes[key], np.uint8)
        return spaces.Box(*self._bounds.get(key, (-np.inf, np.inf)), self._shapes[key])

    def _observe(self) -> Features:
        seen = {key: np.array(value, np.float32) for key, value in self._states().items()}
        if shape := self._shapes.get(self._robot.camera):
            seen[self._robot.camera] = as_camera(self._picture(), (shape[1], shape[2]))
        return {key: seen[key] for key in self._shapes}


def as_camera(picture: NDArray, size: tuple[int, int]) -> NDArray:
    """Return an image (H, W, 3) as (3, *size), resized exactly as the dataset's reader does it."""
    return resized(picture.transpose(2, 0, 1), size).copy()
