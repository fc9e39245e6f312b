"""One interface for stepping a single env or a vector env, in any autoreset mode.

The sub-envs of a vector env are called copies.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.spaces import is_a

_NEXT_STEP, _SAME_STEP, _DISABLED = "NextStep", "SameStep", "Disabled"
_MOST_TRIES = 1000
_OLD_GYM = (
    "The env's {}. If it was written for gym before 0.26, as D4RL's envs were, run "
    "pip install shimmy and pass shimmy.GymV21CompatibilityV0(env=env)."
)

# The results of ``reset`` and ``step`` for one copy, in the form that a single env returns them.
Start = tuple[Any, Any]  # observation, info
Step = tuple[Any, Any, bool, bool, Any]  # observation, reward, terminated, truncated, info
Starts = dict[int, Start]  # the key is the index of the copy


class OneCopy:
    """Steps a single env. After an episode ends, it must be reset with ``restart``."""

    count = 1

    def __init__(self, env: Any) -> None:
        self._env = env

    def reset(self, seed: int | None, options: Any = None) -> Starts:
        """Reset all copies, with the seeds ``seed``, ``seed + 1`` and so on."""
        return {0: checked_reset(self._env, seed=seed, options=options)}

    def restart(self, ended: Sequence[int]) -> Starts:
        """Reset the copies in ``ended``, unless the env resets them automatically."""
        return self.reset(None)

    def step(self, actions: Sequence[Any]) -> tuple[dict[int, Step], Starts]:
        """Return the steps that the copies took, and the episodes that an autoreset started.

        A copy that spends this step on its autoreset is missing from the steps.
        """
        return {0: checked_step(self._env, actions[0])}, {}


class VectorCopies:
    """Steps a vector env. ``OneCopy`` documents the methods."""

    def __init__(self, env: Any) -> None:
        self._env, self.count = env, int(env.num_envs)
        self._mode = _autoreset_mode(env)
        self._resetting: set[int] = set()  # the copies that will spend the next step on a reset
        # Without shared memory, AsyncVectorEnv.reset does not cancel a pending autoreset.
        self._keeps_autoresets = self._mode == _NEXT_STEP and not getattr(
            env.unwrapped, "shared_memory", True
        )
        self._shown: Any = None  # the observations after the latest step

    def reset(self, seed: int | None, options: Any = None) -> Starts:
        seed = None if seed is None else int(seed)
        observations, infos = checked_reset(self._env, seed=seed, options=options)
        if self._keeps_autoresets:
            self._use_up_autoresets(infos)
            observations, infos = checked_reset(self._env, seed=seed, options=options)
        self._resetting.clear()
        return {copy: _start(observations, infos, copy) for copy in range(self.count)}

    def restart(self, ended: Sequence[int]) -> Starts:
        if self._mode != _DISABLED:
            return {}
        chosen = np.isin(np.arange(self.count), ended)
        before = trees.take(self._shown, ~chosen)
        observations, infos = self._env.reset(options={"reset_mask": chosen})
        same = trees.apply(np.array_equal, before, trees.take(observations, ~chosen))
        if not all(trees.leaves(same)):
            raise ValueError(
                "The vector env's reset changed copies that options['reset_mask'] leaves out. "
                "Make it obey that mask, or use the autoreset mode NEXT_STEP."
            )
        return {copy: _start(observations, infos, copy) for copy in ended}

    def step(self, actions: Sequence[Any]) -> tuple[dict[int, Step], Starts]:
        batch = _batched(actions)
        self._shown, rewards, terminations, truncations, infos = checked_step(self._env, batch)
        steps, starts = {}, {}
        for copy in range(self.count):
            observation, info = _start(self._shown, infos, copy)
            if copy in self._resetting:
                self._resetting.remove(copy)
                starts[copy] = observation, info
                continue
            over = terminations[copy] or truncations[copy]
            if over and self._mode == _NEXT_STEP:
                self._resetting.add(copy)
            elif over and self._mode == _SAME_STEP:
                starts[copy] = observation, info
                observation, info = _final(info)
            steps[copy] = observation, rewards[copy], terminations[copy], truncations[copy], info
        return steps, starts

    def _use_up_autoresets(self, infos: Any) -> None:
        """Take random steps until no autoreset is pending, so that none follows the next reset."""
        for _ in range(_MOST_TRIES):
            masks = (_info_of(infos, copy).get(ACTION_MASK) for copy in range(self.count))
            actions = [sample_allowed(self._env.single_action_space, mask) for mask in masks]
            _, _, terminations, truncations, infos = self._env.step(_batched(actions))
            if not np.any(terminations | truncations):
                return
        raise ValueError(
            "Some copy is always about to reset itself, which AsyncVectorEnv cannot cancel "
            "without shared memory. Pass it shared_memory=True."
        )


def checked_reset(env: Any, **arguments: Any) -> Start:
    """Reset ``env`` with the arguments that are not ``None``, and refuse gym's old interface."""
    try:
        start = env.reset(**{name: value for name, value in arguments.items() if value is not None})
    except TypeError as error:
        if "unexpected keyword argument 'seed'" not in str(error):
            raise
        raise ValueError(_OLD_GYM.format("reset must take a seed")) from error
    if not isinstance(start, tuple | list) or len(start) != 2:
        raise ValueError(_OLD_GYM.format("reset must return (observation, info)"))
    return tuple(start)


def checked_step(env: Any, action: Any) -> Any:
    """Step ``env``, and refuse gym's old interface."""
    if len(step := env.step(action)) != 5:
        raise ValueError(_OLD_GYM.format(f"step must return five values, not {len(step)}"))
    return step


def sample_allowed(space: Any, mask: Any) -> Any:
    """Return a random action of ``space`` that ``mask`` allows. ``None`` allows every action."""
    return space.sample() if mask is None else space.sample(mask=np.asarray(mask, np.int8))


def _batched(actions: Sequence[Any]) -> Any:
    """Stack the copies' actions. Those of a Tuple space become a tuple of arrays."""
    if isinstance(actions[0], tuple):
        return tuple(map(_batched, zip(*actions, strict=True)))
    if isinstance(actions[0], Mapping):
        return {key: _batched([action[key] for action in actions]) for key in actions[0]}
    return np.array(actions)


def _autoreset_mode(env: Any) -> str:
    inner = env.unwrapped
    if is_a(inner, "VectorEnv", libraries=["gym"]):
        return _SAME_STEP
    # Some releases of gymnasium share the metadata among all vector envs of one task.
    mode = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode", _NEXT_STEP)
    name = str(getattr(mode, "value", mode))
    if name not in (_NEXT_STEP, _SAME_STEP, _DISABLED):
        raise ValueError(
            f"The env's autoreset_mode must be a gymnasium.vector.AutoresetMode, not {mode!r}."
        )
    return name


def _start(observations: Any, infos: Any, copy: int) -> Start:
    return trees.take(observations, copy), _info_of(infos, copy)


def _info_of(infos: Any, copy: int) -> dict[str, Any]:
    """Return one copy's part of a vector env's info.

    In that info, the booleans under ``_KEY`` say which copies gave a value for ``KEY``.
    """
    if not isinstance(infos, Mapping):
        return dict(infos[copy])
    info = {}
    for key, values in infos.items():
        if f"_{key}" in infos and not infos[f"_{key}"][copy]:
            continue
        if isinstance(values, Mapping):
            info[key] = _info_of(values, copy)
        elif getattr(values, "ndim", 0) and len(values) > copy:
            info[key] = values[copy]
    return info


def _final(info: Mapping[str, Any]) -> Start:
    """Return an episode's last observation and info, which a same-step reset moved to ``info``."""
    for key in ("final_obs", "final_observation"):  # gymnasium's name, and gym's
        if key in info:
            return info[key], info.get("final_info")
    raise ValueError(
        "The vector env resets in the same step, but gives no info['final_obs']. "
        "Have it do so, or use the autoreset mode NEXT_STEP."
    )
