"""An encoder for a robot's camera: random shifts, a small CNN and a spatial softmax."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

_GROUPS = 4


class RandomShift(nn.Module):
    """Augments images (B, C, H, W) in training, by moving each up to ``reach`` pixels.

    The pixels at the edge are repeated to fill the gap.
    """

    def __init__(self, reach: int) -> None:
        super().__init__()
        self._reach = reach

    def forward(self, images: Tensor) -> Tensor:
        if not (self.training and self._reach):
            return images
        draws = torch.rand((2, len(images), 1), device=images.device)
        shifts = (draws * (2 * self._reach + 1)).long() - self._reach
        rows, columns = (
            (torch.arange(size, device=images.device) + shift).clamp(0, size - 1)
            for size, shift in zip(images.shape[2:], shifts, strict=True)
        )
        moved = images.gather(2, rows[:, None, :, None].expand_as(images))
        return moved.gather(3, columns[:, None, None, :].expand_as(images))


class SpatialSoftmax(nn.Module):
    """Turns each feature map into the position where it is strongest, as x and y in [-1, 1].

    It maps (B, K, H, W) to (B, 2 * K).
    """

    def forward(self, maps: Tensor) -> Tensor:
        attention = maps.flatten(2).softmax(2).view_as(maps)
        y, x = (torch.linspace(-1, 1, size, device=maps.device) for size in maps.shape[2:])
        return torch.cat([attention.sum(2) @ x, attention.sum(3) @ y], dim=1)


class InstanceNorm(nn.GroupNorm):
    """Standardises each feature map of (B, C, H, W) on its own, and then scales and shifts it.

    That takes out a plain background, so that a small object stands out from the first update on.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        # Unlike torch's modules, this function also takes a single map of one pixel.
        return torch.group_norm(maps, self.num_groups, self.weight, self.bias, self.eps)


def _group_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(_GROUPS if channels % _GROUPS == 0 else 1, channels)


# Unlike batch normalisation, these treat a single frame in a rollout as they treat a batch.
NORMS: dict[str, Callable[[int], nn.Module]] = {"instance": InstanceNorm, "group": _group_norm}


def camera_encoder(
    inputs: int, channels: Sequence[int], keypoints: int, shift: int, norm: str
) -> nn.Module:
    """Return a CNN from images (B, ``inputs``, H, W) to positions (B, 2 * ``keypoints``).

    Each entry of ``channels`` adds a convolution that halves the height and the width. ``norm`` is
    a key of ``NORMS``.
    """
    layers: list[nn.Module] = [RandomShift(shift)]
    strided = [(width, 2) for width in channels]
    bias = norm != "instance"  # instance norm would subtract a convolution's bias again
    for width, stride in [*strided, (channels[-1], 1)]:
        layers += [nn.Conv2d(inputs, width, 3, stride, 1, bias=bias), NORMS[norm](width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Conv2d(inputs, keypoints, 1), SpatialSoftmax())


class CellProjection(nn.Linear):
    """Applies one linear layer in each cell of feature maps: (B, C, H, W) -> (B, H * W, size)."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.flatten(2).mT)
