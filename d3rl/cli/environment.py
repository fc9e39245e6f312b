"""Getting a model and an env ready to run together."""

from pathlib import Path
from typing import Any

from d3rl.algos import assert_action_space_with_env
from d3rl.base import load_learnable
from d3rl.constants import ActionSpace
from d3rl.dataset.action_space import size_fits
from d3rl.metrics.base import needs_target_return
from d3rl.types import GymEnv, Shape


def make_env(name: str) -> Any:
    import gymnasium

    try:
        return gymnasium.make(name)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"Cannot make the env {name}: {error}") from error


def check_env(env: GymEnv, name: str, model: Any, shapes: tuple[Shape, int], owner: str) -> None:
    """``shapes`` are the shape of an observation and the action size that ``owner`` has."""
    assert_action_space_with_env(model, env)
    of_env = model._shapes_of_env(env)
    discrete = model.get_action_type() == ActionSpace.DISCRETE
    if of_env[0] != shapes[0] or not size_fits(shapes[1], of_env[1], discrete):
        raise ValueError(
            f"{name} has observations of shape {of_env[0]} and action size {of_env[1]}, "
            f"but {owner} has {shapes[0]} and {shapes[1]}."
        )


def load_player(path: Path, target_return: float | None, device: str | None = None) -> Any:
    model = load_learnable(path, device)
    if needs_target_return(model) != (target_return is not None):
        fix = "Add" if target_return is None else "Only a transformer takes"
        raise ValueError(f"{path} holds a {type(model).__name__}. {fix} --target-return.")
    return model
