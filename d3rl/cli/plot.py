"""``d3rl plot`` and ``d3rl plot-all``."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np

from d3rl.cli.metric_file import NO_METRICS, curves_in, read_curve
from d3rl.cli.options import FILE, FOLDER, NEW_FILE, Output, prints_output
from d3rl.cli.stats import as_text, summary
from d3rl.core.extras import require
from d3rl.core.files import atomic_path
from d3rl.logging.run_folder import PARAMS_FILE, RunFolder
from d3rl.tune.settings import read_file
from d3rl.types import NDArray

# Between two dollar signs, a user's text would otherwise be read as a formula.
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
_PANEL_INCHES = (4, 3)

_title_option = click.option("--title", help="The title of the figure.")
_save_option = click.option("--save", type=NEW_FILE, help="Write this image, and open no window.")


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=FILE)
@click.option("--window", type=click.IntRange(1), default=1, help="Rows in the moving average.")
@click.option("--show-steps", is_flag=True, help="Put steps on the x-axis, not epochs.")
@click.option("--show-max", is_flag=True, help="Draw a line at the highest logged value.")
@click.option("--label", "labels", multiple=True, help="A name in the legend; one for each file.")
@click.option("--xlim", nargs=2, type=float, help="The ends of the x-axis.")
@click.option("--ylim", nargs=2, type=float, help="The ends of the y-axis.")
@_title_option
@click.option("--ylabel", default="value", help="The name of the y-axis.")
@_save_option
@prints_output
def plot(
    paths: tuple[Path, ...],
    window: int,
    show_steps: bool,
    show_max: bool,
    labels: tuple[str, ...],
    save: Path | None,
    **of_axes: Any,
) -> Output:
    """Draw the CSV files of metrics in one chart."""
    if labels and len(labels) != len(paths):
        raise ValueError(f"Give one --label for each of the {len(paths)} files, or none.")
    curves = [read_curve(path) for path in paths]
    results = [summary(curve) for curve in curves]
    peaks = [result["max_value"] for result in results if result["max_value"] is not None]

    with new_figure(save) as figure:
        axes = figure.subplots()
        for curve in curves:
            x = curve.steps if show_steps else curve.epochs
            _draw(axes, x, _moving_average(curve.values, window))
        # The names are set afterwards, because legend() drops any that starts with an underscore.
        legend = axes.legend(axes.lines, ["-"] * len(curves))
        for text, label in zip(legend.get_texts(), labels or paths, strict=True):
            text.set_text(str(label))
        if show_max and peaks:
            axes.axhline(max(peaks), color="black", linestyle="dashed")
        axes.set(xlabel="steps" if show_steps else "epochs", **of_axes)
    return Output(results, "\n\n".join(map(as_text, results)))


@click.command()
@click.argument("path", type=FOLDER)
@_title_option
@_save_option
@prints_output
def plot_all(path: Path, title: str | None, save: Path | None) -> Output:
    """Draw every metric in a run's folder, and print the run's settings."""
    curves, params_file = list(curves_in(path)), RunFolder(path).find(PARAMS_FILE)
    params = read_file(params_file) if params_file.exists() else {}
    if not curves:
        raise ValueError(NO_METRICS.format(path))
    columns = math.ceil(math.sqrt(len(curves)))
    rows = math.ceil(len(curves) / columns)

    with new_figure(save, figsize=np.multiply(_PANEL_INCHES, (columns, rows))) as figure:
        for number, curve in enumerate(curves, 1):
            axes = figure.add_subplot(rows, columns, number)
            _draw(axes, curve.epochs, curve.values)
            axes.set(title=curve.path.name, xlabel="epoch", ylabel="value")
        if title:
            figure.suptitle(title)
    return Output(params, "\n".join(f"{name}={value}" for name, value in params.items()))


def _moving_average(values: NDArray, window: int) -> NDArray:
    """Return the means of the last ``window`` values, ignoring NaNs. Each NaN stays a NaN."""
    known, ones = ~np.isnan(values), np.ones(min(window, len(values)))
    sums, counts = (np.convolve(x, ones)[: len(values)] for x in (np.nan_to_num(values), known))
    return np.asarray(np.divide(sums, counts, out=np.full(len(values), np.nan), where=known))


def _draw(axes: Any, x: NDArray, y: NDArray) -> None:
    axes.plot(x, y, marker="o" if len(x) == 1 else None)  # one point makes no line


@contextmanager
def new_figure(save: Path | None, **options: Any) -> Iterator[Any]:
    """Yield a figure. After the block it is written to ``save``, or else shown in a window."""
    pyplot = require("matplotlib.pyplot", "plot")
    with pyplot.rc_context(_PLAIN_TEXT):
        make = pyplot.Figure if save else pyplot.figure
        figure = make(layout="constrained", **options)
        if not save and figure.canvas.required_interactive_framework is None:
            pyplot.close(figure)
            raise ValueError("There is no screen to show the figure on. Add --save plot.png.")
        yield figure
        if save:
            target = save if save.suffix else save.with_suffix(".png")
            with atomic_path(target) as temporary:
                figure.savefig(temporary, format=target.suffix[1:])
        else:
            pyplot.show()
