"""Making the env in which a model is scored, and checking that the two fit together."""

from collections.abc import Mapping
from typing import Any

from d3rl import envs
from d3rl.algos import assert_action_space_with_dataset, assert_action_space_with_env
from d3rl.constants import ActionSpace
from d3rl.dataset import ReplayBuffer
from d3rl.dataset.action_space import size_fits
from d3rl.dataset.agreement import check_agreement
from d3rl.dataset.spaces import env_shapes
from d3rl.envs.config import ROBOTS, SCENE, STATE, resolve
from d3rl.envs.stateful import needs_target_return
from d3rl.metrics import EnvironmentEvaluator
from d3rl.types import GymEnv, Shape


def make_env(name: str, shape: Shape, **options: Any) -> Any:
    """Return the env with the gymnasium id ``name``, or a robot such as ``aloha:transfer_cube``.

    A robot is set up to give observations of ``shape``. ``options`` go to ``gymnasium.make``.
    """
    import gymnasium

    robot, _, task = name.partition(":")
    if robot and (config := resolve(robot)).name in ROBOTS:
        parts = shape if isinstance(shape, Mapping) else {}
        camera: Any = parts.get(ROBOTS[config.name].camera)
        shown: dict[str, Any] = {"from_pixels": SCENE not in parts}
        if camera is not None:
            shown = {"pixels_only": STATE not in parts, "image_size": camera[1:]}
        return envs.make_env({"name": robot, "task": task or None, **shown})
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:  # TypeError: no render_mode
        raise ValueError(f"Cannot make the env {name}: {error}") from error


def check_env(env: GymEnv, name: str, model: Any, shapes: tuple[Shape, int], owner: str) -> None:
    """Raise unless ``model`` can act in ``env``.

    ``shapes`` are the expected observation shape and action size. The error calls the env
    ``name``, and the model or dataset that has those shapes ``owner``.
    """
    assert_action_space_with_env(model, env)
    shape, size = env_shapes(env)
    check_agreement(f"{name} has observations of shape {shape}.", **{owner: shapes[0]}, env=shape)
    if not size_fits(shapes[1], size, model.get_action_type() == ActionSpace.DISCRETE):
        raise ValueError(f"{name} has action size {size}, but the {owner} has {shapes[1]}.")


def env_for(name: str, model: Any, data: ReplayBuffer) -> Any:
    """Return the env ``name``. Raise unless ``model`` can act there after training on ``data``."""
    assert_action_space_with_dataset(model, data.dataset_info)
    shapes = model.shapes_for(data)
    env = make_env(name, shapes[0])
    check_env(env, name, model, shapes, "dataset")
    return env


def evaluator_for(
    env: GymEnv, model: Any, data: ReplayBuffer, episodes: int, target_return: float | None
) -> EnvironmentEvaluator:
    """Return a seeded evaluator. A transformer aims by default at the best return in ``data``."""
    if not needs_target_return(model):
        target_return = None
    elif target_return is None:
        target_return = max(episode.compute_return() for episode in data.episodes)
    return EnvironmentEvaluator(env, episodes, seed=0, target_return=target_return)
