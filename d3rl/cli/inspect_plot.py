"""The figure of ``d3rl inspect --plot``."""

from typing import Any

import numpy as np

from d3rl.cli.inspect_report import finite
from d3rl.constants import ActionSpace
from d3rl.datasets.summary import Summary, Thinned, action_labels
from d3rl.types import NDArray

_WIDTH_INCHES, _CHART_INCHES, _FRAME_INCHES = 13, 3.8, 2.2
_BINS = 30
_MOST_CAMERAS = 4
_MOST_TICKS = 32


def draw(figure: Any, summary: Summary, title: str) -> None:
    """Draw charts of the returns, lengths and actions, and a row of frames for each camera."""
    cameras = list(summary.frames.items())[:_MOST_CAMERAS]
    heights = [_CHART_INCHES, *[_FRAME_INCHES] * len(cameras)]
    figure.set_size_inches(_WIDTH_INCHES, sum(heights))
    figure.suptitle(title)
    charts, *strips = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]

    returns, lengths, actions = charts.subplots(1, 3, width_ratios=(1, 1, 1.4))
    if summary.has_rewards:
        _histogram(returns, summary.returns, "Returns", "return")
    else:
        returns.text(0.5, 0.5, "no rewards", ha="center", transform=returns.transAxes)
        returns.set(title="Returns", xticks=[], yticks=[])
    _histogram(lengths, summary.lengths, "Lengths", "steps")
    (_choices if summary.actions.space == ActionSpace.DISCRETE else _dimensions)(actions, summary)
    for strip, (name, frames) in zip(strips, cameras, strict=True):
        _frames(strip, name, frames)


def _histogram(axes: Any, values: NDArray, title: str, unit: str) -> None:
    values = finite(values)
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    bins: Any = _BINS
    if high - low <= 1e-6 * abs(high):  # too close together to be told apart
        bins = high + np.arange(-3.5, 4) * max(1, abs(high) / 100)
    elif high - low < _BINS and not (values % 1).any():
        bins = np.arange(low - 0.5, high + 1)
    axes.hist(values, bins, edgecolor="white", linewidth=0.5)
    axes.set(title=title, xlabel=unit, ylabel="episodes")
    axes.locator_params(axis="y", integer=True)


def _choices(axes: Any, summary: Summary) -> None:
    counts, labels = summary.action_counts, action_labels(summary.metadata)
    if summary.actions.size > _MOST_TICKS:
        axes.hist(list(counts), _BINS, weights=list(counts.values()))
    else:
        axes.bar(range(size := summary.actions.size), [counts[n] for n in range(size)])
        _name_ticks(axes, [labels.get(n, n) for n in range(size)])
    axes.set(title="Actions", xlabel="action", ylabel="steps")


def _dimensions(axes: Any, summary: Summary) -> None:
    columns = list(map(finite, np.array(summary.some_actions.rows, float).T))
    axes.boxplot(columns, positions=range(len(columns)), whis=(0, 100), manage_ticks=False)
    if len(columns) <= _MOST_TICKS:
        _name_ticks(axes, summary.names("actions"))
    axes.set(title="Actions: quartiles and extremes", xlabel="dimension")


def _name_ticks(axes: Any, names: list[Any]) -> None:
    texts = [str(name)[:20] for name in names]
    crowded = max(map(len, texts)) * len(texts) > 40
    axes.set_xticks(range(len(texts)), texts, rotation=90 * crowded, fontsize=9 - 2 * crowded)


def _frames(figure: Any, name: str, frames: Thinned) -> None:
    figure.suptitle(name, fontsize="medium")
    for axes, frame in zip(
        figure.subplots(1, len(frames.rows), squeeze=False)[0], frames.rows, strict=True
    ):
        if len(frame) == 3 and frame.dtype == np.uint8:
            axes.imshow(frame.transpose(1, 2, 0))
        else:
            axes.imshow(frame[-1].astype(float), cmap="gray")
        axes.set(xticks=[], yticks=[])
