"""A run's output: its metrics, its checkpoints and the folder that holds them."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from d3rl.engine.journal import Journal
from d3rl.engine.options import RunOptions
from d3rl.engine.state import Totals, Trainee
from d3rl.logging import (
    CombineAdapter,
    FileAdapter,
    FileAdapterFactory,
    LoggerAdapter,
)
from d3rl.logging.adapters import single_factories
from d3rl.logging.run_folder import BEST_FILE, RunFolder, checkpoints


class Averages:
    """The mean of each metric, over the steps that reported it. The state is in ``totals``."""

    def __init__(self, totals: Totals) -> None:
        self._totals = totals

    def add(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            total = self._totals.setdefault(name, [0.0, 0])
            total[0] += float(value)
            total[1] += 1

    def pop(self) -> dict[str, float]:
        means = {name: total / count for name, (total, count) in self._totals.items()}
        self._totals.clear()
        return means


class Recorder:
    """Opens the loggers of a new run, or of the run in the folder ``resume``.

    Of several ranks, only the leader has any.
    """

    def __init__(self, trainee: Trainee, options: RunOptions, resume: Path | None) -> None:
        name = options.experiment_name or type(trainee).__name__
        name += f"_{datetime.now():%Y%m%d%H%M%S}" if options.with_timestamp else ""
        self._trainee, self.name = trainee, name if resume is None else resume.resolve().name
        adapters: list[LoggerAdapter] = [] if resume is None else [FileAdapter(trainee, resume)]
        adapters += [
            part.create(trainee, self.name, options.n_steps_per_epoch)
            for part in single_factories(options.logger_adapter)
            if trainee.engine_state.ranks.leads
            if resume is None or not isinstance(part, FileAdapterFactory)
        ]
        self.adapter = CombineAdapter(adapters)
        self.folder = next((Path(a.logdir) for a in adapters if isinstance(a, FileAdapter)), None)
        self._resumed = resume
        self.journal: Journal | None = None

    def begin(self, params: dict[str, Any], step: int) -> None:
        """Start logging. A resumed run loses its rows after ``step``, so call this last."""
        if self._resumed is not None:
            RunFolder(self._resumed).rewind(step)
        self.adapter.write_params(params)

    def close(self) -> None:
        self.adapter.close()

    def write(self, epoch: int, step: int, metrics: Mapping[str, float]) -> None:
        self.adapter.before_write_metric(epoch, step)
        for name, value in metrics.items():
            self.adapter.write_metric(epoch, step, name, value)
        self.adapter.after_write_metric(epoch, step)
        self.adapter.watch_model(epoch, step)

    def save(self, step: int, keep_last: int | None) -> None:
        if self.journal:
            self.journal.flush()
        self.adapter.save_model(step, self._trainee)
        if self.journal:
            self.journal.forget_evicted()
        if self.folder is not None and keep_last is not None:
            RunFolder(self.folder).keep_last_checkpoints(keep_last)

    def save_best(self) -> None:
        if self.folder is not None:
            self._trainee.save(RunFolder(self.folder).own_path(BEST_FILE))

    def latest(self) -> Path | None:
        return None if self.folder is None else next(reversed(checkpoints(self.folder)), None)
