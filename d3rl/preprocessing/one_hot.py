"""The scaler of observations that are categories, such as the index of a state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from d3rl.core import limits, trees
from d3rl.dataset import EpisodeBase, TrajectorySlicerProtocol, TransitionPickerProtocol
from d3rl.preprocessing.affine import like
from d3rl.preprocessing.observations import ObservationScaler
from d3rl.types import GymEnv, NDArray, Shape


class _Flags(NamedTuple):
    """The encoding of one array: flag ``i`` is 1 if element ``elements[i]`` is ``values[i]``."""

    sizes: NDArray
    starts: NDArray
    elements: NDArray
    values: NDArray

    @classmethod
    def of(cls, sizes: Any, starts: Any) -> "_Flags":
        sizes, starts = np.broadcast_arrays(np.atleast_1d(sizes), starts)
        if sizes.dtype.kind != "i" or sizes.min() < 1 or sizes.sum(None, float) > limits.MAX_FLAGS:
            raise ValueError(
                f"The sizes of an array must be whole numbers from 1 that add up to at most "
                f"{limits.MAX_FLAGS:,}, but they are {sizes.tolist()!s:.80}."
            )
        values = np.concatenate(list(map(np.arange, starts.flat, (starts + sizes).flat)))
        return cls(sizes, starts, np.arange(sizes.size).repeat(sizes.ravel()), values)

    def encode(self, x: Any) -> Any:
        rows = x.reshape(*x.shape[: x.ndim - self.sizes.ndim], self.sizes.size)
        if isinstance(rows, np.ndarray):
            return (rows[..., self.elements] == self.values).astype(np.float32)
        if self.sizes.size > 1:  # a single element is broadcast
            rows = rows.index_select(-1, torch.as_tensor(self.elements, device=x.device))
        return (rows.float() == like(self.values, rows.float())).float()


@dataclass
class OneHotObservationScaler(ObservationScaler, type_name="one_hot"):
    """Replaces each category by one flag for each of its values. The networks are built wider.

    It is the default for the ``Discrete`` and ``MultiDiscrete`` parts of an observation.

    Args:
        sizes: An entry for each array of the observation, with a dict's in the order of the sorted
            keys. It is the number of values, or nested lists of such numbers in the array's shape.
            The entry of an array that holds no categories is ``None``.
        starts: The lowest values, in the same form. By default they are 0.
        others: The scaler of the remaining arrays. It is given whole observations.
    """

    sizes: Sequence[Any] = field(default_factory=list)
    starts: Sequence[Any] | None = None
    others: ObservationScaler | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = zip(self.sizes, self.starts or [0] * len(self.sizes), strict=True)
        self._flags = [None if n is None else _Flags.of(n, start) for n, start in pairs]

    @property
    def built(self) -> bool:
        return self.others is None or self.others.built

    def fit_with_transition_picker(
        self, episodes: Sequence[EpisodeBase], transition_picker: TransitionPickerProtocol
    ) -> None:
        if self.others:
            self.others.fit_with_transition_picker(episodes, transition_picker)

    def fit_with_trajectory_slicer(
        self, episodes: Sequence[EpisodeBase], trajectory_slicer: TrajectorySlicerProtocol
    ) -> None:
        if self.others:
            self.others.fit_with_trajectory_slicer(episodes, trajectory_slicer)

    def fit_with_env(self, env: GymEnv) -> None:
        if self.others:
            self.others.fit_with_env(env)

    def transform(self, x: Any) -> Any:
        return self._encoded(x, "transform")

    def transform_numpy(self, x: Any) -> Any:
        return self._encoded(trees.as_arrays(x), "transform_numpy")

    def reverse_transform(self, x: Any) -> Any:
        raise NotImplementedError("One-hot observations are not converted back.")

    reverse_transform_numpy = reverse_transform

    def check(self, x: Any) -> None:
        """Raise if raw arrays hold an unknown category. 0 passes, since batches pad with it."""
        for flags, (name, array) in zip(self._flags, trees.named_leaves(x, "x"), strict=True):
            if flags is None or not isinstance(array, np.ndarray):  # a GPU would have to wait
                continue
            low, high = flags.starts, flags.starts + flags.sizes - 1
            if (wrong := (array != array.round().clip(low, high)) & (array != 0)).any():
                raise ValueError(
                    f"The observation {name} has {array[wrong][0]}, but the model knows only the "
                    f"categories from {low.squeeze()} to {high.squeeze()}."
                )

    def _encoded(self, x: Any, method: str) -> Any:
        is_needed = self.others and None in self._flags
        scaled = getattr(self.others, method)(x) if is_needed else x
        parts = zip(self._flags, trees.leaves(x), trees.leaves(scaled), strict=True)
        return trees.structure(x).unflatten(f.encode(raw) if f else new for f, raw, new in parts)


def network_shape(scaler: object, shape: Shape) -> Shape:
    """Return the shape that ``scaler`` gives to a raw observation of ``shape``."""
    if not isinstance(scaler, OneHotObservationScaler):
        return shape
    rows, structure = trees.flatten_shape(shape)
    if len(rows) != len(scaler.sizes) or raw_shape(scaler, shape) != trees.as_shape(shape):
        raise ValueError(
            f"OneHotObservationScaler has the sizes {scaler.sizes!s:.80}, but needs an entry of "
            f"each of the shapes {rows}. Give None for an array that holds no categories."
        )
    pairs = zip(scaler._flags, rows, strict=True)
    return trees.as_shape(structure.unflatten(f.values.shape if f else row for f, row in pairs))


def raw_shape(scaler: object, shape: Shape) -> Shape:
    """The inverse of ``network_shape``."""
    if not isinstance(scaler, OneHotObservationScaler):
        return shape
    rows, structure = trees.flatten_shape(shape)
    pairs = zip(scaler._flags, rows, strict=True)
    return trees.as_shape(structure.unflatten(f.sizes.shape if f else row for f, row in pairs))
