"""Getting a dataset: from a file, or by name."""

from d3rl.datasets.files import load, save
from d3rl.datasets.named import get_cartpole, get_dataset, get_pendulum

__all__ = ["get_cartpole", "get_dataset", "get_pendulum", "load", "save"]
