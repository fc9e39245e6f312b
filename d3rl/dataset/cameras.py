"""Cameras: uint8 levels in datasets and envs, and within [0, 1] after a transform."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from d3rl.core.extras import require
from d3rl.core.rules import COUNT, Rule
from d3rl.dataset.components import DatasetInfo, Signature, nested
from d3rl.types import NDArray

USE_LEVELS = "Train on cameras from 0 to 255: leave out the transform, or multiply them by 255."
IMAGE_SIZE = Rule(
    "a side or (height, width)",
    lambda size: len(sides := as_sides(size)) == 2 and all(map(COUNT.holds, sides)),
)
_TOP_LEVEL = 255
_LEROBOT_PREFIX = "observation.image"


@dataclass(frozen=True)
class ImageTransform:
    """Turns the ``image_keys`` of a dict from 0..255 into float32 within [0, 1], of the same shape.

    It takes one observation or a batch, of arrays or tensors. A second call changes nothing.
    """

    image_keys: tuple[str, ...]

    def __call__(self, observation: Any) -> Any:
        if not self.image_keys:
            return observation
        return {**observation, **{key: _as_shares(observation[key]) for key in self.image_keys}}


def _as_shares(image: Any) -> Any:
    if holds_shares(image):
        return image
    is_tensor = isinstance(image, torch.Tensor)
    return (image.float() if is_tensor else image.astype(np.float32)) / _TOP_LEVEL


def holds_shares(image: Any) -> bool:
    """Whether an array or tensor is floating-point, and all within [0, 1]."""
    is_tensor = isinstance(image, torch.Tensor)
    is_float = image.is_floating_point() if is_tensor else image.dtype.kind == "f"
    return is_float and 0 not in image.shape and bool(image.max() <= 1 and image.min() >= 0)


def with_levels(observations: Any, cameras: tuple[str, ...]) -> Any:
    """The exact inverse of ``ImageTransform``, for those ``cameras`` that went through it."""
    restored = {
        key: np.rint(observations[key] * np.float32(_TOP_LEVEL)).astype(np.uint8)
        for key in cameras
        if holds_shares(observations[key])
    }
    return observations | restored if restored else observations


def check_levels(observations: Any, cameras: tuple[str, ...], source: str) -> None:
    """Refuse to train on cameras that lie within [0, 1]: ``cameras``, and those named as such."""
    for key in dict.fromkeys([*cameras, *_colour_cameras(observations)]):
        if key in observations and holds_shares(observations[key]) and observations[key].any():
            raise ValueError(
                f"{key} lies within [0, 1] in the {source}, so it would be scaled twice. "
                + USE_LEVELS
            )


def _colour_cameras(observation: Any) -> list[str]:
    """Depths have one channel, and may truly be small."""
    shapes = {key: getattr(observation[key], "shape", ()) for key in named_cameras(observation)}
    return [key for key, shape in shapes.items() if shape[-3:-2] == (3,)]


def named_cameras(observation: Any) -> tuple[str, ...]:
    """The keys that LeRobot's naming marks as cameras."""
    keys = observation if isinstance(observation, Mapping) else ()
    return tuple(key for key in keys if key.startswith(_LEROBOT_PREFIX))


def cameras_of(signature: Signature, any_name: bool = False) -> tuple[str, ...]:
    """The keys of the images in 0..255 that are named as cameras, or with ``any_name`` of all."""
    pairs = zip(signature.dtype, signature.shape, strict=True)
    is_image = nested(signature, [dtype == np.uint8 and len(shape) >= 3 for dtype, shape in pairs])
    keys = is_image if any_name and isinstance(is_image, dict) else named_cameras(is_image)
    # Floating-point colours are in 0..255 too, since check_levels refuses the others.
    colour = _colour_cameras(
        nested(signature, [np.empty(shape, bool) for shape in signature.shape])
    )
    return tuple(key for key in keys if is_image[key] is True or key in colour)


def dataset_cameras(info: DatasetInfo) -> tuple[str, ...]:
    return cameras_of(info.observation_signature, any_name="lerobot" in info.metadata)


def as_sides(size: Any) -> Any:
    """(height, width), from those or from the side of a square."""
    return tuple(size) if isinstance(size, (list, tuple)) else (size, size)


def resized(picture: NDArray, size: tuple[int, int]) -> NDArray:
    """(C, H, W) at another height and width. Datasets and envs must do this alike."""
    if picture.shape[1:] == size:
        return picture
    pillow = require("PIL.Image", "video")
    # A mean of depths would be a surface that is not there.
    method = pillow.Resampling.BOX if picture.dtype == np.uint8 else pillow.Resampling.NEAREST
    if len(picture) == 3:  # quicker than plane by plane
        image = pillow.fromarray(picture.transpose(1, 2, 0)).resize(size[::-1], method)
        return np.asarray(image).transpose(2, 0, 1)
    return np.stack([pillow.fromarray(plane).resize(size[::-1], method) for plane in picture])
