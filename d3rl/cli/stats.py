"""``d3rl stats``."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from d3rl.cli.metric_file import Curve, read_curve
from d3rl.cli.options import FILE, Output, prints_output


@click.command()
@click.argument("path", type=FILE)
@prints_output
def stats(path: Path) -> Output:
    """Summarise a metric's CSV file, such as a run's loss.csv."""
    result = summary(read_curve(path))
    return Output(result, as_text(result))


def summary(curve: Curve) -> dict[str, Any]:
    """Return the last epoch and step, and the extremes and deviation of the finite values."""
    finite = curve.values[~np.isnan(curve.values)]
    statistics: dict[str, Any] = {"max_value": np.max, "min_value": np.min, "std_value": np.std}
    return {
        "file_name": str(curve.path),
        "epoch": int(curve.epochs[-1]),
        "total_steps": int(curve.steps[-1]),
        **{name: float(of(finite)) if finite.size else None for name, of in statistics.items()},
    }


def as_text(result: dict[str, Any]) -> str:
    return "\n".join(f"{key.replace('_', ' ').upper():11}:  {result[key]}" for key in result)
