"""A chart's axis, which maps values to positions in percent, and labels round numbers."""

import math
from typing import NamedTuple

import numpy as np

from d3rl.types import NDArray

_LARGEST = 1e300  # the difference of two such numbers is still finite
_FINEST = 1e-9  # a range below this fraction of the values' size is rounding noise
_PADDING = 0.04


class Tick(NamedTuple):
    """A label, and its position along the axis in percent."""

    place: float
    label: str


class Axis:
    """An axis that spans all finite ``values``.

    Args:
        values: The numbers that must be in view.
        n_ticks: The approximate number of labels.
        may_be_log: Whether to use a log scale if the values are positive and span more than three
            powers of ten.
        whole: Whether to label only integers.
    """

    def __init__(
        self, values: NDArray, n_ticks: int = 4, may_be_log: bool = False, whole: bool = False
    ) -> None:
        known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        self.log = bool(may_be_log and 0 < known.min() < known.max() / 1000)
        self._n_ticks, self._whole = n_ticks, whole or self.log
        low, high = map(float, self._scaled(np.array([known.min(), known.max()])))
        size = max(abs(low), abs(high))
        if high - low > max(_FINEST * size, 1 / _LARGEST):
            padding = _PADDING * (high - low)
        else:
            padding = size / 10 if size > 1 / _LARGEST else 1.0
        self._low, self._high = low - padding, high + padding

    def place(self, values: NDArray | float) -> NDArray:
        """Return the positions of ``values``, from 0 to 100.

        A value outside the axis goes to the nearer end, and NaN stays NaN.
        """
        return self._percent(self._scaled(np.asarray(values, np.float64)))

    def ticks(self) -> list[Tick]:
        """Return evenly spaced labels, whose step is 1, 2 or 5 times a power of ten."""
        rough = (self._high - self._low) / (self._n_ticks + 1)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
        step = max(step, 1) if self._whole else step
        marks = step * np.arange(math.ceil(self._low / step), math.floor(self._high / step) + 1)
        labels = [_short(10.0**mark if self.log else mark) for mark in marks.tolist()]
        return list(map(Tick, self._percent(marks).tolist(), labels))

    def _scaled(self, values: NDArray) -> NDArray:
        values = np.clip(values, 1 / _LARGEST if self.log else -_LARGEST, _LARGEST)
        return np.log10(values) if self.log else values

    def _percent(self, scaled: NDArray) -> NDArray:
        inside = np.clip(scaled, self._low, self._high)
        return np.asarray(np.round((inside - self._low) / (self._high - self._low) * 100, 2))


def _short(x: float) -> str:
    """Return ``x`` as a short label, such as "20k" or "1e-5"."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(x) < 1000 * size and len(text := f"{x / size:.12g}") <= 4:
            return text + suffix
    if x == 0 or 1e-3 <= abs(x) < 1e9:
        return f"{x:,.12g}"
    mantissa, exponent = f"{x:.11e}".split("e")
    return f"{float(mantissa):.12g}e{int(exponent)}"
