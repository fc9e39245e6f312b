"""The one copy of a pretrained model, which turns the cameras of each observation into features."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from d3rl.agent.config import LearnableConfig
from d3rl.core import configs, trees
from d3rl.dataset.cameras import with_levels
from d3rl.engine.batches import scale, to_tensors
from d3rl.engine.modules import Stateful, check_same_weights
from d3rl.models import CameraEncoderFactory, PixelEncoderFactory, PretrainedEncoderFactory
from d3rl.models.torch.backbone import COLOURS, Backbone, is_colour_image
from d3rl.optimizers import AdamFactory
from d3rl.preprocessing import Scaler
from d3rl.types import Shape

FRAMES_AT_ONCE = 16  # this bounds the memory for activations, whatever the batch size
_NEED_PIXELS = (CameraEncoderFactory, PixelEncoderFactory)


def pretrained_factory(config: LearnableConfig) -> PretrainedEncoderFactory | None:
    """Return the factory that describes the pretrained model of ``config``, if it has one."""
    parts = list(configs.parts(config))
    found = [part for part in parts if isinstance(part, PretrainedEncoderFactory)]
    if found and (cnns := [part for part in parts if isinstance(part, _NEED_PIXELS)]):
        raise ValueError(
            f"{type(cnns[0]).__name__} needs pixels, but all networks get the pretrained model's "
            "features in their place. Give that network the PretrainedEncoderFactory too."
        )
    for name in ("name", "frozen", "learning_rate", "image_size", "grid"):
        if len(values := {getattr(factory, name) for factory in found}) > 1:
            raise ValueError(
                f"All networks share one pretrained model, but their factories differ in {name}: "
                f"{sorted(map(str, values))}. Give them the same."
            )
    return next(iter(found), None)


def _check_same_view(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    """Raise if two descriptions of a backbone would give other features for the same weights."""
    for key in ours.keys() & {"size", "grid", "mean", "std"}:
        if theirs[key] != ours[key]:
            raise ValueError(
                f"The pretrained encoder's {key} is {ours[key]} here, but those weights were "
                f"trained with {theirs[key]}. Use the same name, image_size and grid."
            )


class Camera(nn.Module):
    """Standardises one camera's features, since frames of one scene differ little from the mean."""

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        self.mean.copy_(features.mean(0))
        spread = (features - self.mean).square().mean().sqrt()
        self.spread.copy_(spread.where(spread > 1e-3 * self.mean.abs().mean(), 1.0))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread


class Vision(nn.Module):
    """The ``backbone`` for observations of ``shape``, with its optimiser if it is fine-tuned.

    Its methods take trees in which a camera is images (..., 3, H, W), or their cached features.
    ``stored`` is the backbone's description in a saved model. Without it, the weights are loaded.
    """

    def __init__(
        self, factory: PretrainedEncoderFactory, shape: Shape, device: str, stored: Any = None
    ) -> None:
        super().__init__()
        self.shape, self._device = shape, device
        self.backbone = Backbone.described_by(stored) if stored else factory.load(shape)
        self.backbone.requires_grad_(not factory.frozen)
        size = {"size": [factory.image_size] * 2} if factory.image_size else {}
        _check_same_view(self.backbone.description, {"grid": factory.grid, **size})
        parts, self._structure = trees.flatten_shape(shape)
        self._images = {i: part for i, part in enumerate(parts) if is_colour_image(part)}
        self.cameras = nn.ModuleDict(
            {str(i): Camera(self.backbone.feature_shape(part)) for i, part in self._images.items()}
        )
        self.to(device)
        layers, rate = list(self.backbone.named_modules()), factory.learning_rate
        self.optim = None if factory.frozen else AdamFactory().create(layers, rate, False)

    @property
    def feature_shape(self) -> Shape:
        """The shape of one observation as the networks get it."""
        parts = trees.flatten_shape(self.shape)[0]
        for i, image in self._images.items():
            parts[i] = self.backbone.feature_shape(image)
        return trees.as_shape(self._structure.unflatten(parts))

    @property
    def parts(self) -> dict[str, Stateful]:
        """What is saved with the model, by name."""
        return {"vision": self, **({"vision_optim": self.optim} if self.optim else {})}

    def check(self, description: Any, weights: Mapping[str, Any]) -> None:
        """Raise unless the ``weights`` of a backbone with that ``description`` can be loaded."""
        if description is None:
            raise ValueError("Those weights were trained without a pretrained encoder.")
        _check_same_view(description, self.backbone.description)
        check_same_weights(self.state_dict(), weights, "vision")

    def load(self, modules: Mapping[str, Any]) -> None:
        """Load the stored ``parts``. Fine-tuning may start from a model that was frozen."""
        for name in self.parts.keys() & modules.keys():
            self.parts[name].load_state_dict(modules[name])

    def raw_cameras(self, x: Any) -> dict[str, Any]:
        """Return the images in ``x`` by their names, unless they are features already."""
        parts = trees.named_leaves(x, "observations")
        return dict(
            parts[i] for i, shape in self._images.items() if parts[i][1].shape[-3:] == shape
        )

    def with_levels(self, x: Any) -> Any:
        """Return raw arrays, in which each camera that lay within [0, 1] goes from 0 to 255."""
        named = dict(trees.named_leaves(x, "observations"))
        return self._structure.unflatten(with_levels(named, tuple(self.raw_cameras(x))).values())

    def encode(self, x: Any, scaler: Scaler | None) -> Any:
        """Return ``x`` with standardised features for its cameras, and the rest scaled."""
        parts = trees.leaves(x)
        scaled = [*parts]
        if scaler and len(self._images) < len(parts):
            for i, shape in self._images.items():  # the scaler gets an empty batch of images
                scaled[i] = parts[i].new_zeros((0, *shape))
            scaled = trees.leaves(scale(scaler, self._structure.unflatten(scaled)))
        for i in self._images:
            scaled[i] = self.cameras[str(i)](self._features(i, parts[i]))
        return self._structure.unflatten(scaled)

    def fit(self, x: Any) -> None:
        """Fit the standardisation to a sample of raw observations."""
        parts = trees.leaves(to_tensors(x, self._device))
        for i in self._images:
            camera: Any = self.cameras[str(i)]
            camera.fit(self._features(i, parts[i]).flatten(0, -4))

    @contextmanager
    def learning(self, raw: Any, encoded: Any) -> Iterator[None]:
        """Fine-tune the backbone by the gradients that the block leaves on a batch's features.

        ``encoded`` is the batch ``raw`` as tensors. Its observations' features are computed again,
        a few frames at a time, since the activations of a whole batch would take many gigabytes.
        """
        if self.optim is None:
            yield
            return
        features = {i: trees.leaves(encoded.observations)[i].requires_grad_() for i in self._images}
        yield
        self.backbone.zero_grad()
        for i, shape in self._images.items():
            if (gradient := features[i].grad) is None:
                continue
            images = trees.leaves(raw.observations)[i]
            frames = to_tensors(images, self._device).reshape(-1, COLOURS, *shape[1:])
            gradient = gradient / self.cameras[str(i)].get_buffer("spread")
            gradient = gradient.reshape(len(frames), -1, *gradient.shape[-2:])
            for first in range(0, len(frames), FRAMES_AT_ONCE):
                some = slice(first, first + FRAMES_AT_ONCE)
                self.backbone(frames[some]).backward(gradient[some])
        self.optim.step()

    @torch.no_grad()
    def _features(self, i: int, part: Tensor) -> Tensor:
        if tuple(part.shape[-3:]) != self._images[i]:
            return part  # it comes from the cache
        images = part.flatten(0, -4)
        is_exporting = torch.jit.is_tracing() or torch.compiler.is_exporting()  # type: ignore[attr-defined, no-untyped-call]
        batches = [images] if is_exporting else images.split(FRAMES_AT_ONCE)
        features = torch.cat([self.backbone(some) for some in batches])
        return features.reshape(*part.shape[:-3], *features.shape[1:])


@dataclass(frozen=True)
class VisionMap:
    """``Vision`` together with the scaler of the other arrays, in the place of that scaler."""

    vision: Vision
    scaler: Scaler | None

    def transform(self, x: Any) -> Any:
        return self.vision.encode(x, self.scaler)
