"""Running trials locally or on Ray, in other processes, so that a crash stops no other."""

import os
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import torch

from d3rl.core.extras import require
from d3rl.core.notices import warn
from d3rl.tune.job import Job, Outcome
from d3rl.tune.process import Worker

Trial = TypeVar("Trial", bound=Job)
Outcomes = Generator[tuple[Trial, Outcome], None, None]


def here(trials: list[Trial], out: Path) -> Outcomes[Trial]:
    """Run the trials in turn in this process, each on as many threads as it would have alone."""
    before = torch.get_num_threads()
    try:
        for trial in trials:
            torch.set_num_threads(trial.threads)
            yield trial, trial.run(out)
    finally:
        torch.set_num_threads(before)


class Pool:
    """Up to ``size`` local processes, by default one for each core. Closing it stops them."""

    def __init__(self, out: Path, size: int | None) -> None:
        self._out, self._size = out, size
        self._idle: list[Worker] = []
        self._busy: dict[Future[Outcome], tuple[Worker, Any]] = {}

    def outcomes(self, trials: list[Trial]) -> Outcomes[Trial]:
        """Yield each trial with its outcome as it ends."""
        pending, size = list(trials), self._size or _default_jobs(trials[0])
        threads = ThreadPoolExecutor(size)
        while pending or self._busy:
            while pending and len(self._busy) < size:
                worker, trial = self._paired(pending, size)
                self._busy[threads.submit(worker.run, trial)] = worker, trial
            for done in wait(self._busy, return_when=FIRST_COMPLETED).done:
                worker, trial = self._busy.pop(done)
                self._idle.append(worker)
                yield trial, done.result()

    def close(self) -> None:
        for worker, _ in self._busy.values():
            worker.stop()
        while self._idle:
            self._idle.pop().close()

    def _paired(self, pending: list[Trial], size: int) -> tuple[Worker, Trial]:
        """Take a trial off ``pending``, and return it with a worker, of its team if possible."""
        for (place, trial), worker in product(enumerate(pending), self._idle):
            if worker.can_run(trial):
                self._idle.remove(worker)
                return worker, pending.pop(place)
        if len(self._idle) + len(self._busy) == size:
            self._idle.pop(0).close()
        return Worker(pending[0], self._out, Path.cwd()), pending.pop(0)


def locally(trials: list[Trial], out: Path, jobs: int | None) -> Outcomes[Trial]:
    """Yield each trial with its outcome as it ends. Closing the generator stops the others."""
    with closing(Pool(out, jobs)) as pool:
        yield from pool.outcomes(trials)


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
        task = ray.remote(num_cpus=needs["CPU"], num_gpus=needs["GPU"])(_in_new_process)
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


def _in_new_process(trial: Job, out: Path, working_directory: Path) -> Outcome:
    with closing(Worker(trial, out, working_directory)) as worker:
        return worker.run(trial)


def _default_jobs(trial: Job) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) // trial.threads, 1) if trial.device == "cpu" else 1


def _has_room(node: dict[str, Any], needs: dict[str, int]) -> bool:
    return node["Alive"] and all(node["Resources"].get(k, 0) >= n for k, n in needs.items())
