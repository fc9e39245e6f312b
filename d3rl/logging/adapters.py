"""The interface between a run and its loggers."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from d3rl.types import NDArray


class LoggerAdapter(Protocol):
    """Receives the settings once, then the metrics and models as the run goes."""

    def write_params(self, params: dict[str, Any]) -> None: ...

    def before_write_metric(self, epoch: int, step: int) -> None: ...

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None: ...

    def after_write_metric(self, epoch: int, step: int) -> None: ...

    def save_model(self, epoch: int, algo: Any) -> None:
        """As in d3rlpy, ``epoch`` is the number of steps so far."""

    def close(self) -> None: ...

    def watch_model(self, epoch: int, step: int) -> None: ...


class LoggerAdapterFactory(Protocol):
    """Makes the logger of one run."""

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> LoggerAdapter: ...


class CombineAdapter:
    """Passes everything to each of ``adapters``."""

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
    """Logs to each of ``adapter_factories``."""

    def __init__(self, adapter_factories: Sequence[LoggerAdapterFactory]) -> None:
        self._adapter_factories = adapter_factories

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> CombineAdapter:
        factories = self._adapter_factories
        return CombineAdapter(
            [f.create(algo, experiment_name, n_steps_per_epoch) for f in factories]
        )


class NoopAdapter(CombineAdapter):
    """Writes nothing."""

    def __init__(self) -> None:
        super().__init__([])


class NoopAdapterFactory:
    """Writes nothing, not even checkpoints."""

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> NoopAdapter:
        return NoopAdapter()


def single_factories(factory: LoggerAdapterFactory) -> Iterator[LoggerAdapterFactory]:
    """The factories inside a combination, at any depth."""
    if type(factory) is CombineAdapterFactory:
        for part in factory._adapter_factories:
            yield from single_factories(part)
    else:
        yield factory


def finite_gradients(algo: Any) -> Iterator[tuple[str, NDArray]]:
    """The latest gradients by name, flat, without the values that a histogram has no bin for."""
    for name, gradient in algo.impl.modules.get_gradients():
        if (finite := gradient[np.isfinite(gradient)]).size:
            yield name, finite.astype(np.float64)
