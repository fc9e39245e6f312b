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
]
