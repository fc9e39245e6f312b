"""The factory of encoders that start from a pretrained vision model."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Annotated

from torch import nn

from d3rl.core import trees
from d3rl.core.rules import MULTIPLE, Multiple, NonNegative, Rule, optional
from d3rl.models.encoders import WIDTHS, BuiltInFactory, DefaultEncoderFactory, check_channel_first
from d3rl.models.torch.backbone import Backbone, is_colour_image
from d3rl.models.torch.cameras import CellProjection
from d3rl.models.torch.encoders import ActionInput, StagedEncoder, VectorEncoder, feature_size
from d3rl.models.torch.layers import Activation
from d3rl.types import Shape

_NAME = Rule("a model's id on the hub, or its folder", lambda x: isinstance(x, str) and x != "")
_shared: ContextVar[Backbone | None] = ContextVar("shared backbone", default=None)


@dataclass
class PretrainedEncoderFactory(BuiltInFactory, type_name="pretrained"):
    """Makes an encoder that sees colour images (3, H, W) through a pretrained model.

    An algorithm holds that model once, and gives its features to all of its networks in place of
    the images. Each network has its own MLP on those features and on the other arrays. Images go
    from 0 to 255, and no observation scaler applies to them. It needs the extra ``pretrained``.

    Args:
        name: The model's id on the Hugging Face hub, or its folder.
        frozen: Whether the model's weights stay as they are. ``fit`` then encodes each frame once,
            into a cache on disk.
        learning_rate: That of the model's own Adam, if it is not frozen.
        image_size: The side to which images are resized. By default it is the model's own.
        grid: The features are averaged within each cell of a grid with this side. With 1, they tell
            what is in the image, but hardly where.
        cell_size: If there are several cells, the number of features that a network keeps of each.
        hidden_units: The widths of the MLP.
    """

    name: Annotated[str, _NAME] = "facebook/dinov2-small"
    frozen: bool = True
    learning_rate: NonNegative = 1e-5
    image_size: Annotated[int | None, optional(MULTIPLE)] = None
    grid: Multiple = 4
    cell_size: Multiple = 32
    hidden_units: Annotated[Sequence[int], WIDTHS] = field(default_factory=lambda: [256, 256])
    activation: Activation = "relu"

    def __post_init__(self) -> None:
        self.name = os.fspath(self.name) if isinstance(self.name, os.PathLike) else self.name
        super().__post_init__()

    def load(self, shape: Shape) -> Backbone:
        """Return the pretrained model, after checking that observations of ``shape`` suit it."""
        images = [part for part in trees.flatten_shape(shape)[0] if len(part) == 3]
        for image in images:
            check_channel_first(image)
        if not any(map(is_colour_image, images)):
            raise ValueError(
                f"PretrainedEncoderFactory needs colour images (3, H, W), but got shape {shape}. "
                "Repeat the channel of a grey image three times."
            )
        backbone = Backbone.pretrained(os.path.expanduser(self.name), self.image_size, self.grid)  # noqa: PTH111
        return backbone.requires_grad_(not self.frozen)

    def _create(self, shape: Shape, action: ActionInput) -> StagedEncoder:
        shared = _shared.get()
        backbone = shared or self.load(shape)

        def encoder_of(part: tuple[int, ...]) -> nn.Module:
            if len(part) != 3:
                return nn.Identity()
            if shared and part[0] % shared.channels == 0 and part[1:] == (self.grid, self.grid):
                return self._projection(part)
            if not shared and is_colour_image(part):
                return nn.Sequential(backbone, self._projection(backbone.feature_shape(part)))
            return DefaultEncoderFactory().create(part)

        shapes = trees.flatten_shape(shape)[0]
        parts = list(map(encoder_of, shapes))
        width = sum(map(feature_size, parts, shapes)) + action.size
        return VectorEncoder(self._style.dense(width, self.hidden_units), action, parts)

    def _projection(self, features: tuple[int, ...]) -> nn.Module:
        return CellProjection(features[0], self.cell_size) if self.grid > 1 else nn.Identity()


@contextmanager
def sharing(backbone: Backbone | None) -> Iterator[None]:
    """Within the block, the factory makes encoders of ``backbone``'s features, not of images."""
    token = _shared.set(backbone)
    try:
        yield
    finally:
        _shared.reset(token)
