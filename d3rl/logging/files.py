"""Logging to a folder: params.json, one CSV file per metric, and checkpoints."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

from d3rl._files import PARTIAL_SUFFIX, write_bytes
from d3rl._notices import warn
from d3rl.logging.adapters import NoopAdapter
from d3rl.types import PathLike

PARAMS_FILE = "params.json"
_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|%]')
_TIMESTAMP = re.compile(r"_\d{14}$")


class FileAdapter(NoopAdapter):
    """Writes one run into ``logdir``."""

    def __init__(self, algo: Any, logdir: PathLike) -> None:
        super().__init__()
        self._algo, self._folder = algo, Path(logdir)
        self._folder.mkdir(parents=True, exist_ok=True)

    @property
    def logdir(self) -> str:
        return str(self._folder)

    def write_params(self, params: dict[str, Any]) -> None:
        write_bytes(self._folder / PARAMS_FILE, json.dumps(params, indent=2, default=str).encode())

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        self._append(name, f"{epoch},{step},{value}")

    def save_model(self, epoch: int, algo: Any) -> None:
        algo.save(str(self._folder / f"model_{epoch}.d3"))

    def watch_model(self, epoch: int, step: int) -> None:
        for name, grad in self._algo.impl.modules.get_gradients():
            row = f"{epoch},{step},{grad.min()},{grad.max()},{grad.mean()},{grad.std()}"
            self._append(f"{name}_grad", row, header="epoch,step,min,max,mean,std\n")

    def _append(self, name: str, row: str, header: str = "") -> None:
        safe = _UNSAFE_IN_FILE_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", name)
        with (self._folder / f"{safe}.csv").open("a", encoding="utf-8") as file:
            file.write(f"{header if file.tell() == 0 else ''}{row}\n")


class FileAdapterFactory:
    """Gives each run the folder ``root_dir/experiment_name``.

    An earlier run of that name is moved aside, so that the name always means the latest run.
    """

    def __init__(self, root_dir: PathLike = "d3rlpy_logs") -> None:
        self._root_dir = root_dir

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> FileAdapter:
        folder = Path(self._root_dir) / experiment_name
        if _TIMESTAMP.search(experiment_name):  # two runs may start within one second
            return FileAdapter(algo, _claim(folder, first=0))
        if (folder / PARAMS_FILE).exists():
            _move_run_aside(folder)
        return FileAdapter(algo, folder)


def checkpoints(folder: Path) -> list[Path]:
    """The periodic checkpoints of a run, oldest first."""
    matches = ((re.fullmatch(r"model_(\d+)\.d3", path.name), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(match[1]), path) for match, path in matches if match)]


def rewind(folder: Path, step: int) -> None:
    """Remove the rows logged after ``step``, and whatever a killed run left half written."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        path.unlink()
    for path in folder.glob("*.csv"):
        lines = path.read_bytes().splitlines(keepends=True)
        if _is_log(lines):
            rows = ((re.match(rb"\d+,(\d+),", line), line) for line in lines if line[-1:] == b"\n")
            kept = [line for row, line in rows if row is None or int(row[1]) <= step]
            if kept != lines:
                write_bytes(path, b"".join(kept))


def _is_log(lines: list[bytes]) -> bool:
    """Users keep their own tables in run folders too."""
    pattern = rb"epoch,step,min,max,mean,std\s*|\d+,\d+,[^,]*"
    return bool(lines) and re.fullmatch(pattern, lines[0]) is not None


def _claim(folder: Path, first: int) -> Path:
    """The first of ``folder``, ``folder.1``, ... that holds no run, marked as taken."""
    numbers = itertools.count(first)
    while True:
        number = next(numbers)
        candidate = folder.with_name(f"{folder.name}.{number}") if number else folder
        try:
            candidate.mkdir(parents=True, exist_ok=True)
            (candidate / PARAMS_FILE).touch(exist_ok=False)
        except FileExistsError:
            continue
        return candidate


def _move_run_aside(folder: Path) -> None:
    """Move only the run's own files: a program may have put others there for the new run."""
    aside = _claim(folder.resolve(), first=1)
    logs = [path for path in folder.glob("*.csv") if _is_log(path.read_bytes().splitlines())]
    for path in (*logs, *checkpoints(folder), *folder.glob("best.d3"), folder / PARAMS_FILE):
        path.replace(aside / path.name)
    warn(f"{folder} held an earlier run, now in {aside}. To continue a run, pass resume= to fit.")
