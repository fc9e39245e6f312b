"""Recognises, rescales and resizes the camera images in dict observations.

Datasets and envs hold images as uint8 levels from 0 to 255. ``ImageTransform`` scales them to [0,
1], but models are trained on the levels, since they do their own scaling.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from d3rl.core.extras import require
from d3rl.core.rules import MULTIPLE, Rule
from d3rl.dataset.components import DatasetInfo, Signature, nested
from d3rl.types import NDArray

USE_LEVELS = "Train on images from 0 to 255: leave out the transform, or multiply them by 255."
IMAGE_SIZE = Rule(
    f"a side or (height, width), each {MULTIPLE.description}",
    lambda size: len(sides := as_sides(size)) == 2 and all(map(MULTIPLE.holds, sides)),
)
_TOP_LEVEL = 255
_LEROBOT_PREFIX = "observation.image"


@dataclass(frozen=True)
class ImageTransform:
    """Scales the images under ``image_keys`` of a dict from 0..255 to float32 within [0, 1].

    It accepts one observation or a batch, of arrays or tensors, and keeps their shapes. An image
    that is already scaled is left unchanged.
    """

    image_keys: tuple[str, ...]

    def __call__(self, observation: Any) -> Any:
        if not self.image_keys:
            return observation
        return {**observation, **{key: _scaled(observation[key]) for key in self.image_keys}}


def _scaled(image: Any) -> Any:
    if _is_scaled(image):
        return image
    is_tensor = isinstance(image, torch.Tensor)
    return (image.float() if is_tensor else image.astype(np.float32)) / _TOP_LEVEL


def _is_scaled(image: Any) -> bool:
    """Return whether an array or tensor is floating-point and lies entirely within [0, 1]."""
    is_tensor = isinstance(image, torch.Tensor)
    is_float = image.is_floating_point() if is_tensor else image.dtype.kind == "f"
    return is_float and 0 not in image.shape and bool(image.max() <= 1 and image.min() >= 0)


def with_levels(observations: Any, cameras: tuple[str, ...]) -> Any:
    """Return ``observations`` with any scaled ``cameras`` restored exactly to uint8 levels."""
    restored = {
        key: np.rint(observations[key] * np.float32(_TOP_LEVEL)).astype(np.uint8)
        for key in cameras
        if _is_scaled(observations[key])
    }
    return observations | restored if restored else observations


def check_levels(observations: Any, cameras: tuple[str, ...], source: str) -> None:
    """Raise a ``ValueError`` if a camera image is already scaled to [0, 1].

    The check covers ``cameras``, and the colour images that have LeRobot's names. ``source`` says
    in the message where the observations came from.
    """
    for key in dict.fromkeys([*cameras, *_colour_cameras(observations)]):
        if key in observations and _is_scaled(observations[key]) and observations[key].any():
            raise ValueError(
                f"{key} lies within [0, 1] in the {source}, so it would be scaled twice. "
                + USE_LEVELS
            )


def _colour_cameras(observation: Any) -> list[str]:
    """Return the named cameras with three channels. A depth image may really lie within [0, 1]."""
    shapes = {key: getattr(observation[key], "shape", ()) for key in named_cameras(observation)}
    return [key for key, shape in shapes.items() if shape[-3:-2] == (3,)]


def named_cameras(observation: Any) -> tuple[str, ...]:
    """Return the keys of ``observation`` that are cameras by LeRobot's naming convention."""
    keys = observation if isinstance(observation, Mapping) else ()
    return tuple(key for key in keys if key.startswith(_LEROBOT_PREFIX))


def cameras_of(signature: Signature, any_name: bool = False) -> tuple[str, ...]:
    """Return the observation keys that hold images from 0 to 255.

    Only keys with LeRobot's names for cameras are considered, unless ``any_name`` is set.
    """
    pairs = zip(signature.dtype, signature.shape, strict=True)
    is_image = nested(signature, [dtype == np.uint8 and len(shape) >= 3 for dtype, shape in pairs])
    keys = is_image if any_name and isinstance(is_image, dict) else named_cameras(is_image)
    # Floating-point colour images are in 0..255 too, since check_levels rejects scaled ones.
    colour = _colour_cameras(
        nested(signature, [np.empty(shape, bool) for shape in signature.shape])
    )
    return tuple(key for key in keys if is_image[key] is True or key in colour)


def dataset_cameras(info: DatasetInfo) -> tuple[str, ...]:
    """Return the camera keys of a dataset. In a LeRobot dataset, they may have any name."""
    return cameras_of(info.observation_signature, any_name="lerobot" in info.metadata)


def as_sides(size: Any) -> Any:
    """Return (height, width), given either that pair or the side of a square."""
    return tuple(size) if isinstance(size, (list, tuple)) else (size, size)


def resized(picture: NDArray, size: tuple[int, int]) -> NDArray:
    """Return an image (C, H, W) resized to (C, *size).

    Datasets and envs both use this function, so that a policy sees the same pixels in both.
    """
    if picture.shape[1:] == size:
        return picture
    pillow = require("PIL.Image", "video")
    # Depths are not averaged, because that would invent a surface between near and far objects.
    method = pillow.Resampling.BOX if picture.dtype == np.uint8 else pillow.Resampling.NEAREST
    if len(picture) == 3:  # this is faster than resizing each channel
        image = pillow.fromarray(picture.transpose(1, 2, 0)).resize(size[::-1], method)
        return np.asarray(image).transpose(2, 0, 1)
    return np.stack([pillow.fromarray(plane).resize(size[::-1], method) for plane in picture])
