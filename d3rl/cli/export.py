"""``d3rl export``."""

from pathlib import Path

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE, NEW_FILE


@click.command()
@click.argument("model_path", type=FILE)
@click.argument("output_path", type=NEW_FILE)
def export(model_path: Path, output_path: Path) -> None:
    """Write a model's policy as ONNX (.onnx), TorchScript (.pt) or torch.export (.pt2)."""
    load_learnable(model_path).save_policy(output_path)
