"""Logging to Weights & Biases."""

from typing import Any
from weakref import WeakSet

from d3rl.core.extras import require
from d3rl.logging.adapters import NoopAdapter, finite_gradients

_open: "WeakSet[WanDBAdapter]" = WeakSet()


class WanDBAdapter(NoopAdapter):
    """A logger that opens a W&B run called ``experiment_name``, whose steps are training steps.

    It logs each metric under its own name, together with ``epoch``. Once an epoch it logs a
    histogram ``gradients/PARAMETER`` for each parameter. No models are saved.
    """

    def __init__(
        self, algo: Any, experiment_name: str, n_steps_per_epoch: int, project: str | None = None
    ) -> None:
        super().__init__()
        self._wandb = require("wandb", "wandb")
        self._algo, self._n_steps_per_epoch = algo, n_steps_per_epoch
        # The members of a population log at the same time, and W&B would give them all one run.
        apart = {"reinit": "create_new"} if _open else {}
        self._run = self._wandb.init(project=project, name=experiment_name, **apart)
        _open.add(self)

    def write_params(self, params: dict[str, Any]) -> None:
        # A run that W&B resumes, or that the program opened itself, may have settings already.
        self._run.config.update(params, allow_val_change=True)

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        self._run.log({name: value, "epoch": epoch}, step=step)

    def watch_model(self, epoch: int, step: int) -> None:
        # wandb.watch cannot be used, because its hooks never fire in a compiled update.
        gradients = finite_gradients(self._algo) if step % self._n_steps_per_epoch == 0 else ()
        histograms = {f"gradients/{name}": self._wandb.Histogram(g) for name, g in gradients}
        # This is the step's last call. Without a commit, W&B would hold its row until the next.
        self._run.log(histograms, step=step, commit=True)

    def close(self) -> None:
        _open.discard(self)
        self._run.finish()


class WanDBAdapterFactory:
    """Creates a ``WanDBAdapter`` that logs to the W&B ``project``. It needs the ``wandb`` extra."""

    def __init__(self, project: str | None = None) -> None:
        self._project = project

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> WanDBAdapter:
        return WanDBAdapter(algo, experiment_name, n_steps_per_epoch, self._project)
