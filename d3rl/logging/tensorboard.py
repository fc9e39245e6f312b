"""Logging to TensorBoard."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from d3rl.core.extras import require
from d3rl.logging.adapters import NoopAdapter, finite_gradients
from d3rl.logging.files import folder_within
from d3rl.types import PathLike


class TensorboardAdapter(NoopAdapter):
    """A logger that writes to ``root_dir/runs/experiment_name``, with epochs on the x-axis.

    The tags are ``metrics/NAME`` and ``histograms/PARAMETER_grad``. A subfolder of the same name
    fills the HParams tab. No models are saved.
    """

    def __init__(self, algo: Any, root_dir: PathLike, experiment_name: str) -> None:
        super().__init__()
        require("tensorboard", "tensorboard")
        self._tensorboard = require("torch.utils.tensorboard", "tensorboard")
        self._algo, self._folder = algo, folder_within(Path(root_dir, "runs"), experiment_name)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._writers: dict[Path, Any] = {}
        self._settings: dict[str, Any] = {}

    def write_params(self, params: dict[str, Any]) -> None:
        self._settings = dict(_flatten(params))

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        self._writer(self._folder, epoch).add_scalar(f"metrics/{name}", value, epoch)
        self._hparams_writer(epoch).add_scalar(name, value, epoch)

    def after_write_metric(self, epoch: int, step: int) -> None:
        if self._settings:
            # The first summary lists the tab's columns, and one run's list would apply to all runs.
            # Without it, TensorBoard shows every run's settings and metrics.
            _, *session = self._tensorboard.summary.hparams(self._settings, {})
            for summary in session:
                self._hparams_writer(epoch).file_writer.add_summary(summary, epoch)
            self._settings = {}
        for writer in self._writers.values():
            writer.flush()

    def watch_model(self, epoch: int, step: int) -> None:
        writer = self._writer(self._folder, epoch)
        for name, gradient in finite_gradients(self._algo):
            writer.add_histogram(f"histograms/{name}_grad", gradient, epoch)
        writer.flush()

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def _hparams_writer(self, epoch: int) -> Any:
        return self._writer(self._folder / self._folder.name, epoch)

    def _writer(self, folder: Path, epoch: int) -> Any:
        """Return the writer for ``folder``, and open it if this is its first entry.

        Opening it at that point tells TensorBoard to hide what an interrupted run logged from
        ``epoch`` on.
        """
        if folder not in self._writers:
            self._writers[folder] = self._tensorboard.SummaryWriter(str(folder), purge_step=epoch)
        return self._writers[folder]


class TensorboardAdapterFactory:
    """Creates a ``TensorboardAdapter``. It needs the ``tensorboard`` extra.

    View the runs with ``tensorboard --logdir root_dir``.
    """

    def __init__(self, root_dir: PathLike = "tensorboard_logs") -> None:
        self._root_dir = root_dir

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> TensorboardAdapter:
        return TensorboardAdapter(algo, self._root_dir, experiment_name)


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield nested settings as flat pairs, with names such as ``config.optim_factory.eps``."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, prefix if key == "params" else f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, (int, float)) else str(value)
