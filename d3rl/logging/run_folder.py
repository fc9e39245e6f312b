"""Tracks which files in a run's folder belong to the run, and locks the folder while it writes.

Users keep their own files in run folders too. So a run adds each file to a record before it first
writes the file, and never changes or deletes a file that is not in the record. docs/formats.md
describes the record.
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
_NUMBERS = re.compile(rb"[-+.,\de\snaif]*")  # the characters of numbers, nan and inf
_EPOCH_AND_STEP = re.compile(rb"(\d+),(\d+),")


class RunFolder:
    """The files of the run in the folder ``path``. Creating this object writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def has_run(self) -> bool:
        """Whether a run has written anything here."""
        return bool(self._own_files())

    @property
    def has_results(self) -> bool:
        """Whether a run has written anything here besides its settings."""
        return any(path.name != PARAMS_FILE for path in self._own_files())

    def try_to_hold(self) -> ExitStack | None:
        """Lock the folder against other runs, and return the lock, or ``None`` if it is taken."""
        return try_to_lock(self.path / _LOCK_FILE)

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
            self._record(self._own_names())  # the logs are recognised by their rows, so do it first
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

        The models that the user has saved here since the run began are moved too, so that they are
        not mistaken for the next run's.
        """
        earlier = self._read_record()[0].get("earlier_models", [])
        files = {*self._own_files(), *(p for p in self._models() if p.name not in earlier)}
        aside, hold = claim_folder(self.path.resolve(), first=1)
        with hold:
            # The record is copied first and deleted last. If the process is killed in between,
            # both folders count as having a run, so neither is overwritten.
            RunFolder(aside)._record(self._own_names())
            for path in files:
                path.replace(aside / path.name)
            (self.path / _RECORD_FILE).unlink(missing_ok=True)
        return aside

    def _stand_ins(self) -> dict[str, str]:
        """Map the usual name of a model or settings file to the numbered name that it was given."""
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
        """Return the record's header and its file names. An incomplete last line is skipped."""
        if not self._has(_RECORD_FILE):
            return {}, []
        *lines, _ = (self.path / _RECORD_FILE).read_bytes().split(b"\n")
        header, *names = map(json.loads, lines)
        if header["version"] > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a newer d3rl. Upgrade d3rl to use it.")
        return header, names

    def _record(self, names: list[str]) -> None:
        """Append ``names`` to the record. A new record's header lists the models already here."""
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
    """Return whether a run or a sweep has written to ``folder``, or has just locked it."""
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    return bool(names & {PARAMS_FILE, SWEEP_FILE, _RECORD_FILE}) or names == {_LOCK_FILE}


def held(folder: Path) -> ExitStack:
    """Lock ``folder`` and return the lock. Raise a ``ValueError`` if another run holds it."""
    if (hold := RunFolder(folder).try_to_hold()) is None:
        raise ValueError(f"Another run is writing to {folder}. Wait for it, or stop it first.")
    return hold


def claim_folder(folder: Path, first: int) -> tuple[Path, ExitStack]:
    """Lock the first of ``folder``, ``folder.1``, ... that has no run. Return it and its lock.

    The search starts at the number ``first``, where 0 means ``folder`` itself.
    """
    numbers = itertools.count(first)
    while True:
        number = next(numbers)
        candidate = folder.with_name(f"{folder.name}.{number}") if number else folder
        candidate.mkdir(exist_ok=True)
        if not (run := RunFolder(candidate)).has_run and (hold := run.try_to_hold()):
            if not run.has_run:  # a run may have finished here before the lock
                return candidate, hold
            hold.close()


def _step_of(line: bytes) -> int:
    """Return the step of a CSV row, or 0 for a line without one, such as the header."""
    row = _EPOCH_AND_STEP.match(line)
    return int(row[2]) if row else 0


def _unrecorded_run(folder: Path) -> list[str]:
    """Return the files of a run without a record, which d3rlpy or format version 1 wrote.

    A CSV file counts as a log of the run only if its epochs and steps are also in
    ``time_step.csv``, or else in ``loss.csv``.
    """
    params = folder / PARAMS_FILE
    if not params.is_file() or b'"observation_shape"' not in params.read_bytes():
        return []
    clock = next(filter(Path.exists, (folder / "time_step.csv", folder / "loss.csv")), None)
    logged = set(_log_points(clock)) if clock else set()

    def is_log(path: Path) -> bool:
        # The last row is not compared, since the run may have died before ``clock`` got that row.
        points = _log_points(path)
        is_numbers = _NUMBERS.fullmatch(path.read_bytes().removeprefix(GRADIENT_HEADER.encode()))
        return bool(points and is_numbers) and logged.issuperset(points[:-1] or points)

    logs = [path for path in folder.glob("*.csv") if is_log(path)]
    others = [folder / name for name in (PARAMS_FILE, BEST_FILE, FINAL_FILE, STEPS_FOLDER)]
    return [path.name for path in (*others, *checkpoints(folder), *logs) if path.exists()]


def _log_points(path: Path) -> list[tuple[bytes, ...] | None]:
    """Return the epoch and step of each row, and ``None`` for a line of another form."""
    lines = path.read_bytes().removeprefix(GRADIENT_HEADER.encode()).splitlines()
    return [row.groups() if (row := _EPOCH_AND_STEP.match(line)) else None for line in lines]
