"""Lets gymnasium's wrappers work with envs and programs that were written for gym 0.26."""

from typing import Any

import gymnasium
from gymnasium import spaces

from d3rl.dataset.spaces import check_single
from d3rl.envs.copies import checked_reset, checked_step
from d3rl.types import GymEnv

Env = gymnasium.Env[Any, Any]


class ForwardingWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that exposes the env's attributes, such as ``get_normalized_score``, as in gym."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.env.get_wrapper_attr(name)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Start an episode. It takes ``seed`` and ``options``."""
        return super().reset(**kwargs)


def as_gymnasium(env: GymEnv) -> Env:
    """Return ``env`` as a gymnasium env, the only kind that gymnasium's wrappers accept."""
    check_single(env)
    return env if isinstance(env, gymnasium.Env) else _GymEnv(env)


class _GymEnv(Env):
    """Presents a gym env as a gymnasium env."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.observation_space = _converted(env.observation_space)
        self.action_space = _converted(env.action_space)
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)

    def reset(self, **kwargs: Any) -> Any:
        return checked_reset(self._env, **kwargs)

    def step(self, action: Any) -> Any:
        return checked_step(self._env, action)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    @property
    def unwrapped(self) -> Any:
        return getattr(self._env, "unwrapped", self._env)


def _converted(space: Any) -> Any:
    """Return the gymnasium space that equals a gym space."""
    if isinstance(space, spaces.Space):
        return space
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=space.start)
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec, space.dtype)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Tuple" in kinds:
        return spaces.Tuple(map(_converted, space.spaces))
    if "Dict" in kinds:
        return spaces.Dict({key: _converted(part) for key, part in space.spaces.items()})
    raise ValueError(f"gym's space {space} is not supported. Port the env to gymnasium.")
