"""Times one library through its public API. speed.py starts it, and sends a task per line.

It runs in d3rlpy's environment too, so it imports nothing of d3rl's unless asked to.
"""

import gc
import importlib
import json
import logging
import sys
import time
import tracemalloc

import numpy as np
import structlog
import torch

N_ROWS, N_OBSERVATIONS, N_ACTIONS, EPISODE_LENGTH = 1_000_000, 17, 6, 1000
WARMUP_STEPS = 10


class Worker:
    def __init__(self, library, device):
        self.lib, self.device = importlib.import_module(library), device
        rng = np.random.default_rng(0)
        observations = rng.standard_normal((N_ROWS, N_OBSERVATIONS), dtype=np.float32)
        rewards = rng.standard_normal(N_ROWS, dtype=np.float32)
        terminals = (np.arange(1, N_ROWS + 1) % EPISODE_LENGTH == 0).astype(np.float32)
        actions = rng.uniform(-1, 1, (N_ROWS, N_ACTIONS)).astype(np.float32)
        self.arrays = (observations, actions, rewards, terminals)
        self.continuous = self.lib.dataset.MDPDataset(*self.arrays)
        indices = rng.integers(N_ACTIONS, size=N_ROWS)
        self.discrete = self.lib.dataset.MDPDataset(observations, indices, rewards, terminals)
        self.algos = {}

    def build(self):
        return seconds(lambda: self.lib.dataset.MDPDataset(*self.arrays))

    def sample(self):
        return seconds(lambda: self.continuous.sample_transition_batch(256), repeats=200)

    def scaler(self):
        scaler, data = self.lib.preprocessing.StandardObservationScaler(), self.continuous
        return seconds(
            lambda: scaler.fit_with_transition_picker(data.episodes, data.transition_picker)
        )

    def memory(self):
        """Bytes still held once the caller has dropped the arrays, over the arrays' bytes."""
        tracemalloc.start()
        dataset = self.lib.dataset.MDPDataset(*(array.copy() for array in self.arrays))
        dataset.sample_transition_batch(256)
        len(dataset.episodes)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held / sum(array.nbytes for array in self.arrays)

    def step(self, name, compiled, n_steps):
        """Seconds per step of ``fit``, after the first few, in which it compiles."""
        if (name, compiled) not in self.algos:
            settings = {"batch_size": 256} if name == "BC" else {}
            config = getattr(self.lib.algos, f"{name}Config")(compile_graph=compiled, **settings)
            self.algos[name, compiled] = config.create(self.device)
        algo, total, times = self.algos[name, compiled], WARMUP_STEPS + n_steps, []
        algo.fit(
            self.discrete if algo.get_action_type().name == "DISCRETE" else self.continuous,
            n_steps=total,
            n_steps_per_epoch=total,
            logger_adapter=self.lib.logging.NoopAdapterFactory(),
            show_progress=False,
            callback=lambda *_: times.append(time.perf_counter()),
        )
        if compiled and not algo.compiled:
            raise RuntimeError(f"{name} did not compile.")
        return (times[-1] - times[WARMUP_STEPS - 1]) / n_steps


def seconds(function, repeats=1):
    started = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - started) / repeats


def main():
    library, device, threads = sys.argv[1:]
    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_num_threads(int(threads))
    importlib.import_module(library)  # d3rlpy configures structlog as it is imported
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    worker = Worker(library, device)
    print(json.dumps("ready"), file=answers, flush=True)
    for line in sys.stdin:
        task, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, task)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
