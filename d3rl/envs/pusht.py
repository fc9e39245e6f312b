"""The PushT task, simulated by gym-pusht."""

from typing import ClassVar

from gymnasium import spaces

from d3rl.envs.config import ROBOTS, SCENE, STATE
from d3rl.envs.robot import Features, Info, RobotEnv
from d3rl.envs.simulators import import_simulator
from d3rl.types import NDArray


class PushtEnv(RobotEnv):
    """The agent pushes a T-shaped block onto a target outline.

    An action (2,) is the position that the agent moves towards, from 0 to 512. An observation has
    the agent's position ``observation.state`` (2,), and either ``observation.image`` or the block's
    corners ``observation.environment_state`` (16,). ``info`` has ``coverage`` and ``is_success``.
    See ``EnvConfig`` for the arguments.
    """

    _name = "pusht"
    reward_range = (0, 1)
    # The agent can push the T through a wall, but no further than its own reach.
    _bounds: ClassVar = {STATE: ROBOTS["pusht"].ranges[STATE], SCENE: (-256, 768)}

    def _open(self) -> spaces.Box:
        self._simulator = import_simulator("gym_pusht.envs").PushTEnv("environment_state_agent_pos")
        return spaces.Box(*self._robot.ranges["action"], (2,))

    def _reset(self, options: Info | None) -> Info:
        self._simulator._last_action = None  # or frames would mark the last episode's target
        return {**super()._reset(options), "coverage": self._simulator._get_coverage()}

    def _states(self) -> Features:
        seen = self._simulator.get_obs()
        return {STATE: seen["agent_pos"], SCENE: seen["environment_state"]}

    def _picture(self) -> NDArray:
        picture: NDArray = self._simulator._render()
        return picture

    def _frame(self) -> NDArray:
        frame: NDArray = self._simulator.render()
        return frame
