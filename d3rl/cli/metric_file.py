"""Reading the CSV file of one metric, as ``FileAdapter`` writes it."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from d3rl.core.notices import warn
from d3rl.logging.run_folder import GRADIENT_HEADER
from d3rl.types import NDArray

NO_METRICS = "{} holds no metrics. Pass the folder of one run, with its loss.csv."


class GradientFileError(ValueError):
    """The file holds a parameter's gradient statistics, not a metric."""


class Curve(NamedTuple):
    """A metric's file and its three columns, each (N,). A value that was not finite is NaN."""

    path: Path
    epochs: NDArray
    steps: NDArray
    values: NDArray


def read_curve(path: Path) -> Curve:
    """Read a file whose rows are ``epoch,step,value``, with or without a header."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text))]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path} is not a CSV file in UTF-8, such as a run's loss.csv.") from error
    lines = [(number, row) for number, row in enumerate(rows, 1) if any(row)]
    first = [cell.lower() for cell in lines[0][1]] if lines else []
    if first == GRADIENT_HEADER.strip().split(","):
        raise GradientFileError(f"{path} holds gradients. Pass a metric's file, such as loss.csv.")
    if first[:2] == ["epoch", "step"]:
        del lines[0]
    if not lines:
        raise ValueError(f"{path} has no rows yet. The first comes at the end of an epoch.")

    table = np.array([_numbers(row, f"{path}, line {number}") for number, row in lines])
    epochs, steps, values = table.T
    if (finite := np.isfinite(values)).sum() < len(values):
        warn(f"{path}: {np.sum(~finite)} of {len(values)} values are not finite, and are left out.")
    if np.any(np.diff(steps) < 0):
        warn(f"{path}: the steps go backwards, so it may hold several runs.")
    return Curve(path, epochs, steps, np.where(finite, values, np.nan))


def curves_in(folder: Path) -> Iterator[Curve]:
    """Yield the metrics in a run's folder, sorted by file name. Other CSV files are skipped."""
    for path in sorted(folder.glob("*.csv")):
        try:
            yield read_curve(path)
        except GradientFileError:
            continue
        except ValueError as error:  # users keep their own tables in run folders too
            warn(f"Not drawn: {error}")


def _numbers(row: list[str], where: str) -> tuple[float, float, float]:
    with suppress(ValueError):
        epoch, step, value = map(float, row[:3])
        if epoch.is_integer() and step.is_integer() and not any(row[3:]):
            return epoch, step, value
    raise ValueError(
        f"{where}: expected epoch,step,value with commas between them, as in 1,1000,0.25, "
        f"but got {','.join(row):.80}"
    )
