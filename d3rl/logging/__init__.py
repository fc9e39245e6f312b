"""Where a run's metrics and checkpoints go."""

from d3rl.logging.adapters import (
    CombineAdapter,
    CombineAdapterFactory,
    LoggerAdapter,
    LoggerAdapterFactory,
    NoopAdapter,
    NoopAdapterFactory,
)
from d3rl.logging.console import LOG
from d3rl.logging.files import FileAdapter, FileAdapterFactory
from d3rl.logging.tensorboard import TensorboardAdapter, TensorboardAdapterFactory
from d3rl.logging.wandb import WanDBAdapter, WanDBAdapterFactory

__all__ = [
    "LOG",
    "CombineAdapter",
    "CombineAdapterFactory",
    "FileAdapter",
    "FileAdapterFactory",
    "LoggerAdapter",
    "LoggerAdapterFactory",
    "NoopAdapter",
    "NoopAdapterFactory",
    "TensorboardAdapter",
    "TensorboardAdapterFactory",
    "WanDBAdapter",
    "WanDBAdapterFactory",
]
