"""``fit`` and ``fitter``: thin fronts on the engine's loop."""

from collections.abc import Iterator, Mapping
from typing import Generic

from d3rl.algos.front import AlgoBase
from d3rl.base import Config, Impl
from d3rl.constants import LoggingStrategy
from d3rl.dataset import ReplayBufferBase
from d3rl.engine.control import EarlyStopping
from d3rl.engine.loop import Callback, Schedule
from d3rl.engine.readings import Metrics
from d3rl.logging import FileAdapterFactory, LoggerAdapterFactory
from d3rl.metrics import EvaluatorProtocol
from d3rl.types import PathLike


class OfflineBase(AlgoBase[Impl, Config], Generic[Impl, Config]):
    """An algorithm that is trained on a dataset."""

    def fit(
        self,
        dataset: ReplayBufferBase,
        n_steps: int,
        n_steps_per_epoch: int = 10000,
        experiment_name: str | None = None,
        with_timestamp: bool = True,
        logging_steps: int = 500,
        logging_strategy: LoggingStrategy = LoggingStrategy.EPOCH,
        logger_adapter: LoggerAdapterFactory = FileAdapterFactory(),
        show_progress: bool = True,
        save_interval: int = 1,
        evaluators: Mapping[str, EvaluatorProtocol] | None = None,
        callback: Callback | None = None,
        epoch_callback: Callback | None = None,
        *,
        seed: int | None = None,
        resume: PathLike | None = None,
        keep_best: str | None = None,
        keep_last: int | None = None,
        early_stopping: EarlyStopping | None = None,
    ) -> list[tuple[int, Metrics]]:
        """Train on logged data. Returns each epoch's number and mean metrics.

        Args:
            dataset: The data. Scalers that are not built are fitted to it.
            n_steps: The number of updates in the whole run, those before a resume included.
            n_steps_per_epoch: Updates between evaluations. The last epoch may be shorter.
            experiment_name: The name of the run's folder; by default the algorithm's.
            with_timestamp: Whether to add the time to that name.
            logging_steps: Updates between log entries, with ``LoggingStrategy.STEPS``.
            logging_strategy: Whether to log by epoch or by ``logging_steps``.
            logger_adapter: Where metrics and checkpoints go.
            show_progress: Whether to draw a progress bar.
            save_interval: Epochs between checkpoints. The last epoch is always saved.
            evaluators: Scores to take after each epoch, by name.
            callback: Called as ``callback(algo, epoch, step)`` after each update.
            epoch_callback: The same after each epoch, before the evaluators.
            seed: Decides the batches, the noise, and the weights if they are not built yet. By
                default it is drawn from torch's generator, which ``d3rl.seed`` sets.
            resume: The folder of a run to go on with, from its latest checkpoint.
            keep_best: A metric whose best epoch is kept as ``best.d3``. Higher is better, unless
                it is written ``"min:NAME"``.
            keep_last: How many periodic checkpoints to keep; by default all.
            early_stopping: When to give up before ``n_steps``.
        """
        epochs = self.fitter(
            dataset,
            n_steps,
            n_steps_per_epoch,
            logging_steps,
            logging_strategy,
            experiment_name,
            with_timestamp,
            logger_adapter,
            show_progress,
            save_interval,
            evaluators,
            callback,
            epoch_callback,
            seed=seed,
            resume=resume,
            keep_best=keep_best,
            keep_last=keep_last,
            early_stopping=early_stopping,
        )
        return list(epochs)

    def fitter(
        self,
        dataset: ReplayBufferBase,
        n_steps: int,
        n_steps_per_epoch: int = 10000,
        logging_steps: int = 500,
        logging_strategy: LoggingStrategy = LoggingStrategy.EPOCH,
        experiment_name: str | None = None,
        with_timestamp: bool = True,
        logger_adapter: LoggerAdapterFactory = FileAdapterFactory(),
        show_progress: bool = True,
        save_interval: int = 1,
        evaluators: Mapping[str, EvaluatorProtocol] | None = None,
        callback: Callback | None = None,
        epoch_callback: Callback | None = None,
        *,
        seed: int | None = None,
        resume: PathLike | None = None,
        keep_best: str | None = None,
        keep_last: int | None = None,
        early_stopping: EarlyStopping | None = None,
    ) -> Iterator[tuple[int, Metrics]]:
        """``fit`` as a generator, which yields after each epoch."""
        schedule = Schedule.of(locals())
        logging = (experiment_name, with_timestamp, logger_adapter)
        yield from self._fit(dataset, schedule, evaluators or {}, *logging, seed, resume)
