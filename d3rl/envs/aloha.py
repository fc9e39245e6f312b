"""The ALOHA robot, simulated by gym-aloha."""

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
# How far a target may be from the joint's position, in radians. Without this limit, random actions
# soon make the simulation diverge.
_FARTHEST_TARGET = 1.0


class AlohaEnv(RobotEnv):
    """Two arms insert a peg or hand over a cube. An action (14,) sets the joints' targets.

    Each arm has six angles in radians, followed by its gripper's opening from 0 (closed) to 1. An
    observation has the image ``observation.images.top`` and the joint positions
    ``observation.state`` (14,). ``info`` has ``is_success``. See ``EnvConfig`` for the arguments.
    """

    _name = "aloha"
    reward_range = (0, 4)

    def close(self) -> None:
        """Release the camera's OpenGL context."""
        self._camera.close()

    def _open(self) -> spaces.Box:
        import_mujoco()
        self._simulator = import_simulator("gym_aloha.env").AlohaEnv(self._config.task)
        self._physics, self._task = self._simulator._env.physics, self._simulator._env.task
        self._task.get_observation = _no_pictures
        model, data = self._physics.model.ptr, self._physics.data.ptr
        self._camera = MujocoCamera(model, data, "top", self._robot.camera_size)
        self._camera.open()
        # gym-aloha declares [-1, 1], which does not even contain the arms' starting pose.
        limits = np.delete(model.actuator_ctrlrange, _SECOND_FINGERS, axis=0).astype(np.float32)
        limits[_GRIPPERS] = 0, 1
        return spaces.Box(limits[:, 0], limits[:, 1])

    def _reset(self, options: Info | None) -> Info:
        # gym-aloha places the objects using the seed itself, and ignores np_random.
        return dict(self._simulator.reset(int(self.np_random.integers(2**32)), options)[1])

    def _step(self, action: NDArray) -> tuple[float, Info]:
        joints = self._task.get_qpos(self._physics)
        targets = action.clip(joints - _FARTHEST_TARGET, joints + _FARTHEST_TARGET)
        before = self._physics.get_state()
        try:
            return super()._step(targets.astype(np.float32))
        except import_simulator("dm_control.rl.control").PhysicsError:
            warn("ALOHA's physics diverged on violent actions, so the episode is cut off.")
            with self._physics.reset_context():
                self._physics.set_state(before)
            self._steps = self._robot.max_steps
            return 0, {"is_success": False}

    def _states(self) -> Features:
        return {STATE: self._task.get_qpos(self._physics)}

    def _picture(self) -> NDArray:
        return self._camera.draw(*self._robot.camera_size)


def _no_pictures(physics: Any) -> dict[str, Any]:
    """Return an empty observation, in place of the task's own.

    The task would render three cameras on each step, and the datasets have only one.
    """
    return {"images": {"top": np.empty(0)}}
