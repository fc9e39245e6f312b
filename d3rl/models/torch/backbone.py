"""A pretrained vision model from transformers, as a map from raw images to a grid of features."""

import inspect
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from d3rl.core.extras import require
from d3rl.core.notices import first_line

COLOURS = 3
_TOP_LEVEL = 255
# These would let a file choose code to run, or describe only where the model once came from.
_UNTRUSTED = ("_", "attn_impl", "experts_impl", "auto_map", "quantization", "transformers_version")


def is_colour_image(shape: tuple[int, ...]) -> bool:
    """Return whether ``shape`` is that of one RGB image (3, H, W), or of several stacked ones."""
    return len(shape) == 3 and shape[0] % COLOURS == 0


class Backbone(nn.Module):
    """Maps images (B, 3, H, W) from 0 to 255 to features (B, C, ``grid``, ``grid``).

    A stack of K frames, (B, 3 K, H, W), gives K C channels. It is always in evaluation mode, so
    even fine-tuning keeps the statistics of batch normalisation.

    Attributes:
        description: The JSON values from which ``described_by`` builds the same network.
        channels: C.
    """

    def __init__(self, model: nn.Module, description: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, self.description = model, dict(description)
        self._size, self._grid = tuple(description["size"]), int(description["grid"])
        self._patch_size = description["architecture"].get("patch_size", 1)
        # A ViT takes other sizes than that of its pretraining only on request.
        asks = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if asks else {}
        for name in ("mean", "std"):
            levels = _TOP_LEVEL * torch.tensor(description[name]).reshape(-1, 1, 1)
            self.register_buffer(f"_{name}", levels, persistent=False)
        self.eval()
        with torch.no_grad():
            self.channels = int(self._maps(torch.zeros(1, COLOURS, *self._size)).shape[1])

    @classmethod
    def pretrained(cls, name: str, side: int | None, grid: int) -> "Backbone":
        """Load the model ``name``, from the hub or a folder. ``side`` replaces its image size."""
        with _transformers(f"Cannot load the vision model {name}") as library:
            base = library.image_processing_base.ImageProcessingMixin
            processor, _ = base.get_image_processor_dict(name)
            whole, loading = library.AutoModel.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            if missing := [key for key in loading["missing_keys"] if "pooler" not in key]:
                raise ValueError(f"Its files lack some weights, such as {missing[0]}.")
            if hasattr(whole.config, "mask_ratio"):
                raise ValueError("A masked autoencoder shuffles its patches, so it does not suit.")
            model = _of_images(whole)
            normalises = processor.get("do_normalize", True)
            description = {
                "architecture": _trusted(json.loads(model.config.to_json_string(use_diff=False))),
                "size": [side, side] if side else _input_size(processor),
                "mean": processor["image_mean"] if normalises else 0.0,
                "std": processor["image_std"] if normalises else 1.0,
                "grid": grid,
            }
            # Built as it will be from a saved model, so that the weights have the same names.
            backbone = cls.described_by(description)
            _of_images(backbone.model).load_state_dict(model.state_dict())
            return backbone

    @classmethod
    def described_by(cls, description: Mapping[str, Any]) -> "Backbone":
        """Build the network with random weights, without the hub."""
        with _transformers("Cannot build the vision model") as library:
            config = library.AutoConfig.for_model(**_trusted(description["architecture"]))
            model = library.AutoModel.from_config(
                config, dtype=torch.float32, trust_remote_code=False
            )
            return cls(model, description)

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(False)

    def feature_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the features of one image, or of one stack of them."""
        return shape[0] // COLOURS * self.channels, self._grid, self._grid

    def forward(self, images: Tensor) -> Tensor:
        frames = images.reshape(-1, COLOURS, *images.shape[2:])
        features = adaptive_avg_pool2d(self._maps(frames), self._grid)
        # A batch is padded with zeros, whether it is gathered from images or from their features.
        features = features * (frames.amax((1, 2, 3), keepdim=True) > 0)
        return features.reshape(-1, *self.feature_shape(tuple(map(int, images.shape[1:]))))

    def _maps(self, frames: Tensor) -> Tensor:
        """Return the last layer's feature maps (B, C, h, w). Nothing of the scene is cropped."""
        shrinks = bool(frames.shape[2] > self._size[0])
        resized = interpolate(frames, self._size, mode="bilinear", antialias=shrinks)
        pixels = (resized - self.get_buffer("_mean")) / self.get_buffer("_std")
        hidden: Tensor = self.model(pixel_values=pixels, **self._options).last_hidden_state
        if hidden.dim() == 4:
            return hidden
        # A few other tokens may come before the patches, and some models merge their patches.
        side = min(math.isqrt(int(hidden.shape[1])), self._size[0] // self._patch_size)
        return torch.unflatten(hidden[:, -side * side :].mT, 2, (side, side))


def _of_images(model: Any) -> Any:
    """Return ``model`` without its network for text, if it has one as CLIP does."""
    return getattr(model, "vision_model", model)


def _input_size(processor: Mapping[str, Any]) -> list[int]:
    """Return the height and the width of what an image processor gives to its model."""
    crops = processor.get("do_center_crop") and "crop_size" in processor
    size = processor["crop_size" if crops else "size"]
    if not isinstance(size, Mapping):
        return [size, size]
    return [size.get(name) or size["shortest_edge"] for name in ("height", "width")]


def _trusted(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _trusted(value) if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if not key.startswith(_UNTRUSTED)
    }


@contextmanager
def _transformers(problem: str) -> Iterator[Any]:
    """Yield the library, silenced. Whatever goes wrong in it is reported as the ``problem``."""
    library = require("transformers", "pretrained")
    logging = library.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it would list the weights of the classifier, which go unused
    try:
        yield library
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        ImportError,
        RuntimeError,
    ) as error:
        raise ValueError(
            f"{problem}. It must be an image model that transformers can run, such as "
            f"facebook/dinov2-small, with its preprocessor_config.json. {first_line(error)}"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
