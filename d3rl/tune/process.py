"""A process that runs jobs in turn: ``Worker`` is the parent's side, and ``main`` the child's.

The parent pickles each job to the child's standard input. The child keeps the outcome in the job's
folder, and then writes a line to its standard output.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch

from d3rl.tune.job import ERROR_FILE, LOG_FILE, Job, Outcome

# The child gets this process's sys.path. With ``python -m``, the user's files could hide a library.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import main; main()"
_DONE, _SECONDS_TO_SAVE = b"done\n", 20


class Worker:
    """A new process for ``first``, and for later jobs of its team. Their folders are in ``out``."""

    def __init__(self, first: Job, out: Path, working_directory: Path) -> None:
        self._out, self._team = out, first.team
        limits = {f"{name}_NUM_THREADS": str(first.threads) for name in ("OMP", "MKL", "OPENBLAS")}
        (out / first.path).mkdir(parents=True, exist_ok=True)
        with (out / first.path / LOG_FILE).open("ab") as log:
            self._process: Any = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, out, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=working_directory if working_directory.is_dir() else None,
                env=os.environ | limits,
            )
        # One pickler for all jobs sends an object once, however many of them refer to it.
        pipe: Any = self._process.stdin
        self._pickler = pickle.Pickler(pipe)

    def can_run(self, job: Job) -> bool:
        """Whether the process is alive, and is that of the job's team."""
        return job.team == self._team and self._process.poll() is None

    def run(self, job: Job) -> Outcome:
        """Return the outcome of ``job``. What it prints goes to log.txt in its folder."""
        folder = self._out / job.path
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ERROR_FILE).unlink(missing_ok=True)
        with suppress(BrokenPipeError):  # the process has died, and its status says so
            self._pickler.dump(job)
            self._process.stdin.flush()
        if not any(line == _DONE for line in self._process.stdout):  # this waits for the answer
            self._process.wait()
        if (folder / ERROR_FILE).exists():
            return {"error": (folder / ERROR_FILE).read_text(encoding="utf-8")}
        ending = f"Its process ended with status {self._process.returncode}."
        return job.result(self._out) or {"error": f"{ending} See {folder / LOG_FILE}"}

    def stop(self) -> None:
        """Tell the process to end. A running ``fit`` writes a checkpoint first."""
        self._process.terminate()

    def close(self) -> None:
        """Stop a process that runs no job, and wait until it has ended."""
        with suppress(BrokenPipeError), self._process:
            self.stop()


def main() -> None:
    out, answers, jobs = Path(sys.argv[1]), os.dup(1), SimpleQueue[Job]()
    threading.Thread(target=_receive, args=(jobs,), daemon=True).start()
    while True:
        job = jobs.get()
        with (out / job.path / LOG_FILE).open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        _run(job, out)
        if job.team is None:
            return
        sys.stdout.flush()
        os.write(answers, b"\n" + _DONE)  # an import may have printed half a line


def _run(job: Job, out: Path) -> None:
    torch.set_num_threads(job.threads)
    try:
        job.prepare()
        job.keep(out, job.run(out))
    except Exception as error:
        job.keep(out, {"error": f"{type(error).__name__}: {error}"})
        raise


def _receive(jobs: SimpleQueue[Job]) -> None:
    """Read jobs until standard input closes, which means that the parent was killed. Then exit.

    A job that outlived its parent would keep its folder locked.
    """
    unpickler = pickle.Unpickler(os.fdopen(0, "rb", closefd=False))
    try:
        while True:
            jobs.put(unpickler.load())
    except Exception:
        traceback.print_exc()
        os.kill(os.getpid(), signal.SIGTERM)  # a running fit writes a checkpoint first
        time.sleep(_SECONDS_TO_SAVE)
        os._exit(1)
