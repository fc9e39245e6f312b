"""Loggers, which write a run's metrics and checkpoints to files, TensorBoard or W&B."""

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
