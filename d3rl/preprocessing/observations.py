"""Observation scalers. Each takes an array, or scales every array of a tuple or dict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch

from d3rl.core import trees
from d3rl.core.auto import auto
from d3rl.core.configs import register
from d3rl.core.rules import NonNegative
from d3rl.dataset import (
    Episode,
    EpisodeBase,
    PartialTrajectory,
    TrajectorySlicerProtocol,
    Transition,
    TransitionPickerProtocol,
)
from d3rl.dataset.components import final_observation_of
from d3rl.dataset.pickers import gathers_batches
from d3rl.dataset.spaces import observation_bounds, one_copy
from d3rl.preprocessing import statistics
from d3rl.preprocessing.affine import (
    FLOAT32_EPS,
    AffineScaler,
    MinMaxScaler,
    like,
    mark_tuples,
    usable_width,
    warn_of_features,
)
from d3rl.preprocessing.base import BuiltInScaler, Scaler, Values
from d3rl.types import GymEnv, NDArray

_MID_GREY = 127.5
_FLOAT64_NOISE = 1e-12  # the rounding error of a float64 difference that should be 0


@dataclass
class ObservationScaler(Scaler, kind="observation scaler"):
    """The base of scalers for observations (B, ...)."""

    _scales = "observation"


def register_observation_scaler(cls: type[ObservationScaler]) -> None:
    """Register a subclass under its ``get_type()``, so that models which use it can be loaded."""
    register(cls)


@dataclass
class PixelObservationScaler(BuiltInScaler, ObservationScaler, type_name="pixel"):
    """Divides by 255. In a tuple or dict, only the images (B, C, H, W) are scaled."""

    def _forward(self, x: Any) -> Any:
        return self._map_images(lambda image: image / 255.0, x)

    def _backward(self, x: Any) -> Any:
        def to_levels(image: Any) -> Any:
            levels = image * 255.0
            return levels.round().long() if isinstance(levels, torch.Tensor) else levels

        return self._map_images(to_levels, x)

    def _map_images(self, function: Any, x: Any) -> Any:
        if trees.structure(x) == trees.LEAF:
            return function(x)
        return trees.apply(lambda part: function(part) if part.ndim >= 4 else part, x)


@dataclass
class IgnoresConstants(AffineScaler):
    """Gives 0 for each feature that was constant during fitting, whatever its later value.

    A network has learned nothing about such a feature, so passing on a change could only do harm.

    Args:
        gain: Multiplies the scaled features, and is shaped like the statistics. Fitting sets it
            to 0 for the constant features, if there are any.
    """

    gain: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gain is not None:
            self.gain = trees.apply(lambda x: np.array(x, np.float64), trees.as_arrays(self.gain))

    @property
    def ignores_some(self) -> bool:
        """Whether the scaler ignores any feature."""
        return any((part == 0).any() for part in trees.leaves(self.gain))

    def heeding(self, found: "StandardObservationScaler | None") -> "IgnoresConstants":
        """Return a copy that stops ignoring the features which have other values in new data.

        ``found`` is a scaler that was fitted to the new data. Without ``found``, the copy ignores
        no feature. A change in such a feature is divided by the feature's old magnitude, or by 1
        if that is larger.
        """
        fitted = [getattr(self, name) for name in self._fitted]

        def new_gain(gain: NDArray, first: NDArray, second: NDArray, *moments: NDArray) -> NDArray:
            centre, width = self._centre_and_width(first, second)
            distance = abs(moments[0] - centre) + moments[1] if moments else np.inf
            heeded = (gain == 0) & ~_is_constant(centre, distance)
            return np.where(heeded, usable_width(width) / np.maximum(abs(centre), 1), gain)

        moments = (found.mean, found.std) if found else ()
        return replace(self, gain=trees.apply(new_gain, self.gain, *fitted, *moments))

    def serialize_to_dict(self) -> dict[str, Any]:
        values = super().serialize_to_dict()
        del values["gain"]
        return values if self.gain is None else values | {"gain": mark_tuples(self.gain)}

    def _ignore_constants(self, centre: Any, spread: Any) -> None:
        gain = trees.apply(lambda c, s: np.where(_is_constant(c, s), 0.0, 1.0), centre, spread)
        self.gain = None if all(part.all() for part in trees.leaves(gain)) else gain

    def _forward(self, x: Any) -> Any:
        scaled = super()._forward(x)
        if self.gain is None:
            return scaled
        return trees.apply(lambda part, gain: part * like(gain, part), scaled, self.gain)

    def _backward(self, x: Any) -> Any:
        if self.gain is not None:
            x = trees.apply(lambda part, gain: part / like(gain + (gain == 0), part), x, self.gain)
        return super()._backward(x)


def _is_constant(centre: NDArray, spread: Any) -> NDArray:
    """Return whether each feature varies only by rounding.

    The tolerance stops growing at a magnitude of 1e4, or a timestamp would pass for a constant.
    """
    rounding = FLOAT32_EPS * np.minimum(abs(centre), 1e4) + _FLOAT64_NOISE * (1 + abs(centre))
    return np.asarray(spread <= rounding)


@dataclass
class MinMaxObservationScaler(
    IgnoresConstants, MinMaxScaler, ObservationScaler, type_name="min_max"
):
    """Maps observations from [``minimum``, ``maximum``] to [-1, 1].

    Both bounds are shaped like one observation, and are fitted if you leave them out. A value
    outside the bounds is not clipped.
    """

    def fit_with_env(self, env: GymEnv) -> None:
        self._fit_bounds(observation_bounds(env))

    def _fit(self, values: Values) -> None:
        super()._fit(values)
        self._ignore_constants(self.minimum, trees.apply(np.subtract, self.maximum, self.minimum))


@dataclass
class StandardObservationScaler(IgnoresConstants, ObservationScaler, type_name="standard"):
    """Computes (x - ``mean``) / (``std`` + ``eps``).

    Both statistics are shaped like one observation, and are fitted if you leave them out.
    """

    _fitted = ("mean", "std")

    mean: Any = None
    std: Any = None
    eps: NonNegative = 1e-3

    def _centre_and_width(self, first: NDArray, second: NDArray) -> tuple[NDArray, NDArray]:
        return first, second + self.eps

    def _fit(self, values: Values) -> None:
        self.mean, self.std = self._moments(chain.from_iterable(values))
        self._ignore_constants(self.mean, self.std)
        # The mean's own rounding leaves a trace of spread in a constant feature.
        spread = trees.apply(lambda m, s: s * (s > 1e-12 * np.abs(m)), self.mean, self.std)
        self._warn_of_rounding(self.mean, spread)
        warn_of_features(
            trees.apply(lambda s: (s > 0) & (s < self.eps), spread),
            "observation",
            f"vary by less than eps={self.eps}, so they stay small. Lower eps to scale them up.",
        )

    def _moments(self, chunks: Iterable[Any]) -> tuple[Any, Any]:
        return statistics.moments(chunks)


@dataclass
class AutoObservationScaler(StandardObservationScaler, type_name="auto"):
    """The default scaler. It maps uint8 images (C, H, W) to [-1, 1], and standardises the rest.

    Any other image, such as a depth map, is standardised as a whole. A feature of 0s and 1s is
    divided by 0.5, since its own standard deviation would make a rare 1 huge.
    """

    eps: NonNegative = auto(0.0)  # a resumed run keeps the eps that it was saved with

    def _fit(self, values: Values) -> None:
        self.eps = float(self.eps)
        super()._fit(values)

    def shrinking_only(self) -> "AutoObservationScaler":
        """Return a copy that only divides each feature by its root mean square, if that exceeds 1.

        The copy shifts no feature. The uint8 images are scaled as before.
        """

        def of_part(mean: NDArray, std: NDArray) -> NDArray:
            if mean.ndim == 0 and mean == _MID_GREY:
                return np.stack([mean, std])
            return np.stack([0 * mean, np.maximum(np.hypot(mean, std), 1)])

        mean, std = _unstacked(trees.apply(of_part, self.mean, self.std))
        return replace(self, mean=mean, std=std, gain=None)

    def _moments(self, chunks: Iterable[Any]) -> tuple[Any, Any]:
        rest = iter(chunks)
        first = list(islice(rest, 1))
        moments = super()._moments(trees.apply(_for_moments, chunk) for chunk in chain(first, rest))

        def of_part(example: NDArray, mean: NDArray, std: NDArray) -> NDArray:
            if example.ndim != 4:
                # Only a feature of 0s and 1s has the variance mean * (1 - mean).
                is_flag = np.isclose(std**2, mean * (1 - mean), atol=0) & ~_is_constant(mean, std)
                return np.stack([mean, np.where(is_flag, 0.5, std)])
            if example.dtype == np.uint8:
                return np.array([_MID_GREY, _MID_GREY - self.eps])
            return np.array([mean.mean(), np.sqrt((std**2).mean() + mean.var())])

        return _unstacked(trees.apply(of_part, first[0], *moments))


def _unstacked(pairs: Any) -> tuple[Any, Any]:
    """Return a tree of arrays (2, ...) as two trees."""
    first, second = (trees.apply(lambda x, i=i: np.asarray(x[i]), pairs) for i in (0, 1))
    return first, second


def _for_moments(part: NDArray) -> NDArray:
    """Return zeros in place of uint8 images, whose range is known without reading them."""
    return np.zeros((len(part), 1)) if part.ndim == 4 and part.dtype == np.uint8 else part


@dataclass
class TupleObservationScaler(ObservationScaler, type_name="tuple"):
    """Applies one scaler to each part of a tuple, or of a dict in the order of its sorted keys.

    Fitting skips the scalers that are already built.
    """

    observation_scalers: Sequence[ObservationScaler] = field(default_factory=list)

    @property
    def built(self) -> bool:
        return all(scaler.built for scaler in self.observation_scalers)

    def fit_with_transition_picker(
        self, episodes: Sequence[EpisodeBase], transition_picker: TransitionPickerProtocol
    ) -> None:
        def pick(i: int, episode: EpisodeBase, index: int) -> Transition:
            whole = transition_picker(episode, index)
            now, then = self._parts(whole.observation), self._parts(whole.next_observation)
            return replace(whole, observation=now[i], next_observation=then[i])

        for i, scaler in self._unbuilt():
            if gathers_batches(transition_picker):
                parts = [self._episode_part(episode, i) for episode in episodes]
                scaler.fit_with_transition_picker(parts, transition_picker)
            else:
                scaler.fit_with_transition_picker(episodes, partial(pick, i))

    def fit_with_trajectory_slicer(
        self, episodes: Sequence[EpisodeBase], trajectory_slicer: TrajectorySlicerProtocol
    ) -> None:
        def cut(i: int, episode: EpisodeBase, end_index: int, size: int) -> PartialTrajectory:
            whole = trajectory_slicer(episode, end_index, size)
            return replace(whole, observations=self._parts(whole.observations)[i])

        for i, scaler in self._unbuilt():
            scaler.fit_with_trajectory_slicer(episodes, partial(cut, i))

    def fit_with_env(self, env: GymEnv) -> None:
        for i, scaler in self._unbuilt():
            one = one_copy(env)
            space = self._parts(getattr(one.observation_space, "spaces", None))[i]
            part = SimpleNamespace(
                observation_space=space, action_space=one.action_space, step=one.step
            )
            scaler.fit_with_env(cast(GymEnv, part))

    def transform(self, x: Any) -> Any:
        return self._each("transform", x)

    def reverse_transform(self, x: Any) -> Any:
        return self._each("reverse_transform", x)

    def transform_numpy(self, x: Any) -> Any:
        return self._each("transform_numpy", x)

    def reverse_transform_numpy(self, x: Any) -> Any:
        return self._each("reverse_transform_numpy", x)

    def _each(self, method: str, x: Any) -> Any:
        pairs = zip(self.observation_scalers, self._parts(x), strict=True)
        parts = tuple(getattr(scaler, method)(part) for scaler, part in pairs)
        return dict(zip(sorted(x), parts, strict=True)) if isinstance(x, dict) else parts

    def _parts(self, x: Any) -> Sequence[Any]:
        parts = [x[key] for key in sorted(x)] if isinstance(x, dict) else x
        if not isinstance(parts, (tuple, list)) or len(parts) != len(self.observation_scalers):
            raise ValueError(
                f"TupleObservationScaler has {len(self.observation_scalers)} scalers, "
                "so the observations must be a tuple or dict with as many parts."
            )
        return parts

    def _unbuilt(self) -> Iterator[tuple[int, ObservationScaler]]:
        return ((i, s) for i, s in enumerate(self.observation_scalers) if not s.built)

    def _episode_part(self, episode: EpisodeBase, i: int) -> Episode:
        final = final_observation_of(episode)
        return Episode(
            self._parts(episode.observations)[i],
            episode.actions,
            episode.rewards,
            episode.terminated,
            final_observation=None if final is None else self._parts(final)[i],
        )
