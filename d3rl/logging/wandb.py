"""Logging to Weights & Biases."""

from typing import Any

from d3rl.core.extras import require
from d3rl.logging.adapters import NoopAdapter, finite_gradients


class WanDBAdapter(NoopAdapter):
    """Opens a W&B run called ``experiment_name``, with training steps as its steps.

    It logs each metric under its own name, ``epoch``, and once an epoch a histogram
    ``gradients/PARAMETER`` for each parameter. No models are saved.
    """

    def __init__(
        self, algo: Any, experiment_name: str, n_steps_per_epoch: int, project: str | None = None
    ) -> None:
        super().__init__()
        self._wandb = require("wandb", "wandb")
        self._algo, self._n_steps_per_epoch = algo, n_steps_per_epoch
        self._run = self._wandb.init(project=project, name=experiment_name)

    def write_params(self, params: dict[str, Any]) -> None:
        # A run that W&B continues, or that the program opened itself, may have them already.
        self._run.config.update(params, allow_val_change=True)

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        self._run.log({name: value, "epoch": epoch}, step=step)

    def watch_model(self, epoch: int, step: int) -> None:
        # Not wandb.watch: its hooks never fire in a compiled update.
        if step % self._n_steps_per_epoch == 0:
            histograms = {
                f"gradients/{name}": self._wandb.Histogram(gradient)
                for name, gradient in finite_gradients(self._algo)
            }
            self._run.log(histograms, step=step)

    def close(self) -> None:
        self._run.finish()


class WanDBAdapterFactory:
    """Logs each run to the W&B ``project``. It needs the extra ``wandb``."""

    def __init__(self, project: str | None = None) -> None:
        self._project = project

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> WanDBAdapter:
        return WanDBAdapter(algo, experiment_name, n_steps_per_epoch, self._project)
