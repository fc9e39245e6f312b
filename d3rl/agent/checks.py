"""Refusing a dataset or an env that does not suit a model, before any work starts."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Protocol

import numpy as np

from d3rl.agent import action_spaces
from d3rl.agent.settings import Settings
from d3rl.agent.vision.shared import pretrained_factory
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.action_parts import ActionParts, check_same_parts
from d3rl.dataset.action_space import size_fits
from d3rl.dataset.agreement import check_agreement
from d3rl.dataset.cameras import USE_LEVELS, check_levels, dataset_cameras
from d3rl.dataset.deferred import observation_columns
from d3rl.dataset.final_rewards import check_rewards_are_sampled
from d3rl.dataset.fingerprints import checksum
from d3rl.dataset.mask_checks import share_without_next_mask
from d3rl.dataset.schema import Schema
from d3rl.dataset.spaces import Bounds, env_actions, env_shapes, observation_bounds, several_parts
from d3rl.dataset.table_schema import check_same, schema_of
from d3rl.engine import journal
from d3rl.engine.impl import ImplBase
from d3rl.engine.state import Progress
from d3rl.models.torch.backbone import is_colour_image
from d3rl.models.torch.distributions import BOUND_TOLERANCE
from d3rl.preprocessing import MinMaxActionScaler
from d3rl.types import GymEnv, NDArray, Shape

_NOTABLE_SHARE, _NARROW_SHARE = 0.05, 0.8


class Model(Protocol):
    """What the checks read from a ``LearnableBase``, whose networks may not be built yet."""

    model_settings: Settings[Any]
    data_schema: Schema

    @property
    def impl(self) -> ImplBase | None: ...

    @property
    def observation_shape(self) -> Shape | None: ...

    @property
    def needs_rewards(self) -> bool | None: ...

    def get_action_type(self) -> ActionSpace: ...

    def shapes_for(self, dataset: ReplayBufferBase) -> tuple[Shape, int]: ...


def check_env_and_buffer(env: GymEnv, buffer: ReplayBufferBase | None) -> None:
    if not hasattr(env, "reset") or not hasattr(env, "step"):
        raise ValueError(
            f"env must be an env, such as gymnasium.make gives, not a {type(env).__name__}."
        )
    if buffer is not None and not hasattr(buffer, "dataset_info"):
        raise ValueError(
            f"buffer must be a dataset or a replay buffer, not a {type(buffer).__name__}. "
            "Use d3rl.datasets.load for a file, or leave it out to start with an empty one."
        )


def check_dataset(algo: Model, dataset: ReplayBufferBase) -> None:
    if not hasattr(dataset, "dataset_info"):
        raise ValueError(
            f"fit takes a dataset, not a {type(dataset).__name__}. "
            "Use d3rl.datasets.load for a file, or create_infinite_replay_buffer for episodes."
        )
    action_spaces.require_for_dataset(algo.get_action_type(), dataset.dataset_info)
    _check_rewards(algo, dataset)
    algo.data_schema.check_table(dataset.dataset_info)
    algo.data_schema.check_parts(dataset.dataset_info)
    if dataset.transition_count == 0:
        raise ValueError(
            "The dataset has no transitions. One takes two steps of an episode, "
            "or a step that terminates it: check the terminals and timeouts."
        )
    if algo.needs_rewards is not False:
        check_rewards_are_sampled(dataset)
    _check_shapes(algo, *algo.shapes_for(dataset), "dataset")
    _check_logged_cameras(algo, dataset)


def check_evaluators_follow(
    evaluators: Mapping[str, Any], given: ReplayBufferBase, encoded: ReplayBufferBase
) -> None:
    """Raise if a table was encoded again for the model, while an evaluator holds plain episodes."""
    if given is not encoded and any(
        getattr(e, "has_own_episodes", False) for e in evaluators.values()
    ):
        ours, theirs = (schema_of(dataset.dataset_info.metadata) for dataset in (encoded, given))
        check_same(ours, theirs, "An evaluator's episodes cannot be encoded again. The model")


def warn_of_unknown_masks(algo: Model, dataset: ReplayBufferBase) -> None:
    """Warn if many transitions cannot be learned from, because their next mask is unknown."""
    bootstraps = algo.needs_rewards is not False and algo.model_settings.config.gamma > 0
    needs_them = bootstraps and getattr(algo.impl, "needs_next_masks", True)
    if needs_them and (share := share_without_next_mask(dataset)) > _NOTABLE_SHARE:
        warn(
            f"{share:.0%} of the transitions end in a final observation whose action mask is "
            "unknown, so they are left out of the TD loss. Give those masks as the last row of "
            "each episode's extras['next.action_mask'], or in the env's last info."
        )


def check_env(algo: Model, env: GymEnv, buffer: ReplayBufferBase, learns: bool) -> None:
    """Raise unless the model can act in ``env``, record there, and if it ``learns``, train."""
    action_spaces.require(algo.get_action_type(), env_actions(env).space)
    shape, action_size = env_shapes(env)
    _check_shapes(algo, shape, action_size, "env")
    if learns:
        _check_rewards(algo, buffer)
    if learns and buffer.transition_count:
        advice = "Pass a buffer that was recorded in this env."
        check_agreement(advice, buffer=algo.shapes_for(buffer)[0], env=shape)
        _check_logged_cameras(algo, buffer)
    _check_cameras(env, (*algo.data_schema.cameras, *dataset_cameras(buffer.dataset_info)))
    info, actions = buffer.dataset_info, env_actions(env)
    if not info.ambiguous_actions and (info.action_space, info.action_size) != actions[:2]:
        raise ValueError(
            f"The buffer holds {info.action_space.name.lower()} actions of size {info.action_size},"
            f" but the env has {env.action_space}. Pass env= when you create the buffer."
        )
    check_same_parts(
        model=algo.data_schema.action_parts,
        buffer=ActionParts.stored_in(info.metadata),
        env=several_parts(env.action_space),
    )


def note_dataset(progress: Progress, dataset: ReplayBufferBase, prints: NDArray) -> None:
    """Warn if a resumed run has other data than before. ``prints`` are the episodes' hashes."""
    count, whole = dataset.transition_count, checksum(prints)
    newest = journal.checksum_of_newest(dataset.episodes)  # all that version 1 has stored
    is_other = progress.data_checksum not in ("", whole) or progress.last_transition not in (
        0,
        newest,
    )
    if progress.step and progress.transition_count != count:
        warn(f"The run had {progress.transition_count} transitions, and now has {count}.")
    elif progress.step and is_other:
        warn("The run had other transitions than this dataset's, though as many.")
    progress.transition_count, progress.last_transition = count, newest
    progress.data_checksum = whole


def _check_rewards(algo: Model, dataset: ReplayBufferBase) -> None:
    if dataset.dataset_info.has_rewards or algo.needs_rewards is False:
        return
    if algo.needs_rewards is None:
        warn("The dataset has no rewards, so they are all 0. Only imitation can learn from it.")
        return
    imitator = "DiscreteBC" if algo.get_action_type() == ActionSpace.DISCRETE else "BC"
    raise ValueError(
        f"{type(algo).__name__} learns from rewards, and the dataset has no rewards. "
        f"Train {imitator} on it, or add rewards."
    )


def _check_shapes(algo: Model, observation_shape: Shape, action_size: int, source: str) -> None:
    if (impl := algo.impl) is None:
        return
    built = trees.as_shape(algo.observation_shape)
    advice = f"The model was built for observations of shape {built}. Create a new model."
    check_agreement(advice, **{"model": built, source: observation_shape})
    may_lack_some = source == "dataset" and algo.get_action_type() == ActionSpace.DISCRETE
    if not size_fits(action_size, impl.action_size, discrete=may_lack_some):
        raise ValueError(
            f"The model was built for observations of shape {built} and action size "
            f"{impl.action_size}, but the {source} has action size {action_size}. "
            "Create a new model for it."
        )


def _check_logged_cameras(algo: Model, dataset: ReplayBufferBase) -> None:
    for episode in islice(dataset.episodes, 1):  # a user's own buffer may list none
        check_levels(observed := observation_columns(episode), algo.data_schema.cameras, "dataset")
        if pretrained_factory(algo.model_settings.config):
            _check_colour_images(observed, algo.shapes_for(dataset)[0])


def _check_colour_images(observed: Any, shape: Shape) -> None:
    """Raise unless all that a pretrained encoder would take for a camera is one."""
    parts = trees.named_leaves(observed, "observations")
    pairs = zip(parts, trees.flatten_shape(shape)[0], strict=False)  # a picker may add parts
    cameras = dict(part for part, picked in pairs if is_colour_image(picked))
    for name, column in cameras.items():
        if len(column.shape) == 4 and column.shape[1] == 1:
            raise ValueError(
                f"The stacked frames of {name} would be taken for a colour image. "
                "Stack a number of frames that 3 does not divide."
            )
    check_levels(cameras, tuple(cameras), "dataset")


def _check_cameras(env: GymEnv, cameras: tuple[str, ...]) -> None:
    """Raise unless the env's images go from 0 to 255, as those of training did."""
    highest = observation_bounds(env).high
    check_levels(highest, cameras, "env")
    for key in cameras:
        if isinstance(highest, dict) and key in highest and highest[key].dtype != np.uint8:
            raise ValueError(f"{key} is {highest[key].dtype} in the env, not uint8. {USE_LEVELS}")


def warn_of_narrow_reach(algo: Model, bounds: Bounds) -> None:
    """Warn if a trained action scaler covers only a part of ``bounds``. It cannot be widened."""
    scaler = algo.model_settings.config.action_scaler
    if not isinstance(scaler, MinMaxActionScaler) or not algo.model_settings.has_learned:
        return
    reach, allowed = scaler.maximum - scaler.minimum, bounds.high - bounds.low
    if np.any(np.isfinite(allowed) & (reach < _NARROW_SHARE * allowed)):
        warn(
            f"The policy acts from {scaler.minimum} to {scaler.maximum}, which is only a part of "
            "the env's range. To let it go further, train it from the start with "
            "action_scaler=MinMaxActionScaler(env.action_space.low, env.action_space.high)."
        )


def check_action_range(algo: Model, actions: Iterable[NDArray]) -> None:
    """Warn if unscaled continuous actions go beyond what the policy can give."""
    if algo.get_action_type() != ActionSpace.CONTINUOUS or algo.model_settings.config.action_scaler:
        return
    largest = max(float(np.abs(part).max()) for part in actions)
    if largest > 1 + BOUND_TOLERANCE:
        warn(
            f"The actions reach {largest:g} in size, but the policy acts only within [-1, 1]. "
            "Give the config a fitted MinMaxActionScaler, or leave action_scaler out and call fit."
        )
