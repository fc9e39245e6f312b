"""Running trials locally or on Ray, each in its own process, so that a crash stops no other."""

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

from d3rl.core.extras import require
from d3rl.core.notices import warn
from d3rl.tune.job import ERROR_FILE, Job, Outcome

Trial = TypeVar("Trial", bound=Job)
Outcomes = Generator[tuple[Trial, Outcome], None, None]

# A trial gets this process's sys.path. With ``python -m``, the user's files could hide a library.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__package__}.process import main; main()"
_running = weakref.WeakKeyDictionary[subprocess.Popen[bytes], Path]()  # with the sweep's folder


def here(trials: list[Trial], out: Path) -> Outcomes[Trial]:
    """Run the trials in turn in this process, each on as many threads as it would have alone."""
    before = torch.get_num_threads()
    try:
        for trial in trials:
            torch.set_num_threads(trial.threads)
            yield trial, trial.run(out)
    finally:
        torch.set_num_threads(before)


def locally(trials: list[Trial], out: Path, jobs: int | None) -> Outcomes[Trial]:
    """Yield each trial with its outcome as it ends. Closing the generator stops the others."""
    pool = ThreadPoolExecutor(jobs or _default_jobs(trials[0]))
    try:
        futures = {pool.submit(in_process, trial, out, Path.cwd()): trial for trial in trials}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in [p for p, folder in list(_running.items()) if folder == out]:
            process.terminate()  # the trial writes a checkpoint before it exits


def on_ray(trials: list[Trial], out: Path, address: str) -> Outcomes[Trial]:
    """Like ``locally``, but each trial is a task on the Ray cluster at ``address``."""
    ray = require("ray", "ray")
    try:
        ray.init(address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise ValueError(f"Cannot reach Ray at {address}: {error}") from error
    try:
        needs = {"CPU": trials[0].threads, "GPU": int(trials[0].device.startswith("cuda"))}
        if not any(_has_room(node, needs) for node in ray.nodes()):
            warn(f"No Ray node has the resources {needs} yet, so the trials wait for such a node.")
        task = ray.remote(num_cpus=needs["CPU"], num_gpus=needs["GPU"])(in_process)
        pending = {task.remote(trial, out, Path.cwd()): trial for trial in trials}
        while pending:
            (done,), _ = ray.wait(list(pending))
            try:
                yield pending[done], ray.get(done)
            except ray.exceptions.RayError as error:
                yield pending[done], {"error": str(error).strip().splitlines()[-1]}
            del pending[done]
    finally:
        ray.shutdown()


def in_process(trial: Job, out: Path, working_directory: Path) -> Outcome:
    """Run ``trial`` in a new process, whose output goes to log.txt, and return its outcome."""
    folder = out / trial.path
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ERROR_FILE).unlink(missing_ok=True)
    limits = {f"{name}_NUM_THREADS": str(trial.threads) for name in ("OMP", "MKL", "OPENBLAS")}
    with (
        (folder / "log.txt").open("ab") as log,
        subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, out, *sys.path],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            bufsize=0,
            cwd=working_directory if working_directory.is_dir() else None,
            env=os.environ | limits,
        ) as process,
    ):
        _running[process] = out
        pipe: Any = process.stdin
        with suppress(BrokenPipeError):  # the process has died, and its status says so
            pipe.write(pickle.dumps(trial))
        status = process.wait()
    if (folder / ERROR_FILE).exists():
        return {"error": (folder / ERROR_FILE).read_text(encoding="utf-8")}
    return trial.result(out) or {"error": f"Its process ended with status {status}. See {log.name}"}


def _default_jobs(trial: Job) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) // trial.threads, 1) if trial.device == "cpu" else 1


def _has_room(node: dict[str, Any], needs: dict[str, int]) -> bool:
    return node["Alive"] and all(node["Resources"].get(k, 0) >= n for k, n in needs.items())
