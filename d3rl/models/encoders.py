"""The factories with which a config says which network encodes the observations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Annotated, Any

from torch import nn

from d3rl.core import limits, trees
from d3rl.core.configs import Serializable, register
from d3rl.core.rules import (
    FRACTION,
    SIZE,
    Multiple,
    MultipleOrZero,
    Rule,
    Size,
    one_of,
    optional,
)
from d3rl.models.budget import repeated
from d3rl.models.torch.cameras import NORMS, camera_encoder
from d3rl.models.torch.encoders import (
    ActionInput,
    Encoder,
    EncoderWithAction,
    PixelEncoder,
    StagedEncoder,
    VectorEncoder,
    feature_size,
)
from d3rl.models.torch.layers import ACTIVATIONS, Activation, LayerStyle, ResidualBlock
from d3rl.types import Shape

__all__ = [
    "CameraEncoderFactory",
    "DefaultEncoderFactory",
    "EncoderFactory",
    "MLPEncoderFactory",
    "PixelEncoderFactory",
    "SimBaEncoderFactory",
    "VectorEncoderFactory",
    "register_encoder_factory",
]


def _list_of(description: str, holds: Callable[[Any], bool]) -> Rule:
    """Return the rule for a list with one entry for each layer."""
    most = limits.MAX_MULTIPLE
    return Rule(
        f"a list of at most {most:,} layers, each {description}",
        lambda x: hasattr(x, "__len__") and len(x) <= most and all(map(holds, x)),
    )


_SIZES = _list_of(SIZE.description, SIZE.holds)
WIDTHS = Rule(
    f"{_SIZES.description}, with at most {limits.MAX_LAYER_WEIGHTS:,} weights between two",
    lambda x: _SIZES.holds(x) and all(a * b <= limits.MAX_LAYER_WEIGHTS for a, b in pairwise(x)),
)
_SOME_WIDTHS = Rule(f"{WIDTHS.description}, not empty", lambda x: WIDTHS.holds(x) and len(x) > 0)
_FILTERS = _list_of("[channels, kernel, stride]", lambda f: _SIZES.holds(f) and len(f) == 3)
_LastActivation = Annotated[str | None, optional(one_of(*ACTIVATIONS))]
_DropoutRate = Annotated[float | None, optional(FRACTION)]

_HIDDEN_UNITS = (256, 256)
_FEATURE_SIZE = 512
_SMALLEST_MAP = 8
_ATARI_FILTERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_FILTERS = ((32, 3, 2), (64, 3, 1))


@dataclass
class EncoderFactory(Serializable, ABC, kind="encoder factory"):
    """Makes the network that turns observations into features for a policy or a critic."""

    @abstractmethod
    def create(self, observation_shape: Shape) -> Encoder:
        """Return a module that maps observations (B, ...) to features (B, F)."""

    def create_with_action(
        self, observation_shape: Shape, action_size: int, discrete_action: bool = False
    ) -> EncoderWithAction:
        """Return a module that maps observations (B, ...) and actions to features (B, F).

        The actions are (B, A), or indices (B, 1) if ``discrete_action`` is set.
        """
        raise NotImplementedError(
            f"A critic of continuous actions needs {type(self).__name__}.create_with_action."
        )


def register_encoder_factory(cls: type[EncoderFactory]) -> None:
    """Register a subclass under its ``get_type()``, so that models which use it can be loaded."""
    register(cls)


@dataclass
class BuiltInFactory(EncoderFactory):
    """The base of d3rl's own factories, which make both kinds of encoder in one method."""

    def create(self, observation_shape: Shape) -> Encoder:
        return self._create(trees.as_shape(observation_shape), ActionInput())

    def create_with_action(
        self, observation_shape: Shape, action_size: int, discrete_action: bool = False
    ) -> EncoderWithAction:
        action = ActionInput(action_size, discrete_action)
        return self._create(trees.as_shape(observation_shape), action)

    @abstractmethod
    def _create(self, shape: Shape, action: ActionInput) -> StagedEncoder: ...

    @property
    def _style(self) -> LayerStyle:
        names = {entry.name for entry in fields(LayerStyle)}
        return LayerStyle(**{name: value for name, value in vars(self).items() if name in names})


@dataclass
class VectorEncoderFactory(BuiltInFactory, type_name="vector"):
    """Makes an MLP. Observations with several axes or parts are flattened and concatenated."""

    hidden_units: Annotated[Sequence[int], WIDTHS] = field(default_factory=lambda: [256, 256])
    activation: Activation = "relu"
    use_batch_norm: bool = False
    use_layer_norm: bool = False
    dropout_rate: _DropoutRate = None
    exclude_last_activation: bool = False
    last_activation: _LastActivation = None

    def _create(self, shape: Shape, action: ActionInput) -> StagedEncoder:
        layers = self._style.dense(_flat_size(shape) + action.size, self.hidden_units)
        return VectorEncoder(layers, action)


@dataclass
class _ImageFactory(BuiltInFactory):
    """Makes a CNN. In a tuple or dict, each image gets its own, and an MLP combines the parts."""

    @abstractmethod
    def _architecture(self, side: int) -> tuple[Sequence[Sequence[int]], int]:
        """Return the filters and the feature size for an image whose shorter side is ``side``."""

    def _create(self, shape: Shape, action: ActionInput) -> StagedEncoder:
        shapes, structure = trees.flatten_shape(shape)
        if structure == trees.LEAF and len(shapes[0]) == 3:
            return self._pixel_encoder(shapes[0], action)
        return _joined(shape, action, self._style, _HIDDEN_UNITS, self)

    def _pixel_encoder(self, shape: tuple[int, ...], action: ActionInput) -> PixelEncoder:
        channels, height, width = shape
        check_channel_first(shape)
        filters, features = self._architecture(min(height, width))
        if not _fits(filters, min(height, width)):
            raise ValueError(f"Images of shape {shape} are too small for the filters {filters}.")
        cnn = self._style.convolutions(channels, filters)
        last = self._style.dense(feature_size(cnn, shape) + action.size, [features])
        return PixelEncoder(cnn, last, action)


@dataclass
class PixelEncoderFactory(_ImageFactory, type_name="pixel"):
    """Makes a CNN for images (C, H, W).

    Each of ``filters`` is [channels, kernel size, stride]. The convolutions have no padding.
    """

    filters: Annotated[Sequence[Sequence[int]], _FILTERS] = field(
        default_factory=lambda: [list(row) for row in _ATARI_FILTERS]
    )
    feature_size: Size = _FEATURE_SIZE
    activation: Activation = "relu"
    use_batch_norm: bool = False
    dropout_rate: _DropoutRate = None
    exclude_last_activation: bool = False
    last_activation: _LastActivation = None

    def _architecture(self, side: int) -> tuple[Sequence[Sequence[int]], int]:
        return self.filters, self.feature_size

    def _create(self, shape: Shape, action: ActionInput) -> StagedEncoder:
        if not any(len(part) == 3 for part in trees.flatten_shape(shape)[0]):
            raise ValueError(f"PixelEncoderFactory needs images (C, H, W), but got shape {shape}.")
        return super()._create(shape, action)


@dataclass
class DefaultEncoderFactory(_ImageFactory, type_name="default"):
    """Makes a CNN for images (C, H, W), and an MLP for other observations.

    Their sizes are the defaults of ``PixelEncoderFactory`` and ``VectorEncoderFactory``. An image
    with a side of under 36 pixels gets smaller filters.
    """

    activation: Activation = "relu"
    use_batch_norm: bool = False
    dropout_rate: _DropoutRate = None

    def _architecture(self, side: int) -> tuple[Sequence[Sequence[int]], int]:
        choices: list[Sequence[Sequence[int]]] = [_ATARI_FILTERS, _SMALL_FILTERS, []]
        return next(filters for filters in choices if _fits(filters, side)), _FEATURE_SIZE


@dataclass
class MLPEncoderFactory(BuiltInFactory, type_name="mlp"):
    """Makes an MLP for any observation. Each image first goes through the default CNN.

    Args:
        norm_first: Whether the layer norm comes before the activation, and not after it.
        xavier: Whether the MLP starts with Xavier-uniform weights and zero biases.
    """

    hidden_units: Annotated[Sequence[int], WIDTHS] = field(default_factory=lambda: [256, 256])
    activation: Activation = "relu"
    use_layer_norm: bool = False
    norm_first: bool = False
    xavier: bool = False

    def _create(self, shape: Shape, action: ActionInput) -> StagedEncoder:
        encoder = _joined(shape, action, self._style, self.hidden_units, DefaultEncoderFactory())
        for layer in encoder.mix.children():
            if self.xavier and isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        return encoder


@dataclass
class CameraEncoderFactory(BuiltInFactory, type_name="camera"):
    """Makes an encoder for any number of camera images (C, H, W) and state vectors.

    A CNN finds keypoints in each image, and an MLP combines the keypoints with the states.

    Args:
        channels: The widths of a camera's convolutions, each of which halves the image's sides.
        keypoints: The number of points that the CNN learns to locate (Finn et al., 2016).
        shift: In training, each image moves at random by up to this many pixels.
        hidden_units: The widths of the MLP.
        norm: ``"instance"`` standardises each feature map on its own, and ``"group"`` a quarter of
            them together. A model that loads weights takes the one that they were trained with.
    """

    channels: Annotated[Sequence[int], _SOME_WIDTHS] = field(default_factory=lambda: [16, 32, 64])
    keypoints: Multiple = 32
    shift: MultipleOrZero = 4
    hidden_units: Annotated[Sequence[int], WIDTHS] = field(default_factory=lambda: [256])
    activation: Activation = "relu"
    norm: Annotated[str, one_of(*NORMS)] = "instance"

    def for_weights_of(self, stored: Mapping[str, Any]) -> "CameraEncoderFactory":
        """Return this factory with the ``norm`` of one that was saved as the params ``stored``."""
        return replace(self, norm=stored.get("norm", "group"))  # version 1 had no other

    def _create(self, shape: Shape, action: ActionInput) -> StagedEncoder:
        shapes = trees.flatten_shape(shape)[0]
        parts = [self._camera(part) if len(part) == 3 else nn.Identity() for part in shapes]
        width = sum(map(feature_size, parts, shapes)) + action.size
        return VectorEncoder(self._style.dense(width, self.hidden_units), action, parts)

    def _camera(self, shape: tuple[int, ...]) -> nn.Module:
        check_channel_first(shape)
        # Keypoints need a feature map of some size, so a small image is halved fewer times.
        depth = max(min(shape[1:]) // _SMALLEST_MAP, 2).bit_length() - 1
        channels = self.channels[:depth]
        return camera_encoder(shape[0], channels, self.keypoints, self.shift, self.norm)


@dataclass
class SimBaEncoderFactory(BuiltInFactory, type_name="simba"):
    """Makes an MLP of residual blocks with layer norm (Lee et al., 2024, "SimBa")."""

    feature_size: Size = 256
    hidden_size: Size = 1024
    n_blocks: Multiple = 1

    def _create(self, shape: Shape, action: ActionInput) -> StagedEncoder:
        layers = nn.Sequential(
            nn.Linear(_flat_size(shape) + action.size, self.feature_size),
            *repeated(lambda: ResidualBlock(self.feature_size, self.hidden_size), self.n_blocks),
            nn.LayerNorm(self.feature_size),
        )
        return VectorEncoder(layers, action)


def _joined(
    shape: Shape, action: ActionInput, style: LayerStyle, widths: Sequence[int], cnns: _ImageFactory
) -> VectorEncoder:
    """Return an MLP over all parts of an observation. ``cnns`` makes a CNN for each image."""
    shapes = trees.flatten_shape(shape)[0]
    parts = [
        cnns._pixel_encoder(part, ActionInput()) if len(part) == 3 else nn.Identity()
        for part in shapes
    ]
    layers = style.dense(sum(map(feature_size, parts, shapes)) + action.size, widths)
    has_images = any(len(part) == 3 for part in shapes)
    return VectorEncoder(layers, action, parts if has_images else ())


def check_channel_first(shape: tuple[int, ...]) -> None:
    """Raise if an image of ``shape`` seems to be (H, W, C)."""
    if shape[2] <= 4 < min(shape[:2]):
        raise ValueError(
            f"Images of shape {shape} look channel-last. Make them (C, H, W) with "
            "np.moveaxis(images, -1, -3), or use VectorEncoderFactory if they are not images."
        )


def _flat_size(shape: Shape) -> int:
    return sum(map(math.prod, trees.flatten_shape(shape)[0]))


def _fits(filters: Sequence[Sequence[int]], side: int) -> bool:
    for _, kernel, stride in filters:
        side = (side - kernel) // stride + 1
    return side >= 1
