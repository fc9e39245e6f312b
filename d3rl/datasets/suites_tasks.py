"""D4RL's tasks on gymnasium's simulators: the env, the end of an episode, and the scores."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium.wrappers import TimeLimit

from d3rl.datasets.suites_envs import Scored
from d3rl.envs.legacy_gym import Env, ForwardingWrapper

_PEN_HEIGHT = 26  # its index in an observation


@dataclass(frozen=True)
class Task:
    """One of D4RL's tasks.

    Attributes:
        env_id: The closest gymnasium env with the same observations, if there is one.
        returns: The reference returns, which get the normalised scores 0 and 1.
        arguments: The env's arguments.
        has_failed: Whether an observation ends the episode, where gymnasium's env would go on.
    """

    env_id: str | None
    returns: tuple[float, float]
    time_limit: int = 1000
    arguments: Mapping[str, Any] = field(default_factory=dict)
    has_failed: Callable[[Any], bool] | None = None

    def scored(self, env: Env) -> Scored:
        """Return ``env`` with the reference returns, and with the episodes that they suppose."""
        if (getattr(env.spec, "max_episode_steps", None) or math.inf) > self.time_limit:
            env = TimeLimit(env, self.time_limit)
        if self.has_failed:
            env = _Terminating(env, self.has_failed)
        return Scored(env, self.returns)


class _Terminating(ForwardingWrapper):
    def __init__(self, env: Env, has_failed: Callable[[Any], bool]) -> None:
        super().__init__(env)
        self._has_failed = has_failed

    def step(self, action: Any) -> Any:
        observation, reward, terminated, *rest = self.env.step(action)
        return observation, reward, terminated or self._has_failed(observation), *rest


def _is_pen_dropped(observation: Any) -> bool:
    return bool(observation[_PEN_HEIGHT] < 0.075)


# The mazes and the kitchen are missing, because gymnasium's have other coordinates or rewards.
TASKS = {
    "hopper": Task("Hopper-v5", (-20.272305, 3234.3)),
    "halfcheetah": Task("HalfCheetah-v5", (-280.178953, 12135.0)),
    # The default model of v5 has twice the friction under the right foot.
    "walker2d": Task("Walker2d-v5", (1.629008, 4592.3), arguments={"xml_file": "walker2d.xml"}),
    "ant": Task(None, (-325.6, 3879.7)),
    "pen": Task(
        "AdroitHandPen-v1", (96.262799, 3076.8331017826877), 100, has_failed=_is_pen_dropped
    ),
    "door": Task("AdroitHandDoor-v1", (-56.512833, 2880.5693087298737), 200),
    "hammer": Task("AdroitHandHammer-v1", (-274.856578, 12794.134825156867), 200),
    "relocate": Task("AdroitHandRelocate-v1", (-6.425911, 4233.877797728884), 200),
}
