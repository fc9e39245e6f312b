"""``d3rl export``."""

from pathlib import Path

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE, NEW_FILE


@click.command()
@click.argument("model_path", type=FILE)
@click.argument("output_path", type=NEW_FILE)
@click.option(
    "--action-mask/--no-action-mask",
    default=None,
    help="Whether the file takes an action mask. By default, if the model was trained with masks.",
)
@click.option(
    "--raw-columns/--no-raw-columns",
    default=None,
    help="Whether an ONNX file takes a table's own columns. By default, if the model knows them.",
)
def export(model_path: Path, output_path: Path, **options: bool | None) -> None:
    """Write a model's policy as ONNX (.onnx), TorchScript (.pt) or torch.export (.pt2)."""
    given = {name: value for name, value in options.items() if value is not None}
    load_learnable(model_path).save_policy(output_path, **given)
