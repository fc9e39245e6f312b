"""Making the env of a dataset.

Envs come from gymnasium's registry, and no file can name code to import.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import optree
from gymnasium.wrappers import TransformAction, TransformObservation

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.core.rules import COUNT
from d3rl.dataset.components import DatasetInfo, shape_of
from d3rl.dataset.spaces import observation_bounds
from d3rl.datasets.formats.minari import spaces
from d3rl.datasets.formats.minari.actions import ActionCodec
from d3rl.envs.legacy_gym import Env, ForwardingWrapper
from d3rl.types import GymEnv

DATA_ALONE = "d3rl.datasets.load loads the data without an env."
# gymnasium's wrappers that change nothing for the agent, and so can be left out.
_PASSIVE_WRAPPERS = {
    *("HumanRendering", "OrderEnforcing", "PassiveEnvChecker"),
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection"),
}
# gymnasium's wrappers that can be rebuilt from their recorded arguments.
_PLAIN_WRAPPERS = {
    *("AddRenderObservation", "AtariPreprocessing", "ClipAction", "ClipReward"),
    *("DelayObservation", "FilterObservation", "FlattenObservation", "FrameStackObservation"),
    *("GrayscaleObservation", "MaxAndSkipObservation", "RescaleAction", "RescaleObservation"),
    *("ReshapeObservation", "ResizeObservation", "StickyAction", "TimeAwareObservation"),
    "TimeLimit",
}

Returns = tuple[float, float] | None  # the returns that get the normalised scores 0 and 1


class Scored(ForwardingWrapper):
    """A wrapper that adds D4RL's ``get_normalized_score`` to an env."""

    def __init__(self, env: Env, returns: Returns) -> None:
        super().__init__(env)
        self.ref_min_score = returns[0] if returns else None
        self.ref_max_score = returns[1] if returns else None

    def get_normalized_score(self, score: Any) -> Any:
        """Return ``score`` scaled so that the lower reference return is 0 and the upper is 1.

        Papers multiply the result by 100.
        """
        if self.ref_min_score is None or self.ref_max_score is None:
            raise ValueError("This dataset has no reference returns to normalise a score with.")
        return (score - self.ref_min_score) / (self.ref_max_score - self.ref_min_score)


def make(
    spec: dict[str, Any],
    advice: str,
    render_mode: str | None,
    most_steps: int | None = None,
    wrap: Callable[[Env], Env] | None = None,
) -> Env:
    """Return the env that a recorded ``EnvSpec`` describes, inside its recorded wrappers.

    Args:
        advice: What to tell the user if the env is not registered.
        most_steps: An upper bound for the env's time limit.
        wrap: A function to apply instead of the recorded wrappers.
    """
    env_id = spec["id"]
    # Check this first, because gymnasium.make imports the module of an id such as "module:Name".
    if env_id not in gymnasium.registry:
        raise ValueError(f"The env {env_id!r:.100} is not registered. {advice} {DATA_ALONE}")
    own_limit = spec.get("max_episode_steps", gymnasium.registry[env_id].max_episode_steps)
    limit = min((n for n in (own_limit, most_steps) if n and COUNT.holds(n)), default=None)
    try:
        arguments = {k: v for k, v in dict(spec.get("kwargs") or {}).items() if k != "render_mode"}
        if render_mode is not None:
            arguments["render_mode"] = render_mode
        env = gymnasium.make(env_id, max_episode_steps=limit, **arguments)
        return wrap(env) if wrap else _wrapped(env, spec.get("additional_wrappers") or ())
    except (TypeError, KeyError, AssertionError) as error:
        raise ValueError(f"{env_id} cannot be made as recorded: {error}. {DATA_ALONE}") from error


def _wrapped(env: Env, recorded: Any) -> Env:
    for wrapper in recorded:
        name, is_gymnasiums = wrapper["name"], str(wrapper["entry_point"]).startswith("gymnasium.")
        if is_gymnasiums and name in _PLAIN_WRAPPERS and wrapper["kwargs"] is not None:
            # Tuples, such as shapes, were stored as JSON lists.
            arguments = {
                k: tuple(v) if type(v) is list else v for k, v in wrapper["kwargs"].items()
            }
            env = getattr(gymnasium.wrappers, name)(env, **arguments)
        elif not (is_gymnasiums and name in _PASSIVE_WRAPPERS):
            raise ValueError(
                f"The data was recorded through the wrapper {name!r:.60}, which d3rl cannot make. "
                f"Call get_minari with wrap=, a function that puts all of "
                f"{[one['name'] for one in recorded]!r:.200} around the env. {DATA_ALONE}"
            )
    return env


def like_the_data(env: Env, observation_space: Any, action_space: Any) -> Env:
    """Wrap the env so that its observations and actions have the form that the reader gives.

    Images become channel-first, text is dropped, and scalars get the shape (1,). An action with
    several parts is taken as one index or one vector. The spaces come from ``spaces.parse``.
    """
    leaves = optree.tree_leaves(observation_space, none_is_leaf=True)
    if observation_space and any(leaf is None or leaf.row_shape != leaf.shape for leaf in leaves):
        shown = _shown_space(spaces.pruned(observation_space))
        env = TransformObservation(env, partial(_observation, observation_space), shown)
    if action_space and not (codec := ActionCodec(action_space)).is_plain:
        if None in optree.tree_leaves(action_space, none_is_leaf=True):
            raise ValueError(f"The env needs text in its actions. {DATA_ALONE}")
        env = TransformAction(env, partial(_action, action_space, codec), _taken_space(codec))
    return env


def checked(env: GymEnv, info: DatasetInfo) -> GymEnv:
    """Return ``env``, with a warning if its observations differ in shape from the dataset's."""
    try:
        found = trees.apply(np.shape, observation_bounds(env).low)
    except ValueError:
        found = env.observation_space
    if found != (expected := shape_of(info.observation_signature)):
        warn(f"The env's observations are {found}, but the dataset's are {expected}.")
    return env


def _observation(space: Any, observation: Any) -> Any:
    """Convert one observation of the env to the dataset's form."""

    def row(leaf: spaces.Leaf | None, value: Any) -> Any:
        if leaf is None:
            return None
        if np.shape(value) != leaf.shape:
            raise ValueError(f"The env shows {np.shape(value)} where the data has {leaf.shape}.")
        return leaf.to_rows(np.asarray(value, leaf.dtype)[None])[0]

    return spaces.pruned(optree.tree_map(row, space, observation, none_is_leaf=True))


def _shown_space(space: Any) -> Any:
    """Return the gymnasium space of the converted observations."""
    if isinstance(space, dict):
        return gymnasium.spaces.Dict({key: _shown_space(part) for key, part in space.items()})
    if isinstance(space, tuple):
        return gymnasium.spaces.Tuple(map(_shown_space, space))
    low, high = (space.to_rows(bound)[0] for bound in space.bounds())
    return gymnasium.spaces.Box(low, high, dtype=space.dtype)


def _action(space: Any, codec: ActionCodec, action: Any) -> Any:
    """Convert a policy's index or vector to an action of the env's own space."""
    parts = zip(codec.leaves, codec.decode(np.reshape(action, (1, -1))), strict=True)
    return trees.structure(space).unflatten(part.astype(leaf.dtype)[0] for leaf, part in parts)


def _taken_space(codec: ActionCodec) -> Any:
    """Return the gymnasium space of the indices or vectors that the wrapped env takes."""
    if codec.space == ActionSpace.DISCRETE:
        return gymnasium.spaces.Discrete(codec.size)
    sides = zip(*(leaf.bounds() for leaf in codec.leaves), strict=True)
    low, high = (codec.encode(side)[0].astype(np.float32) for side in sides)
    return gymnasium.spaces.Box(low, high)
