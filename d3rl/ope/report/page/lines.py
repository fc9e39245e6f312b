"""Lays out a line chart for SVG."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from d3rl.ope.report.page.axis import Axis
from d3rl.types import NDArray

Series = tuple[NDArray, NDArray]  # x and y, each (N,)

_BUCKETS = 250


class Line(NamedTuple):
    """One curve of a chart. Positions are in percent, from the top left.

    Attributes:
        name: The curve's name.
        number: The number that labels the curve. It is the same in every chart of a page.
        path: The SVG path data of the curve.
        dots: The SVG path data of isolated points, which no line segment would show.
        badge: The position of the number, or ``None`` if the curve has no finite point.
        last: The curve's last value, as text.
    """

    name: str
    number: int
    path: str
    dots: str
    badge: tuple[float, float] | None
    last: str


class LineChart:
    """A chart of ``series`` by name, each numbered by its place in ``names``.

    If ``floor`` is given, the y axis is linear and always includes that value.
    """

    def __init__(
        self, series: Mapping[str, Series], names: Sequence[str], floor: float | None = None
    ) -> None:
        xs, ys = (np.concatenate(part, dtype=float) for part in zip(*series.values(), strict=True))
        self.n_missing = int(np.sum(~np.isfinite(ys)))
        self.x = Axis(xs, whole=True)
        self.y = Axis(ys, may_be_log=True) if floor is None else Axis(np.append(ys, floor))
        self.lines = [
            self._line(name, names.index(name) + 1, points, (index + 1) / (len(series) + 1))
            for index, (name, points) in enumerate(series.items())
        ]

    def _line(self, name: str, number: int, points: Series, badge_at: float) -> Line:
        last = f"{points[1][-1]:.6g}" if np.isfinite(points[1][-1]) else "not finite"
        steps, values = _thinned(points[0], np.where(np.isfinite(points[1]), points[1], np.nan))
        x, y = self.x.place(steps), 100 - self.y.place(values)
        known = np.flatnonzero(~np.isnan(y))
        if not known.size:
            return Line(name, number, "", "", None, last)
        stretches = [
            [f"{x[i]:g},{y[i]:g}" for i in stretch]
            for stretch in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
        ]
        path = "".join(f"M{' '.join(stretch)}" for stretch in stretches if len(stretch) > 1)
        dots = "".join(f"M{stretch[0]}h0" for stretch in stretches if len(stretch) == 1)
        badge = known[int(badge_at * len(known))]
        return Line(name, number, path, dots, (float(x[badge]), float(y[badge])), last)


def _thinned(x: NDArray, y: NDArray) -> Series:
    """Return a long curve with fewer points: its ends, and the extremes of each bucket.

    No spike is lost, and a bucket that has only NaN stays a gap.
    """
    if len(x) <= 2 * _BUCKETS:
        return x, y
    kept = {0, len(x) - 1}
    for start, stop in pairwise(np.linspace(0, len(x), _BUCKETS + 1).astype(int)):
        part = y[start:stop]
        offsets = [0] if np.isnan(part).all() else [np.nanargmin(part), np.nanargmax(part)]
        kept.update(int(start + offset) for offset in offsets)
    return x[sorted(kept)], y[sorted(kept)]
