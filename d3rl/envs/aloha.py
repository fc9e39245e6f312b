"""ALOHA, on gym-aloha."""

from typing import Any

import numpy as np
from gymnasium import spaces

from d3rl.core.notices import warn
from d3rl.envs.config import STATE
from d3rl.envs.robot import Features, Info, RobotEnv
from d3rl.envs.simulators import MujocoCamera, import_mujoco, import_simulator
from d3rl.types import NDArray

_GRIPPERS = [6, 13]
_SECOND_FINGERS = [7, 15]  # the motors that mirror a gripper's first finger
_FARTHEST_TARGET = 1.0  # radians from the joint. Further off, random ones soon break the physics.


class AlohaEnv(RobotEnv):
    """Two arms insert a peg, or hand over a cube. An action is the joints' targets (14,).

    Each arm has six angles in radians, then its gripper from 0 (closed) to 1. It shows
    ``observation.images.top`` and the joints as ``observation.state`` (14,). The arguments are
    those of ``EnvConfig``. ``info`` has ``is_success``.
    """

    _name = "aloha"
    reward_range = (0, 4)

    def close(self) -> None:
        """Free the camera."""
        self._camera.close()

    def _open(self) -> spaces.Box:
        import_mujoco()
        self._simulator = import_simulator("gym_aloha.env").AlohaEnv(self._config.task)
        self._physics, self._task = self._simulator._env.physics, self._simulator._env.task
        self._task.get_observation = _no_pictures
        model, data = self._physics.model.ptr, self._physics.data.ptr
        self._camera = MujocoCamera(model, data, "top", self._robot.camera_size)
        self._camera.open()
        # gym-aloha declares [-1, 1], which does not even hold the pose that the arms start in.
        limits = np.delete(model.actuator_ctrlrange, _SECOND_FINGERS, axis=0).astype(np.float32)
        limits[_GRIPPERS] = 0, 1
        return spaces.Box(limits[:, 0], limits[:, 1])

    def _reset(self, options: Info | None) -> Info:
        # It places the objects by the seed itself, and without one at random.
        return dict(self._simulator.reset(int(self.np_random.integers(2**32)), options)[1])

    def _step(self, action: NDArray) -> tuple[float, Info]:
        joints = self._task.get_qpos(self._physics)
        targets = action.clip(joints - _FARTHEST_TARGET, joints + _FARTHEST_TARGET)
        before = self._physics.get_state()
        try:
            _, reward, _, _, info = self._simulator.step(targets.astype(np.float32))
        except import_simulator("dm_control.rl.control").PhysicsError:
            warn("ALOHA's physics diverged on violent actions, so the episode is cut off.")
            with self._physics.reset_context():
                self._physics.set_state(before)
            self._steps = self._robot.max_steps
            return 0, {"is_success": False}
        return reward, info

    def _states(self) -> Features:
        return {STATE: self._task.get_qpos(self._physics)}

    def _picture(self) -> NDArray:
        return self._camera.draw(*self._robot.camera_size)

    def _frame(self) -> NDArray:
        return self._picture()


def _no_pictures(physics: Any) -> dict[str, Any]:
    """The task would draw three cameras on each step, of which the datasets have one."""
    return {"images": {"top": np.empty(0)}}
