"""Type aliases of the public API."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy.typing as npt
import torch

__all__ = ["GymEnv", "NDArray", "Observation", "Shape", "TorchObservation"]

NDArray: TypeAlias = npt.NDArray[Any]
Observation: TypeAlias = NDArray | Sequence["Observation"] | Mapping[str, "Observation"]
TorchObservation: TypeAlias = (
    torch.Tensor | Sequence["TorchObservation"] | Mapping[str, "TorchObservation"]
)
Shape: TypeAlias = Sequence[int] | Sequence["Shape"] | Mapping[str, "Shape"]
PathLike: TypeAlias = str | os.PathLike[str]


class GymEnv(Protocol):
    """A gymnasium env, or one of gym 0.26."""

    @property
    def observation_space(self) -> Any: ...

    @property
    def action_space(self) -> Any: ...

    def reset(self, *, seed: int | None = None) -> tuple[Any, Any]: ...

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]: ...
