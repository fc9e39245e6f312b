"""``d3rl convert``."""

from pathlib import Path
from typing import Any

import click

from d3rl import datasets
from d3rl.cli.dataset_options import config_option, dataset_options
from d3rl.cli.options import Output, prints_output
from d3rl.dataset.store import ColumnStore
from d3rl.datasets import formats
from d3rl.datasets.files import check_target
from d3rl.datasets.formats.flaws import LEFT_OUT


@click.command()
@click.argument("source")
@click.argument("target", type=click.Path(path_type=Path))
@click.option(
    "--format", type=click.Choice(formats.WRITABLE), required=True, help="TARGET's format."
)
@click.option("--force", is_flag=True, help="Replace a file or a dataset that is at TARGET.")
@config_option
@dataset_options
@prints_output
def convert(
    source: str, target: Path, format: str, force: bool, read_options: dict[str, Any]
) -> Output:
    """Write the dataset SOURCE as TARGET. A warning names anything that the format cannot hold."""
    if Path(source).expanduser().resolve().is_relative_to(check_target(target, format, force)):
        raise ValueError(f"Writing {target} would destroy the source. Choose another name.")
    dataset = datasets.load(source, **read_options)
    datasets.save(dataset, target, format, force)
    steps = int(ColumnStore.of(dataset.stored_episodes()).spans.live("length").sum())
    result: dict[str, Any] = {"target": str(target), "episodes": dataset.size(), "steps": steps}
    lines = [f"{name}: {value}" for name, value in result.items()]
    if left_out := dataset.dataset_info.metadata.get(LEFT_OUT):
        result[LEFT_OUT] = left_out
        lines += [f"left out: episode {one['episode']}: {one['cause']}" for one in left_out]
    return Output(result, "\n".join(lines))
