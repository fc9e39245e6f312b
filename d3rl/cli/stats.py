"""``d3rl stats``."""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from d3rl.cli.metric_file import Curve, read_curve
from d3rl.cli.options import FILE, json_option


@click.command()
@click.argument("path", type=FILE)
@json_option
def stats(path: Path, as_json: bool) -> None:
    """Summarise a metric's CSV file, such as a run's loss.csv."""
    result = summary(read_curve(path))
    click.echo(json.dumps(result) if as_json else as_text(result))


def summary(curve: Curve) -> dict[str, Any]:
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
