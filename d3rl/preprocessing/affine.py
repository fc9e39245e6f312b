"""Scalers that shift and stretch each feature by its own statistics."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch

from d3rl.core import devices, trees
from d3rl.core.notices import warn
from d3rl.dataset.spaces import Bounds
from d3rl.preprocessing import statistics
from d3rl.preprocessing.base import BuiltInScaler, Values
from d3rl.types import NDArray

S = TypeVar("S", bound="AffineScaler")

FLOAT32_EPS = float(np.finfo(np.float32).eps)
FLOAT32_TINY = float(np.finfo(np.float32).tiny)
_UNBOUNDED = 1e30  # some envs write "no bound" as the largest float32


@dataclass
class AffineScaler(BuiltInScaler):
    """Computes (x - centre) / width, separately for each array of a tuple or dict."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self._fitted if self.built else ():
            value = trees.as_arrays(getattr(self, name))
            setattr(self, name, trees.apply(lambda x: np.array(x, dtype=np.float64), value))

    @abstractmethod
    def _centre_and_width(self, first: NDArray, second: NDArray) -> tuple[NDArray, NDArray]:
        """Return the centre and the width, given an array's statistics in ``_fitted``'s order."""

    def _forward(self, x: Any) -> Any:
        def scale(part: Any, centre: NDArray, width: NDArray) -> Any:
            return (part - like(centre, part)) / like(usable_width(width), part)

        return self._map(scale, x)

    def _backward(self, x: Any) -> Any:
        def unscale(part: Any, centre: NDArray, width: NDArray) -> Any:
            return part * like(width, part) + like(centre, part)

        return self._map(unscale, x)

    def _map(self, function: Callable[[Any, Any, Any], Any], x: Any) -> Any:
        def of_part(part: Any, first: NDArray, second: NDArray) -> Any:
            centre, width = self._centre_and_width(first, second)
            if centre.shape != part.shape[1:] and not _broadcasts(centre.shape, part.shape):
                raise ValueError(
                    f"{type(self).__name__} has statistics of shape {centre.shape}, "
                    f"which do not fit a batch of shape {tuple(part.shape)}."
                )
            return function(part, centre, width)

        return trees.apply(of_part, x, *[getattr(self, name) for name in self._fitted])

    def _warn_of_rounding(self, centre: Any, spread: Any) -> None:
        lost = trees.apply(lambda c, s: (s > 0) & (s < 100 * FLOAT32_EPS * abs(c)), centre, spread)
        warn_of_features(
            lost,
            self._scales,
            "vary too little, relative to their size, for the float32 that training uses. "
            "Subtract an offset from them before you build the dataset.",
        )

    def serialize_to_dict(self) -> dict[str, Any]:
        # In JSON, a tuple of arrays would look like one array.
        marked = {name: mark_tuples(getattr(self, name)) for name in self._fitted}
        return super().serialize_to_dict() | marked

    @classmethod
    def deserialize_from_dict(cls: type[S], dict_config: Mapping[str, Any]) -> S:
        return super().deserialize_from_dict({k: _unmark(v) for k, v in dict_config.items()})


@dataclass
class MinMaxScaler(AffineScaler):
    """Maps [minimum, maximum] to [-1, 1]. A constant feature becomes 0, and is restored exactly."""

    _fitted = ("minimum", "maximum")

    minimum: Any = None
    maximum: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.built:
            trees.apply(_check_range, self.minimum, self.maximum)

    def _centre_and_width(self, first: NDArray, second: NDArray) -> tuple[NDArray, NDArray]:
        return (first + second) / 2, (second - first) / 2

    def _forward(self, x: Any) -> Any:
        return trees.apply(_without_overshoot, super()._forward(x), x, self.minimum, self.maximum)

    def _fit(self, values: Values) -> None:
        self.minimum, self.maximum = statistics.extremes(chain.from_iterable(values))
        self._warn_of_rounding(self.minimum, trees.apply(np.subtract, self.maximum, self.minimum))

    def _fit_bounds(self, bounds: Bounds) -> None:
        low, high = trees.apply(lambda x: x.astype(np.float64), tuple(bounds))
        free = trees.apply(lambda a, b: (a < -_UNBOUNDED) | (b > _UNBOUNDED), low, high)
        warn_of_features(free, self._scales, "have no bounds in the env and are left unscaled.")
        self.minimum = trees.apply(lambda f, x: np.where(f, -1.0, x), free, low)
        self.maximum = trees.apply(lambda f, x: np.where(f, 1.0, x), free, high)


def warn_of_features(flags: Any, root: str, problem: str) -> None:
    """Warn that the flagged features have ``problem``, once for each array in ``flags``."""
    for name, flagged in trees.named_leaves(flags, root):
        if len(features := np.flatnonzero(flagged)):
            more = f" and {len(features) - 8} more" if len(features) > 8 else ""
            warn(f"The features {features[:8].tolist()}{more} of the {name} {problem}")


def usable_width(width: NDArray) -> NDArray:
    """Return 1 in place of the width of a constant feature, which is then only shifted."""
    return np.asarray(width + (abs(width) < FLOAT32_TINY))


def _check_range(low: NDArray, high: NDArray) -> None:
    if not np.all(np.isfinite(low) & np.isfinite(high) & (low <= high)):
        raise ValueError("minimum and maximum must be finite, and in that order.")


def _without_overshoot(scaled: Any, raw: Any, low: NDArray, high: NDArray) -> Any:
    """Clip ``scaled`` to [-1, 1] where ``raw`` is in its range, so that the excess is rounding."""
    where: Any = torch.where if isinstance(raw, torch.Tensor) else np.where
    return where((raw >= like(low, raw)) & (raw <= like(high, raw)), scaled.clip(-1, 1), scaled)


def _broadcasts(ours: tuple[int, ...], theirs: tuple[int, ...]) -> bool:
    return all(a in (1, b) for a, b in zip(reversed(ours), reversed(theirs), strict=False))


def like(constant: NDArray, x: Any) -> Any:
    """Return ``constant`` as an array or tensor with the dtype and the device of ``x``."""
    if isinstance(x, torch.Tensor):
        return devices.constant_like(constant, x)
    return constant.astype(x.dtype)


def mark_tuples(value: Any) -> Any:
    """Return a tree of arrays as JSON values, with each tuple and dict labelled as such."""
    if isinstance(value, tuple):
        return {"tuple": [mark_tuples(part) for part in value]}
    if isinstance(value, dict):
        return {"dict": {key: mark_tuples(part) for key, part in value.items()}}
    return None if value is None else np.asarray(value).tolist()


def _unmark(value: Any) -> Any:
    if isinstance(value, Mapping) and "tuple" in value:
        return tuple(map(_unmark, value["tuple"]))
    if isinstance(value, Mapping) and "dict" in value:
        return {key: _unmark(part) for key, part in value["dict"].items()}
    return np.array(value) if isinstance(value, list) else value
