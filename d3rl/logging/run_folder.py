"""A run's folder: which files in it are the run's own, and who may write there.

Users keep their own files in run folders too. So a run records each file before it first writes
it, and never changes or deletes any other. docs/formats.md describes the record.
"""

import itertools
import json
import re
from contextlib import ExitStack
from pathlib import Path, PurePath

from d3rl.core.files import append_line, remove_stale_partials, try_to_lock, write_bytes
from d3rl.core.notices import warn

PARAMS_FILE = "params.json"
BEST_FILE = "best.d3"
FINAL_FILE = "model.d3"  # only ``d3rl train`` writes it
SWEEP_FILE = "sweep.json"
STEPS_FOLDER = "steps"
GRADIENT_HEADER = "epoch,step,min,max,mean,std\n"

FORMAT_VERSION = 2
_RECORD_FILE, _LOCK_FILE = ".files.jsonl", ".lock"
_MODEL_SUFFIXES = (".d3", ".pt", ".pt2", ".onnx")
_NUMBERS = re.compile(rb"[-+.,\de\snaif]*")  # with nan and inf
_EPOCH_AND_STEP = re.compile(rb"(\d+),(\d+),")


class RunFolder:
    """The files of the run in the folder ``path``. Making this object writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def has_run(self) -> bool:
        """Whether a run has written anything here."""
        return bool(self._own_files())

    @property
    def has_results(self) -> bool:
        """Whether a run has written more here than its settings."""
        return any(path.name != PARAMS_FILE for path in self._own_files())

    def own_path(self, name: str) -> Path:
        """Record ``name`` as one of the run's files, and return the path to write it to.

        If the user has a file of that name, the run takes a numbered one, such as ``loss.1.csv``.
        """
        own, wanted = self._own_names(), PurePath(name)
        numbered = (f"{wanted.stem}.{n}{wanted.suffix}" for n in itertools.count(1))
        free = (n for n in itertools.chain([name], numbered) if n in own or not self._has(n))
        chosen = next(free)
        if chosen not in own:
            self._record([*own, chosen] if not self._has(_RECORD_FILE) else [chosen])
            if chosen != name:
                warn(f"{self.path / name} is not this run's file, so the run writes {chosen}.")
        return self.path / chosen

    def find(self, name: str) -> Path:
        """Return the path of ``name``, or of the numbered file that the run wrote in its place."""
        return self.path / self._stand_ins().get(name, name)

    def keep_last_checkpoints(self, count: int) -> None:
        """Delete all but the latest ``count`` of the checkpoints that the run wrote."""
        own = self._own_names()
        for path in [path for path in checkpoints(self.path) if path.name in own][:-count]:
            path.unlink()

    def rewind(self, step: int) -> None:
        """Remove the rows logged after ``step``, and whatever a killed run left half written."""
        if not self._has(_RECORD_FILE):
            self._record(self._own_names())  # while the logs still show which they are
        for folder in (self.path, self.path / STEPS_FOLDER):
            remove_stale_partials(folder)
        for path in self._own_files():
            if path.suffix == ".csv":
                lines = path.read_bytes().splitlines(keepends=True)
                kept = [line for line in lines if line.endswith(b"\n") and _step_of(line) <= step]
                if kept != lines:
                    write_bytes(path, b"".join(kept))

    def move_aside(self) -> Path:
        """Move the run to a new numbered folder, and return that folder.

        The models that the user has saved here since the run began go with it. Left behind, they
        would pass for the next run's.
        """
        earlier = self._read_record()[0].get("earlier_models", [])
        files = {*self._own_files(), *(p for p in self._models() if p.name not in earlier)}
        aside, hold = claim_folder(self.path.resolve(), first=1)
        with hold:
            # The record is copied first and deleted last, so a kill leaves both folders taken.
            RunFolder(aside)._record(self._own_names())
            for path in files:
                path.replace(aside / path.name)
            (self.path / _RECORD_FILE).unlink(missing_ok=True)
        return aside

    def _stand_ins(self) -> dict[str, str]:
        """Return the numbered models and settings that ``own_path`` gave, by their usual names."""
        matches = (re.fullmatch(r"(.+)\.\d+(\.d3|\.json)", n) for n in self._read_record()[1])
        return {match[1] + match[2]: match[0] for match in matches if match}

    def _has(self, name: str) -> bool:
        return (self.path / name).exists()

    def _models(self) -> list[Path]:
        return [path for path in self.path.iterdir() if path.suffix in _MODEL_SUFFIXES]

    def _own_files(self) -> list[Path]:
        own = set(self._own_names())
        return [path for path in self.path.iterdir() if path.name in own]

    def _own_names(self) -> list[str]:
        return self._read_record()[1] if self._has(_RECORD_FILE) else _unrecorded_run(self.path)

    def _read_record(self) -> tuple[dict[str, list[str]], list[str]]:
        """Return the record's header and its file names. A line cut short by a kill is skipped."""
        if not self._has(_RECORD_FILE):
            return {}, []
        *lines, _ = (self.path / _RECORD_FILE).read_bytes().split(b"\n")
        header, *names = map(json.loads, lines)
        if header["version"] > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a newer d3rl. Upgrade.")
        return header, names

    def _record(self, names: list[str]) -> None:
        if names:
            earlier = sorted(path.name for path in self._models() if path.name not in names)
            header = json.dumps({"version": FORMAT_VERSION, "earlier_models": earlier})
            append_line(self.path / _RECORD_FILE, "\n".join(map(json.dumps, names)), header + "\n")


def checkpoints(folder: Path) -> list[Path]:
    """Return the periodic checkpoints of a run, oldest first."""
    files = {path.name: path.name for path in folder.iterdir()} | RunFolder(folder)._stand_ins()
    matches = ((re.fullmatch(r"model_(\d+)\.d3", usual), name) for usual, name in files.items())
    found = sorted((int(match[1]), folder / name) for match, name in matches if match)
    return [path for _, path in found if path.exists()]


def is_output(folder: Path) -> bool:
    """Whether it is the folder of a run or a sweep, which may only just have claimed it."""
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    return bool(names & {PARAMS_FILE, SWEEP_FILE, _RECORD_FILE}) or names == {_LOCK_FILE}


def try_to_hold(folder: Path) -> ExitStack | None:
    """Keep other runs out of ``folder`` until the result is closed. ``None`` if one is there."""
    return try_to_lock(folder / _LOCK_FILE)


def held(folder: Path) -> ExitStack:
    """``try_to_hold``, which raises if another run is writing to ``folder``."""
    if (hold := try_to_hold(folder)) is None:
        raise ValueError(f"Another run is writing to {folder}. Wait for it, or stop it first.")
    return hold


def claim_folder(folder: Path, first: int) -> tuple[Path, ExitStack]:
    """Hold the first of ``folder``, ``folder.1``, ... that has no run, from number ``first``."""
    numbers = itertools.count(first)
    while True:
        number = next(numbers)
        candidate = folder.with_name(f"{folder.name}.{number}") if number else folder
        candidate.mkdir(exist_ok=True)
        if not RunFolder(candidate).has_run and (hold := try_to_hold(candidate)):
            if not RunFolder(candidate).has_run:  # a whole run may have come in between
                return candidate, hold
            hold.close()


def _step_of(line: bytes) -> int:
    row = _EPOCH_AND_STEP.match(line)
    return int(row[2]) if row else 0


def _unrecorded_run(folder: Path) -> list[str]:
    """Return the files of a run that kept no record: one of version 1, or one of d3rlpy's.

    A table counts as one of its logs only if its rows have the run's own epochs and steps.
    """
    params = folder / PARAMS_FILE
    if not params.is_file() or b'"observation_shape"' not in params.read_bytes():
        return []
    clock = next(filter(Path.exists, (folder / "time_step.csv", folder / "loss.csv")), None)
    logged = set(_log_points(clock)) if clock else set()

    def is_log(path: Path) -> bool:
        points = _log_points(path)  # a kill may have come before the clock got the last one
        is_numbers = _NUMBERS.fullmatch(path.read_bytes().removeprefix(GRADIENT_HEADER.encode()))
        return bool(points and is_numbers) and logged.issuperset(points[:-1] or points)

    logs = [path for path in folder.glob("*.csv") if is_log(path)]
    others = [folder / name for name in (PARAMS_FILE, BEST_FILE, FINAL_FILE, STEPS_FOLDER)]
    return [path.name for path in (*others, *checkpoints(folder), *logs) if path.exists()]


def _log_points(path: Path) -> list[tuple[bytes, ...] | None]:
    """Return the epoch and step of each row, and ``None`` for a line of another form."""
    lines = path.read_bytes().removeprefix(GRADIENT_HEADER.encode()).splitlines()
    return [row.groups() if (row := _EPOCH_AND_STEP.match(line)) else None for line in lines]
