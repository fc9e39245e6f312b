"""``make_offline_buffer``, which loads the dataset of an env's config to match that env."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from d3rl import envs
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset import DatasetInfo, InfiniteBuffer, ReplayBuffer
from d3rl.dataset.action_space import Actions, size_fits
from d3rl.dataset.agreement import check_agreement
from d3rl.dataset.cameras import ImageTransform, dataset_cameras, named_cameras, resized
from d3rl.dataset.components import shape_of, signature_of
from d3rl.dataset.spaces import env_actions, observation_bounds
from d3rl.dataset.store import ColumnStore
from d3rl.datasets import files
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.lerobot.meta import Meta
from d3rl.envs.config import ROBOTS, ConfigLike, EnvConfig, resolve, robot_shapes
from d3rl.types import Shape

_RANGE_MARGIN = 0.05
_ADVICE = "Name a dataset that was recorded in this env, or change from_pixels or pixels_only."


class OfflineBuffer(ReplayBuffer):
    """A ``ReplayBuffer`` that also tells which of its observations are cameras."""

    @property
    def image_keys(self) -> list[str]:
        """The keys of the cameras. Their frames are uint8 (C, H, W), both here and in the env."""
        return list(dataset_cameras(self.dataset_info))

    @property
    def transform(self) -> ImageTransform:
        """A transform for ``make_env`` that converts each camera to float32 from 0 to 1."""
        return ImageTransform(tuple(self.image_keys))


def make_offline_buffer(cfg: ConfigLike, **options: Any) -> OfflineBuffer:
    """Return the config's dataset, with the same features and shapes as ``make_env(cfg)``.

    The result is a ``ReplayBuffer`` that also has ``image_keys`` and ``transform``. A robot's
    simulator does not need to be installed.

    Args:
        cfg: An ``EnvConfig``, a mapping of its fields, or just the env's name.
        options: Options of ``load``, such as ``episodes`` and ``mmap``.
    """
    config = resolve(cfg)
    if config.dataset is None:
        raise ValueError(
            f"Only the robots {', '.join(ROBOTS)} have a default dataset. "
            f"Give the config of {config.name!r} a dataset: a path or an id."
        )
    if "image_size" in options:
        raise ValueError("Set image_size in the config, so that the env uses the same size.")
    shape, actions = _expected(config)
    keys = list(shape) if isinstance(shape, dict) else None
    request = Request(options.get("episodes"), skip_flawed=options.get("skip_flawed"))
    stated = options.pop("format", None)
    path, format = files.find(config.dataset, stated, request, {"observations": keys} | options)
    if path is not None and format == "lerobot" and isinstance(shape, dict):
        options = _lerobot_options(path, shape) | options
    dataset = files.load(path or format, format=format, **options)

    info, store = dataset.dataset_info, dataset.buffer.store  # type: ignore[attr-defined]
    columns = store.rows.columns
    if config.name in ROBOTS:
        # The env gives no timestamps or other extras, so its steps could not be appended to them.
        columns = columns | {"extras": {}}
    observations = _as_shown(columns["observations"], shape)
    check_agreement(_ADVICE, dataset=trees.row_shape(observations), env=shape)
    _check_actions(info, actions)
    if robot := ROBOTS.get(config.name):
        _warn_of_other_units(observations | {"action": columns["actions"]}, robot.ranges)
    return OfflineBuffer(
        InfiniteBuffer(),
        dataset.transition_picker,
        dataset.trajectory_slicer,
        episodes=ColumnStore(columns | {"observations": observations}, store.spans.columns),
        action_space=actions.space,
        action_size=actions.size,
        has_rewards=info.has_rewards,
        metadata=info.metadata,
    )


def _warn_of_other_units(logged: dict[str, Any], ranges: dict[str, tuple[float, float]]) -> None:
    """Warn if logged values exceed the env's range, or all lie at the very bottom of it."""
    for key in sorted(ranges.keys() & logged.keys()):
        (low, high), least, most = ranges[key], logged[key].min(), logged[key].max()
        margin = _RANGE_MARGIN * (high - low)
        if least < low - margin or most > high + margin or most < low + margin:
            warn(
                f"{key} goes from {least:.3g} to {most:.3g} in the dataset, but from {low} to "
                f"{high} in the env. If the units differ, convert the dataset to the env's units."
            )


def _expected(config: EnvConfig) -> tuple[Shape, Actions]:
    """Return the env's observation shape and actions. A robot's simulator is not started."""
    if robot := ROBOTS.get(config.name):
        actions = Actions(ActionSpace.CONTINUOUS, robot.action_size)
        return trees.as_shape(robot_shapes(config)), actions
    with closing(envs.make_env(replace(config, num_envs=1))) as env:
        return shape_of(signature_of(observation_bounds(env).low)), env_actions(env)


def _lerobot_options(path: Path, shape: dict[str, Any]) -> dict[str, Any]:
    """Return the options with which the LeRobot reader decodes only what the env shows.

    The metadata is compared with ``shape`` first, so that a mismatch fails before any decoding.
    """
    features = Meta(path).features
    declared = {
        key: shape[key] if features[key].is_camera else features[key].shape
        for key in shape
        if key in features
    }
    check_agreement(f"The dataset has {list(features)}. {_ADVICE}", dataset=declared, env=shape)
    sizes = {shape[key][1:] for key in named_cameras(shape)}
    return {"observations": list(shape)} | ({"image_size": sizes.pop()} if len(sizes) == 1 else {})


def _as_shown(observations: Any, shape: Shape) -> Any:
    """Return only the features that the env has, with cameras resized to the env's size.

    Observations that cannot be matched are returned unchanged, for the caller to report.
    """
    if not isinstance(observations, dict):
        return observations
    if not isinstance(shape, dict):  # some formats put even a single array in a dict
        return next(iter(observations.values())) if len(observations) == 1 else observations
    if not shape.keys() <= observations.keys():
        return observations
    kept = {key: observations[key] for key in shape}
    for key in named_cameras(kept):
        frames, wanted = kept[key], shape[key]
        if frames.dtype != np.uint8:
            raise ValueError(
                f"{key} is {frames.dtype} in the dataset but uint8 in the env. "
                "Store cameras as uint8, from 0 to 255."
            )
        if frames.ndim == 4 and frames.shape[1] == wanted[0] and frames.shape[1:] != wanted:
            kept[key] = np.stack([resized(frame, wanted[1:]) for frame in frames])
    return kept


def _check_actions(info: DatasetInfo, env: Actions) -> None:
    held = Actions(info.action_space, info.action_size)
    if info.ambiguous_actions and env.space == ActionSpace.CONTINUOUS:
        held = Actions(env.space, 1)
    discrete = env.space == ActionSpace.DISCRETE
    if held.space != env.space or not size_fits(held.size, env.size, discrete):
        raise ValueError(
            f"The dataset and the env disagree: the action is {held.space.name.lower()} of size "
            f"{held.size} in the dataset but {env.space.name.lower()} of size {env.size} in the "
            "env. Name a dataset that was recorded in this env."
        )
