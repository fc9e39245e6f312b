"""The interface between a run and its loggers."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from d3rl.types import NDArray


class LoggerAdapter(Protocol):
    """The interface of a logger. It gets the settings once, and then metrics and models.

    Each time the run logs, it calls ``before_write_metric``, ``write_metric`` for each metric,
    ``after_write_metric`` and ``watch_model``, in that order.
    """

    def write_params(self, params: dict[str, Any]) -> None:
        """Record the settings of the run."""

    def before_write_metric(self, epoch: int, step: int) -> None:
        """Prepare for the metrics of ``step``."""

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        """Record the value of one metric."""

    def after_write_metric(self, epoch: int, step: int) -> None:
        """Finish the metrics of ``step``, for example by flushing them."""

    def save_model(self, epoch: int, algo: Any) -> None:
        """Save a checkpoint of ``algo``. As in d3rlpy, ``epoch`` is the number of steps so far."""

    def close(self) -> None:
        """Release the logger's resources at the end of the run."""

    def watch_model(self, epoch: int, step: int) -> None:
        """Record statistics of the model's gradients."""


class LoggerAdapterFactory(Protocol):
    """The interface of the ``logger_adapter`` argument of ``fit``, which creates a run's logger."""

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> LoggerAdapter:
        """Return the logger for one run of ``algo``."""


class CombineAdapter:
    """A logger that forwards every call to each of ``adapters``."""

    def __init__(self, adapters: Sequence[LoggerAdapter]) -> None:
        self._adapters = adapters

    def write_params(self, params: dict[str, Any]) -> None:
        for adapter in self._adapters:
            adapter.write_params(params)

    def before_write_metric(self, epoch: int, step: int) -> None:
        for adapter in self._adapters:
            adapter.before_write_metric(epoch, step)

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        for adapter in self._adapters:
            adapter.write_metric(epoch, step, name, value)

    def after_write_metric(self, epoch: int, step: int) -> None:
        for adapter in self._adapters:
            adapter.after_write_metric(epoch, step)

    def save_model(self, epoch: int, algo: Any) -> None:
        for adapter in self._adapters:
            adapter.save_model(epoch, algo)

    def close(self) -> None:
        for adapter in self._adapters:
            adapter.close()

    def watch_model(self, epoch: int, step: int) -> None:
        for adapter in self._adapters:
            adapter.watch_model(epoch, step)


class CombineAdapterFactory:
    """Creates a logger that writes to the loggers of all ``adapter_factories``."""

    def __init__(self, adapter_factories: Sequence[LoggerAdapterFactory]) -> None:
        self._factories = adapter_factories

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> CombineAdapter:
        adapters = [f.create(algo, experiment_name, n_steps_per_epoch) for f in self._factories]
        return CombineAdapter(adapters)


class NoopAdapter(CombineAdapter):
    """A logger that writes nothing. Subclass it to implement only some of a logger's methods."""

    def __init__(self) -> None:
        super().__init__([])


class NoopAdapterFactory:
    """Creates a logger that writes nothing, not even checkpoints."""

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> NoopAdapter:
        return NoopAdapter()


def single_factories(factory: LoggerAdapterFactory) -> Iterator[LoggerAdapterFactory]:
    """Yield the factories inside nested ``CombineAdapterFactory`` objects, or else ``factory``."""
    if type(factory) is CombineAdapterFactory:
        for part in factory._factories:
            yield from single_factories(part)
    else:
        yield factory


def finite_gradients(algo: Any) -> Iterator[tuple[str, NDArray]]:
    """Yield each parameter's name and the finite values of its latest gradient, flattened.

    A histogram has no bin for NaN or infinity. A gradient without any finite value is skipped.
    """
    for name, gradient in algo.impl.modules.get_gradients():
        if (finite := gradient[np.isfinite(gradient)]).size:
            yield name, finite.astype(np.float64)
