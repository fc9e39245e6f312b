"""The scaler interface, and the fitting and mapping that the built-in scalers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from d3rl.core import trees
from d3rl.core.configs import Serializable
from d3rl.dataset import EpisodeBase, TrajectorySlicerProtocol, TransitionPickerProtocol
from d3rl.dataset.pickers import picked_values
from d3rl.types import GymEnv

# The values to which a scaler is fitted: for each episode, its rows in chunks.
Values = Iterable[Iterable[Any]]


@dataclass
class Scaler(Serializable, ABC):
    """A transformation that is fitted once, and then maps batches (B, ...) to the same shape."""

    @abstractmethod
    def fit_with_transition_picker(
        self, episodes: Sequence[EpisodeBase], transition_picker: TransitionPickerProtocol
    ) -> None:
        """Fit the scaler to every transition that the picker makes of the episodes."""

    @abstractmethod
    def fit_with_trajectory_slicer(
        self, episodes: Sequence[EpisodeBase], trajectory_slicer: TrajectorySlicerProtocol
    ) -> None:
        """Fit the scaler to every step of the episodes, as the slicer presents it."""

    @abstractmethod
    def fit_with_env(self, env: GymEnv) -> None:
        """Fit the scaler to the env's spaces. Raise ``NotImplementedError`` if it needs data."""

    @abstractmethod
    def transform(self, x: Any) -> Any:
        """Return a batch of tensors, scaled."""

    @abstractmethod
    def reverse_transform(self, x: Any) -> Any:
        """Undo ``transform``."""

    @abstractmethod
    def transform_numpy(self, x: Any) -> Any:
        """Return a batch of NumPy arrays, scaled."""

    @abstractmethod
    def reverse_transform_numpy(self, x: Any) -> Any:
        """Undo ``transform_numpy``."""

    @property
    @abstractmethod
    def built(self) -> bool:
        """Whether the scaler has its statistics, either fitted or given."""


@dataclass
class BuiltInScaler(Scaler):
    """The base of d3rl's own scalers.

    A subclass defines ``_fit``, ``_forward`` and ``_backward``. The last two take arrays and
    tensors alike.
    """

    _scales: ClassVar[str]  # "observation", "action" or "reward"
    _fitted: ClassVar[tuple[str, ...]] = ()  # the fields that fitting sets

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [name for name in self._fitted if getattr(self, name) is not None]
        if given and not self.built:
            names = " and ".join(self._fitted)
            raise ValueError(f"Give {type(self).__name__} both {names}, or neither to fit them.")

    @property
    def built(self) -> bool:
        return all(getattr(self, name) is not None for name in self._fitted)

    def fit_with_transition_picker(
        self, episodes: Sequence[EpisodeBase], transition_picker: TransitionPickerProtocol
    ) -> None:
        self._fit(picked_values(transition_picker, episode, self._scales) for episode in episodes)

    def fit_with_trajectory_slicer(
        self, episodes: Sequence[EpisodeBase], trajectory_slicer: TrajectorySlicerProtocol
    ) -> None:
        windows = (trajectory_slicer(e, e.size() - 1, e.size()) for e in episodes)
        self._fit([trees.as_arrays(getattr(w, self._scales + "s"))] for w in windows)

    def fit_with_env(self, env: GymEnv) -> None:
        if self._fitted:
            raise NotImplementedError(
                f"{type(self).__name__} cannot be fitted from an env. Fit it on logged data, "
                f"or give it {' and '.join(self._fitted)}."
            )

    def transform(self, x: Any) -> Any:
        return self._forward(self._ready(x))

    def reverse_transform(self, x: Any) -> Any:
        return self._backward(self._ready(x))

    def transform_numpy(self, x: Any) -> Any:
        return self._forward(self._ready(trees.as_arrays(x)))

    def reverse_transform_numpy(self, x: Any) -> Any:
        return self._backward(self._ready(trees.as_arrays(x)))

    def _fit(self, values: Values) -> None:
        """Set the fields in ``_fitted``."""

    @abstractmethod
    def _forward(self, x: Any) -> Any: ...

    @abstractmethod
    def _backward(self, x: Any) -> Any: ...

    def _ready(self, x: Any) -> Any:
        if not self.built:
            raise ValueError(
                f"{type(self).__name__} is not fitted. Train with fit(), load a trained model, "
                f"or give it {' and '.join(self._fitted)}."
            )
        return trees.apply(_as_float, tuple(x) if isinstance(x, list) else x)


def _as_float(x: Any) -> Any:
    """Return ``x`` as float32 or float64. Integers would wrap around, and float16 overflow."""
    if isinstance(x, torch.Tensor):
        return x if x.dtype == torch.float64 else x.float()
    return x if x.dtype == np.float32 else x.astype(np.result_type(x.dtype, np.float32), copy=False)
