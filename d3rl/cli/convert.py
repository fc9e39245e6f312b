"""``d3rl convert``."""

import json
from pathlib import Path
from typing import Any

import click

from d3rl import datasets
from d3rl.cli.dataset_options import config_option, dataset_options
from d3rl.cli.options import json_option
from d3rl.datasets import formats
from d3rl.datasets.files import check_target


@click.command()
@click.argument("source")
@click.argument("target", type=click.Path(path_type=Path))
@click.option("--format", type=click.Choice(formats.WRITABLE), required=True, help="TARGET's.")
@click.option("--force", is_flag=True, help="Replace a file or a dataset that is at TARGET.")
@config_option
@dataset_options
@json_option
def convert(
    source: str, target: Path, format: str, force: bool, read_options: dict[str, Any], as_json: bool
) -> None:
    """Write the dataset SOURCE, in any format, as TARGET. What it cannot hold is reported."""
    if Path(source).expanduser().resolve().is_relative_to(check_target(target, format, force)):
        raise ValueError(f"Writing {target} would destroy the source. Choose another name.")
    dataset = datasets.load(source, **read_options)
    datasets.save(dataset, target, format, force)
    result = {
        "target": str(target),
        "episodes": dataset.size(),
        "steps": sum(episode.size() for episode in dataset.episodes),
    }
    click.echo(json.dumps(result) if as_json else "\n".join(f"{k}: {v}" for k, v in result.items()))
