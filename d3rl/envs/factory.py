"""``make_env``, which creates a robot or any gymnasium env from a config."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from d3rl.core import trees
from d3rl.dataset.cameras import ImageTransform
from d3rl.envs.aloha import AlohaEnv
from d3rl.envs.config import IMAGE, ROBOTS, STATE, ConfigLike, EnvConfig, resolve
from d3rl.envs.legacy_gym import Env
from d3rl.envs.pusht import PushtEnv
from d3rl.envs.robot import RobotEnv, as_camera
from d3rl.envs.simulators import choose_opengl
from d3rl.envs.xarm import SimxarmEnv

_CLASSES: dict[str, type[RobotEnv]] = {"pusht": PushtEnv, "aloha": AlohaEnv, "xarm": SimxarmEnv}


def make_env(cfg: ConfigLike, transform: Callable[[Any], Any] | None = None) -> Any:
    """Return the gymnasium env that ``cfg`` names, or a ``SyncVectorEnv`` if ``num_envs > 1``.

    Args:
        cfg: An ``EnvConfig``, a mapping of its fields, or just the name.
        transform: A function to apply to each observation, such as a buffer's ``transform``.
    """
    config = resolve(cfg)
    if transform is not None and not callable(transform):
        raise ValueError(f"transform must be a function of one observation, not {transform!r}.")

    def make(number: int) -> Env:
        env = _make_one(config, None if config.seed is None else int(config.seed) + number)
        return env if transform is None else _transformed(env, transform)

    if config.num_envs == 1:
        return make(0)
    envs = gymnasium.vector.SyncVectorEnv([partial(make, n) for n in range(config.num_envs)])
    envs.action_space.seed(None if config.seed is None else int(config.seed))
    return envs


def _make_one(config: EnvConfig, seed: int | None) -> Env:
    if config.name in _CLASSES:
        shown = (config.from_pixels, config.pixels_only, config.image_size)
        return _CLASSES[config.name](config.task, *shown, seed)
    env = _make_registered(config.name)
    if config.from_pixels:
        env = _with_camera(env, config)
    return env if seed is None else _Seeded(env, seed)


def _make_registered(name: str) -> Env:
    choose_opengl()
    try:
        env = gymnasium.make(name)
    except gymnasium.error.UnregisteredEnv as error:
        raise ValueError(
            f"{name!r} is neither a robot ({', '.join(ROBOTS)}) nor a gymnasium id: {error} "
            "If a package registers it, write 'package:id'."
        ) from error
    if env.render_mode is not None or "rgb_array" not in env.metadata.get("render_modes", ()):
        return env
    env.close()  # the render modes are known only once an env has been made
    return gymnasium.make(name, render_mode="rgb_array")


def _with_camera(env: Env, config: EnvConfig) -> Env:
    """Wrap ``env`` so that it observes its rendered image and flat state, under LeRobot's keys."""
    if env.render_mode != "rgb_array":
        raise ValueError(f"{config.name} cannot render to an array. Set from_pixels=False.")
    env.reset()
    size: Any = config.image_size or np.shape(env.render())[:2]  # type: ignore[arg-type]
    parts: dict[str, Any] = {IMAGE: spaces.Box(0, 255, (3, *size), np.uint8)}
    if not config.pixels_only:
        flat: Any = spaces.flatten_space(env.observation_space)
        parts[STATE] = spaces.Box(flat.low.astype(np.float32), flat.high.astype(np.float32))

    def observe(observation: Any) -> Any:
        seen = {IMAGE: as_camera(np.asarray(env.render()), size)}
        if STATE in parts:
            seen[STATE] = np.array(spaces.flatten(env.observation_space, observation), np.float32)
        return seen

    return TransformObservation(env, observe, spaces.Dict(parts))


def _transformed(env: Env, transform: Callable[[Any], Any]) -> Env:
    """Wrap ``env`` so that ``transform`` is applied to its observations and their space."""
    space: Any = env.observation_space
    if not isinstance(transform, ImageTransform):
        return TransformObservation(env, transform, _space_after(transform, space))
    if not transform.image_keys:
        return env
    shown = space.spaces if isinstance(space, spaces.Dict) else {}
    if missing := [key for key in transform.image_keys if key not in shown]:
        raise ValueError(
            f"The transform is for {', '.join(missing)}, but the env shows {list(shown) or space}. "
            "Make the buffer and the env from the same config."
        )
    scaled = {key: spaces.Box(0, 1, shown[key].shape) for key in transform.image_keys}
    return TransformObservation(env, transform, spaces.Dict(shown | scaled))


def _space_after(transform: Callable[[Any], Any], space: Any) -> Any:
    """Return the observation space after ``transform``, with the widest bounds of each dtype.

    One transformed sample reveals the shapes and dtypes, but not the bounds.
    """

    def widest(value: Any) -> Any:
        if isinstance(value, dict):
            return spaces.Dict({key: widest(part) for key, part in value.items()})
        if isinstance(value, tuple):
            return spaces.Tuple(map(widest, value))
        if value.dtype.kind in "iu":
            limits = np.iinfo(value.dtype)
            return spaces.Box(limits.min, limits.max, value.shape, value.dtype)
        low, high = (0, 1) if value.dtype == bool else (-np.inf, np.inf)
        return spaces.Box(low, high, value.shape, value.dtype)

    return widest(trees.as_arrays(transform(deepcopy(space).sample())))


class _Seeded(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Passes ``seed`` to the first reset, unless the caller gives that reset a seed."""

    def __init__(self, env: Env, seed: int) -> None:
        super().__init__(env)
        self._seed: int | None = seed
        self.action_space.seed(seed)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        first, self._seed = self._seed, None
        return self.env.reset(seed=first if seed is None else seed, options=options)
