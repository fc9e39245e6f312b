"""The arguments that every kind of run takes, checked."""

import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from d3rl.constants import LoggingStrategy
from d3rl.core.rules import COUNT, INDEX, Rule, check, optional, whole
from d3rl.engine.control import EarlyStopping, Goal
from d3rl.logging import LoggerAdapterFactory, NoopAdapterFactory
from d3rl.types import PathLike

Callback = Callable[[Any, int, int], None]


@dataclass(frozen=True)
class RunOptions:
    """When a run logs, saves and stops. ``fit`` documents the fields."""

    n_steps: int
    n_steps_per_epoch: int
    logging_steps: int = 500
    logging_strategy: LoggingStrategy = LoggingStrategy.EPOCH
    experiment_name: str | None = None
    with_timestamp: bool = False
    logger_adapter: LoggerAdapterFactory = field(default_factory=NoopAdapterFactory)
    show_progress: bool = False
    save_interval: int = 1
    callback: Callback | None = None
    epoch_callback: Callback | None = None
    seed: int | None = None
    resume: PathLike | None = None
    keep_best: str | None = None
    keep_last: int | None = None
    early_stopping: EarlyStopping | None = None

    def __post_init__(self) -> None:
        for name in ("n_steps", "n_steps_per_epoch", "logging_steps", "save_interval"):
            value = getattr(self, name)
            object.__setattr__(self, name, sys.maxsize if value == math.inf else whole(value))
        check(INDEX, n_steps=self.n_steps)
        check(COUNT, n_steps_per_epoch=self.n_steps_per_epoch, logging_steps=self.logging_steps)
        check(COUNT, save_interval=self.save_interval)
        check(optional(COUNT), keep_last=self.keep_last)
        stopper = Rule("an EarlyStopping", lambda value: isinstance(value, EarlyStopping))
        check(optional(stopper), early_stopping=self.early_stopping)
        object.__setattr__(self, "logging_strategy", LoggingStrategy(self.logging_strategy))
        self.goals()
        if not isinstance(self.resume, str | os.PathLike | None):
            raise ValueError(f"resume takes a run's folder, its log_dir, not {self.resume!r}.")

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "RunOptions":
        """Pick the options out of all the arguments of a ``fit``, by name."""
        return cls(**{entry.name: arguments[entry.name] for entry in fields(cls)})

    def next_log_point(self, step: int) -> int:
        """Return the next step after which a logger or the user's code may run."""
        periods = (self.logging_steps, self.n_steps_per_epoch) if self.callback is None else (1,)
        return min(self.n_steps, *(step + period - step % period for period in periods))

    def goals(self) -> list[Goal]:
        texts = (self.keep_best, self.early_stopping.metric if self.early_stopping else None)
        return [Goal.parse(text) for text in texts if text is not None]
