"""Logging to a folder: params.json, one CSV file per metric, and checkpoints."""

import itertools
import json
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from d3rl._files import PARTIAL_SUFFIX, append_line, remove, write_bytes
from d3rl._notices import warn
from d3rl.logging.adapters import NoopAdapter
from d3rl.types import PathLike

PARAMS_FILE = "params.json"
BEST_FILE = "best.d3"
FINAL_FILE = "model.d3"  # only ``d3rl train`` writes it
SWEEP_FILE = "sweep.json"
STEPS_FOLDER = "steps"
_LOCK_FILE = ".lock"
_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|%]')
_TIMESTAMP = re.compile(r"_\d{14}$")


class FileAdapter(NoopAdapter):
    """Writes one run into ``logdir``."""

    def __init__(self, algo: Any, logdir: PathLike) -> None:
        super().__init__()
        self._algo, self._folder = algo, Path(logdir)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._hold = ExitStack()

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

    def close(self) -> None:
        self._hold.close()

    def _append(self, name: str, row: str, header: str = "") -> None:
        safe = _UNSAFE_IN_FILE_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", name)
        append_line(self._folder / f"{safe}.csv", row, header)


class FileAdapterFactory:
    """Gives each run the folder ``root_dir/experiment_name``.

    An earlier run of that name is moved aside, so that the name always means the latest run.
    If that one is still going, the new run gets the name with a number after it.
    """

    def __init__(self, root_dir: PathLike = "d3rlpy_logs") -> None:
        self._root_dir = root_dir

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> FileAdapter:
        folder = Path(self._root_dir) / experiment_name
        is_stamped = _TIMESTAMP.search(experiment_name)  # two runs may start within one second
        folder.mkdir(parents=True, exist_ok=True)
        hold = None if is_stamped else _try_to_hold(folder)
        if hold is None:
            wanted, (folder, hold) = folder, _claim(folder, first=0)
            if not is_stamped:
                warn(f"Another run is writing to {wanted}, so this one writes to {folder}.")
        elif (folder / PARAMS_FILE).exists():
            warn(
                f"{folder} held an earlier run, now in {_move_run_aside(folder)}. "
                "To continue a run, pass resume= to fit."
            )
        adapter = FileAdapter(algo, folder)
        adapter._hold = hold
        return adapter


def held(folder: Path) -> ExitStack:
    """Keep other runs out of ``folder`` until the result is closed, or this process ends."""
    if (hold := _try_to_hold(folder)) is None:
        raise ValueError(f"Another run is writing to {folder}. Wait for it, or stop it first.")
    return hold


def is_output(folder: Path) -> bool:
    """Whether it is the folder of a run or a sweep, which may only just have claimed it."""
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    return bool(names & {PARAMS_FILE, SWEEP_FILE}) or names == {_LOCK_FILE}


def checkpoints(folder: Path) -> list[Path]:
    """The periodic checkpoints of a run, oldest first."""
    matches = ((re.fullmatch(r"model_(\d+)\.d3", path.name), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(match[1]), path) for match, path in matches if match)]


def set_aside_results(folder: Path) -> None:
    """Those of a run that has no checkpoint to go on from."""
    if (folder / PARAMS_FILE).exists() and _results(folder):
        aside = _move_run_aside(folder)
        warn(f"{folder} has no checkpoint, so the run starts again. Its files are now in {aside}.")


def rewind(folder: Path, step: int) -> None:
    """Remove the rows logged after ``step``, and whatever a killed run left half written."""
    for path in (p for f in (folder, folder / STEPS_FOLDER) for p in f.glob(f".*{PARTIAL_SUFFIX}")):
        remove(path)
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


def _try_to_hold(folder: Path) -> ExitStack | None:
    import filelock

    hold = ExitStack()
    try:
        hold.enter_context(filelock.FileLock(folder / _LOCK_FILE, timeout=0, thread_local=False))
    except filelock.Timeout:
        return None
    return hold


def _claim(folder: Path, first: int) -> tuple[Path, ExitStack]:
    """The first of ``folder``, ``folder.1``, ... that has no run and is about to get none."""
    numbers = itertools.count(first)
    while True:
        number = next(numbers)
        candidate = folder.with_name(f"{folder.name}.{number}") if number else folder
        candidate.mkdir(exist_ok=True)
        if not (candidate / PARAMS_FILE).exists() and (hold := _try_to_hold(candidate)):
            if not (candidate / PARAMS_FILE).exists():  # a whole run may have come between
                return candidate, hold
            hold.close()


def _results(folder: Path) -> list[Path]:
    """Only the run's own files: a program may have put others there for a new run."""
    logs = [path for path in folder.glob("*.csv") if _is_log(path.read_bytes().splitlines())]
    others = (path for name in (BEST_FILE, FINAL_FILE, STEPS_FOLDER) for path in folder.glob(name))
    return [*logs, *checkpoints(folder), *others]


def _move_run_aside(folder: Path) -> Path:
    aside, hold = _claim(folder.resolve(), first=1)
    with hold:
        # First, so that the folder counts as taken; and as a copy, so that a kill leaves both so.
        write_bytes(aside / PARAMS_FILE, (folder / PARAMS_FILE).read_bytes())
        for path in _results(folder):
            path.replace(aside / path.name)
    return aside
