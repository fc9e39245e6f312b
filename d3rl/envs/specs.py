"""Prints the spaces that an env declares, and checks that its outputs match them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from d3rl.core.rules import COUNT, INDEX, check, optional
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.spaces import is_a, is_vector, one_copy
from d3rl.envs.copies import sample_allowed
from d3rl.types import GymEnv

_MOST_BOUNDS_SHOWN = 20
_FLAGS = ("terminated", "truncated")
_RESULTS = {"reset": ("observation", "info"), "step": ("observation", "reward", *_FLAGS, "info")}


class SpecError(AssertionError, ValueError):
    """An env's output does not match the spaces that it declares."""


def describe_specs(env: GymEnv) -> None:
    """Print the dtype, shape and bounds of each observation, action, reward and end flag."""
    one_copy(env)  # raises if the argument is not an env
    spaces = {"observation": env.observation_space, "action": env.action_space}
    batch, (low, high) = _batch_shape(env), _reward_range(env)
    rows = [row for name, space in spaces.items() for row in _described(space, name)]
    rows.append(("reward", f"float {batch} in [{low:g}, {high:g}]"))
    rows += [(f"done[{flag!r}]", f"bool {batch}") for flag in _FLAGS]
    width = max(len(name) for name, _ in rows)
    print("\n".join(f"{name:{width}}  {spec}" for name, spec in rows))


def check_env_specs(env: GymEnv, n_steps: int = 25, *, seed: int | None = None) -> None:
    """Take random actions, and raise a ``ValueError`` if ``env`` breaks its declared spaces.

    The check covers the keys, shapes, dtypes and bounds of each observation, action, reward and end
    flag. The error names the step, counted from 1, and every key that is wrong. The env is reset
    after each episode and at the end.
    """
    one_copy(env)  # raises if the argument is not an env
    check(COUNT, n_steps=n_steps)
    check(optional(INDEX), seed=seed)
    if seed is not None:
        env.action_space.seed(int(seed))
    seeding = {} if seed is None else {"seed": int(seed)}
    given = _checked(env, "reset", env.reset(**seeding), "at the first reset")
    for step in range(1, n_steps + 1):
        when, mask = f"at step {step}", None if is_vector(env) else given["info"].get(ACTION_MASK)
        action = sample_allowed(env.action_space, mask)
        _refuse(when, [*_faults(env.action_space, action, "action")])
        try:
            result = env.step(action)
        except Exception as error:
            raise SpecError(
                f"The env fails {when}, on the action {action!r} from its own action space: "
                f"{type(error).__name__}: {error}"
            ) from error
        given = _checked(env, "step", result, when)
        if step == n_steps or any(np.any(given[flag]) for flag in _FLAGS):
            given = _checked(env, "reset", env.reset(), f"at the reset after step {step}")


def _checked(env: Any, method: str, result: Any, when: str) -> dict[str, Any]:
    """Check the ``result`` of the env's ``reset`` or ``step``, and return its parts by name."""
    names = _RESULTS[method]
    if not isinstance(result, tuple) or len(result) != len(names):
        _refuse(when, [f"{method} must give the tuple ({', '.join(names)})"])
    given = dict(zip(names, result, strict=True))
    faults = [*_faults(env.observation_space, given["observation"], "observation")]
    if method == "step":
        batch = _batch_shape(env)
        faults += _number_faults(given["reward"], "reward", "iuf", batch, *_reward_range(env))
        for flag in _FLAGS:
            faults += _number_faults(given[flag], flag, "b", batch, 0, 1)
    if not isinstance(given["info"], Mapping) and not is_vector(env):  # a vector env may use a list
        faults.append(f"info is a {type(given['info']).__name__}, not a dict")
    _refuse(when, faults)
    return given


def _refuse(when: str, faults: list[str]) -> None:
    if faults:
        raise SpecError(f"The env breaks its specs {when}: {'; '.join(faults)}.")


def _parts(space: Any) -> dict[Any, Any] | None:
    if is_a(space, "Dict"):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if is_a(space, "Tuple") else None


def _faults(space: Any, value: Any, name: str) -> Iterator[str]:
    """Yield a message for each way in which ``value`` does not fit ``space``."""
    if (parts := _parts(space)) is not None:
        is_dict = is_a(space, "Dict")
        if not isinstance(value, Mapping if is_dict else (tuple, list)):
            yield f"{name} is a {type(value).__name__}, not a {'dict' if is_dict else 'tuple'}"
            return
        values = value if isinstance(value, Mapping) else dict(enumerate(value))
        yield from (f"{name}[{key!r}] is not declared" for key in values if key not in parts)
        for key, part in parts.items():
            label = f"{name}[{key!r}]"
            yield from (
                _faults(part, values[key], label) if key in values else [f"{label} is missing"]
            )
    elif is_a(space, "Box"):
        yield from _box_faults(space, value, name)
    elif not space.contains(value):
        yield f"{name} is {value!r:.80}, which is not in {space}"


def _box_faults(space: Any, value: Any, name: str) -> Iterator[str]:
    if not isinstance(value, (np.ndarray, np.generic)):
        yield f"{name} is a {type(value).__name__}, not a NumPy array"
        return
    if value.dtype != space.dtype:
        yield f"{name} has dtype {value.dtype}, not {space.dtype}"
    yield from _number_faults(value, name, "biuf", space.shape, space.low, space.high)


def _number_faults(
    value: Any, name: str, kinds: str, shape: tuple[int, ...], low: Any, high: Any
) -> Iterator[str]:
    is_numeric = isinstance(value, (int, float, np.ndarray, np.generic))
    if not is_numeric or (array := np.asarray(value)).dtype.kind not in kinds:
        found = getattr(value, "dtype", type(value).__name__)
        yield f"{name} is {found}, not a {'bool' if kinds == 'b' else 'number'}"
    elif array.shape != shape:
        yield f"{name} has shape {array.shape}, not {shape}"
    elif not (is_sound := np.isfinite(array) & (low <= array) & (array <= high)).all():
        at = tuple(np.argwhere(~is_sound)[0].tolist())
        bounds = [np.broadcast_to(bound, shape)[at].item() for bound in (low, high)]
        why = f"outside the bounds {bounds}" if np.isfinite(array[at]) else "which is not finite"
        yield f"{name} has {array[at]}{f' at {list(at)}' if at else ''}, {why}"


def _described(space: Any, name: str) -> Iterator[tuple[str, str]]:
    """Yield the name and a description of each array in ``space``."""
    if (parts := _parts(space)) is not None:
        for key, part in parts.items():
            yield from _described(part, f"{name}[{key!r}]")
    elif is_a(space, "Box"):
        yield name, f"{space.dtype} {space.shape} in [{_bound(space.low)}, {_bound(space.high)}]"
    elif space.shape is None:
        yield name, str(space)
    else:
        yield name, f"{space.dtype} {space.shape} in {' '.join(str(space).split())}"


def _bound(values: Any) -> str:
    """Return the bounds of a space as text, with a single number if they are all equal."""
    if len(distinct := np.unique(values)) == 1:
        return f"{distinct[0]:g}"
    shown = ", ".join(f"{value:g}" for value in values.flat[:_MOST_BOUNDS_SHOWN])
    return f"[{shown}{', ...' if values.size > _MOST_BOUNDS_SHOWN else ''}]"


def _batch_shape(env: Any) -> tuple[int, ...]:
    return (env.num_envs,) if is_vector(env) else ()


def _reward_range(env: Any) -> tuple[float, float]:
    """Return the ``reward_range`` of the outermost env, since wrappers may change the rewards."""
    low, high = getattr(env, "reward_range", (-np.inf, np.inf))
    return low, high
