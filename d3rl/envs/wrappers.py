"""Wrappers that reshape observations. Each accepts a gymnasium or gym env."""

from copy import deepcopy
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from d3rl.core.rules import MULTIPLE, check
from d3rl.dataset.goal_parts import ACHIEVED_GOAL
from d3rl.envs.legacy_gym import ForwardingWrapper, as_gymnasium
from d3rl.types import GymEnv, NDArray


class ChannelFirst(ForwardingWrapper, TransformObservation[Any, Any, Any]):
    """Puts the channel axis of image observations first.

    An image (H, W, C) becomes (C, H, W), and an image (H, W) becomes (1, H, W). So does an image
    that ``reset`` gives as ``info["goal"]``.
    """

    def __init__(self, env: GymEnv) -> None:
        inner = as_gymnasium(env)
        space: Any = inner.observation_space
        if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
            raise ValueError(
                f"ChannelFirst needs images, (H, W, C) or (H, W), but the env shows {space}. "
                "For images inside a dict or tuple, use gymnasium.wrappers.TransformObservation."
            )
        low, high = _channel_first(space.low), _channel_first(space.high)
        super().__init__(inner, _channel_first, spaces.Box(low, high, dtype=low.dtype.type))

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Start an episode. It takes ``seed`` and ``options``."""
        image, info = super().reset(**kwargs)
        if np.shape(info.get("goal", ())) == self.env.observation_space.shape:
            info = info | {"goal": _channel_first(info["goal"])}
        return image, info


class FrameStack(ForwardingWrapper, FrameStackObservation[Any, Any, Any]):
    """Stacks the last ``num_stack`` observations, oldest first, into (num_stack, ...).

    Frames before the start of the episode are zeros, as in ``FrameStackTransitionPicker``. Each
    part of a tuple or dict is stacked separately.
    """

    def __init__(self, env: GymEnv, num_stack: int) -> None:
        check(MULTIPLE, num_stack=num_stack)
        inner = as_gymnasium(env)
        # gymnasium does not copy the env's arrays, and pads with a bound if the space excludes 0.
        # So copy the observations, and widen the space to include 0.
        copied = TransformObservation(inner, deepcopy, _with_zero(inner.observation_space))
        super().__init__(copied, int(num_stack), padding_type="zero")

    def observation(self, observation: Any) -> Any:
        """Return the current stack and ignore the argument. A subclass may override this."""
        return deepcopy(self.stacked_obs)

    def step(self, action: Any) -> Any:
        """Take ``action``, and add the new frame to the stack."""
        stack, *outcome = super().step(action)
        return self.observation(stack), *outcome

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Start an episode, with an empty stack. It takes ``seed`` and ``options``."""
        stack, info = super().reset(**kwargs)
        return self.observation(stack), info


class GoalConcatWrapper(ForwardingWrapper, TransformObservation[Any, Any, Any]):
    """Concatenates the state (S,) and the goal (G,) of a goal-conditioned env into (S + G,).

    With ``tuple_observation``, the observation is instead the pair ``(state, goal)``, whose parts
    may be images. A goal that is itself a dict is flattened into one vector, in the order of its
    sorted keys.

    Args:
        with_achieved_goal: Whether the state starts with ``achieved_goal``. By default it does only
            in AntMaze, which shows the ant's position nowhere else.
    """

    def __init__(
        self,
        env: GymEnv,
        observation_key: str = "observation",
        goal_key: str = "desired_goal",
        tuple_observation: bool = False,
        *,
        with_achieved_goal: bool | None = None,
    ) -> None:
        inner, keys = as_gymnasium(env), [observation_key, goal_key]
        if with_achieved_goal is None:  # the text of an env has its class and its id
            with_achieved_goal = "AntMaze" in str(inner.unwrapped) and ACHIEVED_GOAL not in keys
        self.with_achieved_goal = with_achieved_goal
        keys = [ACHIEVED_GOAL, *keys] if with_achieved_goal else keys
        space = inner.observation_space
        if not isinstance(space, spaces.Dict) or not set(keys) <= space.spaces.keys():
            raise ValueError(
                f"GoalConcatWrapper needs a Dict with the keys {keys}, but the env shows {space}. "
                "Set observation_key and goal_key to two of its keys."
            )
        parts = {key: _by_sorted_key(space[key]) for key in keys}
        if not tuple_observation:
            super().__init__(inner, *_joiner(keys, parts))
            return
        state = _joiner(keys[:-1], parts) if with_achieved_goal else _getter(observation_key, parts)
        is_dict = isinstance(parts[goal_key], spaces.Dict)
        goal = _joiner([goal_key], parts) if is_dict else _getter(goal_key, parts)
        getters, pair = zip(state, goal, strict=True)
        super().__init__(inner, partial(_each, getters), spaces.Tuple(pair))

    def reset(  # type: ignore[override]
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        return super().reset(seed=seed, options=options)


def _channel_first(image: NDArray) -> NDArray:
    return np.atleast_3d(image).transpose(2, 0, 1)


def _with_zero(space: Any) -> Any:
    """Return ``space`` with its bounds widened to include 0."""
    if isinstance(space, spaces.Box):
        zero = np.zeros_like(space.low)
        low, high = np.minimum(space.low, zero), np.maximum(space.high, zero)
        return spaces.Box(low, high, dtype=zero.dtype.type)
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_with_zero, space))
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _with_zero(part) for key, part in space.items()})
    return space


def _by_sorted_key(space: Any) -> Any:
    if not isinstance(space, spaces.Dict):
        return space
    return spaces.Dict([(key, _by_sorted_key(space[key])) for key in sorted(space)])


def _getter(key: str, parts: dict[str, Any]) -> tuple[Any, Any]:
    """Return a function that gives one part of an observation, and the space of its results."""
    return itemgetter(key), parts[key]


def _joiner(keys: list[str], parts: dict[str, Any]) -> tuple[Any, Any]:
    """Return a function that joins parts of an observation, and the space of its results."""
    space = spaces.Tuple(parts[key] for key in keys)
    if any(len(part.shape or ()) > 1 for part in space):
        raise ValueError(f"Only vectors can be joined, not {space}. Set tuple_observation=True.")
    return partial(_joined, keys, space), spaces.flatten_space(space)


def _joined(keys: list[str], space: Any, observation: Any) -> Any:
    return spaces.flatten(space, tuple(observation[key] for key in keys))


def _each(functions: Any, observation: Any) -> tuple[Any, ...]:
    return tuple(function(observation) for function in functions)
