"""Logging to a folder: params.json, one CSV file per metric, and checkpoints."""

import json
import re
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import Any

from d3rl.core.files import append_line, write_bytes
from d3rl.core.notices import warn
from d3rl.logging.adapters import NoopAdapter
from d3rl.logging.run_folder import GRADIENT_HEADER, PARAMS_FILE, RunFolder, claim_folder
from d3rl.types import PathLike

_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|%]')
_TIMESTAMP = re.compile(r"_\d{14}$")


class FileAdapter(NoopAdapter):
    """A logger that writes one run's settings, metrics and checkpoints into ``logdir``."""

    def __init__(self, algo: Any, logdir: PathLike) -> None:
        super().__init__()
        self._algo, self._folder = algo, RunFolder(Path(logdir))
        self._folder.path.mkdir(parents=True, exist_ok=True)
        self._logs: dict[str, Path] = {}
        self._hold = ExitStack()

    @property
    def logdir(self) -> str:
        """The path of the run's folder."""
        return str(self._folder.path)

    def write_params(self, params: dict[str, Any]) -> None:
        text = json.dumps(params, indent=2, default=str)
        write_bytes(self._folder.own_path(PARAMS_FILE), text.encode())

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        append_line(self._log(name), f"{epoch},{step},{value}")

    def save_model(self, epoch: int, algo: Any) -> None:
        algo.save(str(self._folder.own_path(f"model_{epoch}.d3")))

    def watch_model(self, epoch: int, step: int) -> None:
        for name, grad in self._algo.impl.modules.get_gradients():
            row = f"{epoch},{step},{grad.min()},{grad.max()},{grad.mean()},{grad.std()}"
            append_line(self._log(f"{name}_grad"), row, GRADIENT_HEADER)

    def close(self) -> None:
        self._hold.close()

    def _log(self, name: str) -> Path:
        """Return the path of a metric's CSV file, with unsafe characters percent-encoded."""
        if name not in self._logs:
            safe = _UNSAFE_IN_FILE_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", name)
            self._logs[name] = self._folder.own_path(f"{safe}.csv")
        return self._logs[name]


class FileAdapterFactory:
    """Creates a ``FileAdapter`` that writes to the folder ``root_dir/experiment_name``.

    An earlier run of that name is moved to a numbered folder, so that the name always refers to the
    latest run. If the earlier run is still going, the new run gets a numbered folder instead.
    """

    def __init__(self, root_dir: PathLike = "d3rlpy_logs") -> None:
        self._root_dir = root_dir

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> FileAdapter:
        folder = folder_within(self._root_dir, experiment_name)
        is_stamped = _TIMESTAMP.search(experiment_name)  # two runs may start within one second
        folder.mkdir(parents=True, exist_ok=True)
        hold = None if is_stamped else RunFolder(folder).try_to_hold()
        if hold is None:
            wanted, (folder, hold) = folder, claim_folder(folder, first=0)
            if not is_stamped:
                warn(f"Another run is writing to {wanted}, so this one writes to {folder}.")
        elif (earlier := RunFolder(folder)).has_run:
            warn(
                f"{folder} held an earlier run, now in {earlier.move_aside()}. "
                "To continue a run, pass resume= to fit."
            )
        adapter = FileAdapter(algo, folder)
        adapter._hold = hold
        return adapter


def folder_within(root: PathLike, experiment_name: str) -> Path:
    """Return the folder of a run. The name may have subfolders, but cannot escape ``root``."""
    name = PurePath(experiment_name)
    parts = ("%2E%2E" if part == ".." else part for part in name.relative_to(name.anchor).parts)
    return Path(root, *parts)
