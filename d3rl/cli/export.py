"""``d3rl export``."""

from pathlib import Path

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE, NEW_FILE
from d3rl.dataset.masks import with_mask


@click.command()
@click.argument("model_path", type=FILE)
@click.argument("output_path", type=NEW_FILE)
@click.option(
    "--action-mask/--no-action-mask",
    default=None,
    help="Whether the file takes an action mask. By default, if the model was trained with masks.",
)
def export(model_path: Path, output_path: Path, action_mask: bool | None) -> None:
    """Write a model's policy as ONNX (.onnx), TorchScript (.pt) or torch.export (.pt2)."""
    with_mask(load_learnable(model_path).save_policy, action_mask)(output_path)
