"""Type aliases of the public API."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
import torch

__all__ = [
    "DType",
    "Float32NDArray",
    "GymEnv",
    "Int32NDArray",
    "NDArray",
    "Observation",
    "ObservationSequence",
    "Shape",
    "TorchObservation",
    "UInt8NDArray",
]

NDArray: TypeAlias = npt.NDArray[Any]
Float32NDArray: TypeAlias = npt.NDArray[np.float32]
Int32NDArray: TypeAlias = npt.NDArray[np.int32]
UInt8NDArray: TypeAlias = npt.NDArray[np.uint8]
DType: TypeAlias = npt.DTypeLike
Observation: TypeAlias = NDArray | Sequence["Observation"] | Mapping[str, "Observation"]
ObservationSequence: TypeAlias = Observation  # each array has a leading axis of steps
TorchObservation: TypeAlias = (
    torch.Tensor | Sequence["TorchObservation"] | Mapping[str, "TorchObservation"]
)
Shape: TypeAlias = Sequence[int] | Sequence["Shape"] | Mapping[str, "Shape"]
PathLike: TypeAlias = str | os.PathLike[str]


class GymEnv(Protocol):
    """An environment of gymnasium, or of gym 0.26."""

    @property
    def observation_space(self) -> Any: ...

    @property
    def action_space(self) -> Any: ...

    def reset(self, *, seed: int | None = None) -> tuple[Any, Any]: ...

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]: ...
