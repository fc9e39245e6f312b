"""The xArm robot, simulated by gym-xarm, with fixes for that package's bugs."""

import importlib.util
import io
import os
from contextlib import redirect_stderr
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from d3rl.core.extras import MissingExtraError
from d3rl.envs.config import SCENE, STATE
from d3rl.envs.robot import Features, RobotEnv
from d3rl.envs.simulators import MujocoCamera, import_mujoco, import_simulator
from d3rl.types import NDArray

_PACKAGES = ("gym_xarm", "gymnasium_robotics", "pettingzoo")
_INSTALL = "pip install --no-deps gym-xarm==0.1.1 gymnasium-robotics==1.4.2 pettingzoo==1.28.0"
_FRAME_SIZE = (480, 480)
# Indices into gym-xarm's state vector.
_CUBE, _TARGET_HEIGHT, _SCENE = slice(6, 9), 24, slice(3, 27)


class SimxarmEnv(RobotEnv):
    """An arm lifts a cube by 15 cm. An action (4,) in [-1, 1] moves and closes the gripper.

    An observation has the gripper's position and finger angle ``observation.state`` (4,), and
    either ``observation.image`` or ``observation.environment_state`` (24,). Positions are measured
    from the table's centre. ``info`` has ``is_success``. See ``EnvConfig`` for the arguments.
    """

    _name = "xarm"

    def close(self) -> None:
        """Release the camera's OpenGL context."""
        self._camera.close()

    def _open(self) -> spaces.Box:
        self._simulator = lift = _lift_class()()
        self._camera = MujocoCamera(lift.model, lift.data, "camera0", _FRAME_SIZE)
        if self._config.from_pixels:
            self._camera.open()
        return spaces.Box(-1, 1, (4,))

    def _states(self) -> Features:
        state, centre = self._simulator.get_obs(), self._simulator.center_of_table
        state[_CUBE] -= centre
        state[_TARGET_HEIGHT] -= centre[2]
        return {STATE: self._simulator.robot_state, SCENE: state[_SCENE]}

    def _picture(self) -> NDArray:
        return self._camera.draw(*self._robot.camera_size)

    def _frame(self) -> NDArray:
        return self._camera.draw(*_FRAME_SIZE)


@cache
def _lift_class() -> Any:
    """Import gym-xarm, and return a corrected subclass of its ``Lift`` task."""
    mujoco, base = import_mujoco(), _import_tasks().Lift

    class Lift(base):  # type: ignore[misc, valid-type]
        """Gives world coordinates, which the target, the reward and ``robot_state`` assume."""

        @property
        def eef(self) -> NDArray:
            return np.array(self.data.site("grasp").xpos)

        @property
        def obj(self) -> NDArray:
            return np.array(self.data.site("object_site").xpos)

        def _reset_sim(self) -> bool:
            mujoco.mj_resetData(self.model, self.data)  # clears the last episode's controls
            super()._reset_sim()
            mujoco.mj_forward(self.model, self.data)
            # The cube starts 1 cm deep in the table. Coming out of it must not count as a lift.
            heights = (self.model.geom(name).size[2] for name in ("tablegeom0", "object0"))
            self._init_z = self.data.geom("tablegeom0").xpos[2] + sum(heights)
            return True

        def _initialize_renderer(self, renderer_type: str) -> None:
            """Create no renderer, because gym-xarm's renderers need gymnasium 0.29."""

    return Lift


def _import_tasks() -> Any:
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise MissingExtraError(
            f"xArm needs the package {missing[0]}. gym-xarm asks for an old MuJoCo that it does "
            f'not need, so after pip install ".[robots]" run: {_INSTALL}'
        )
    setting = os.environ.get("MUJOCO_GL")
    try:
        with redirect_stderr(io.StringIO()):  # gymnasium-robotics prints news of other envs
            return import_simulator("gym_xarm.tasks")
    finally:  # the import may overwrite MUJOCO_GL
        os.environ.pop("MUJOCO_GL", None)
        os.environ.update({} if setting is None else {"MUJOCO_GL": setting})
