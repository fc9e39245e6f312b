"""What ``launch`` can run in a process of its own: a sweep's trial, or a part of ``learn``."""

import json
from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from d3rl.core.files import write_bytes

Outcome = dict[str, Any]  # JSON values. That of a failed job has only the key ``error``.

RESULT_FILE, ERROR_FILE, LOG_FILE = "result.json", "error.txt", "log.txt"


class Job(ABC):
    """Work that can be pickled, and that keeps its outcome in its own part of a folder ``out``."""

    device: str
    threads: int

    @property
    def team(self) -> Hashable:
        """Jobs of one team may run in turn in one process. ``None`` asks for a process of its own.

        There, an object that several of them refer to is one object, and keeps what it has cached.
        """
        return None

    @property
    @abstractmethod
    def path(self) -> Path:
        """The job's folder within ``out``."""

    @abstractmethod
    def run(self, out: Path) -> Outcome:
        """Do the work, or whatever an interrupted run has left of it."""

    def prepare(self) -> None:  # noqa: B027
        """Set up a new process for ``run``."""

    def result(self, out: Path) -> Outcome | None:
        """Return the outcome, or ``None`` if the job has not finished."""
        return result_in(out / self.path)

    def keep(self, out: Path, outcome: Outcome) -> None:
        """Write ``outcome`` to the job's folder."""
        folder = out / self.path
        folder.mkdir(parents=True, exist_ok=True)
        if "error" in outcome:
            write_bytes(folder / ERROR_FILE, outcome["error"].encode())
        else:
            write_bytes(folder / RESULT_FILE, json.dumps(outcome).encode())
            (folder / ERROR_FILE).unlink(missing_ok=True)


def result_in(folder: Path) -> Outcome | None:
    """Return the outcome in a job's folder, or ``None`` if the job has not finished."""
    path = folder / RESULT_FILE
    return dict(json.loads(path.read_bytes())) if path.exists() else None
