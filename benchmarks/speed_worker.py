"""Times one library through its public API. speed.py starts it, and sends a task per line.

It runs in d3rlpy's environment too, so it imports nothing of d3rl's unless asked to.
"""

# ruff: noqa: E402

import gc
import importlib
import inspect
import logging
import math
import resource
import sys
import time
import tracemalloc
from dataclasses import fields
from functools import cache, partial
from pathlib import Path

started = time.perf_counter()
import torch

TORCH_IMPORT = time.perf_counter() - started

import gymnasium
import numpy as np
import structlog
from products import Products
from speed_common import N_ACTIONS, N_OBSERVATIONS, N_ROWS, logs, seconds, serve

library, device, threads = sys.argv[1:]
torch.set_num_threads(int(threads))
lib = importlib.import_module(library)  # d3rlpy configures structlog as it is imported
structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
QUIET = {"logger_adapter": lib.logging.NoopAdapterFactory(), "show_progress": False}

PIXELS = "DQN on frames"
# PRDC's search takes seconds among a million random rows. Frames take 7 kB each.
FEW_ROWS = 10_000


@cache
def dataset(kind, n_rows=N_ROWS, episode_length=1000):
    observations, actions, rewards, terminals = logs(n_rows, episode_length)
    rng, picker = np.random.default_rng(0), None
    if kind != "CONTINUOUS":
        actions = rng.integers(N_ACTIONS, size=n_rows)
    if kind == PIXELS:
        observations = rng.integers(256, size=(n_rows, 1, 84, 84), dtype=np.uint8)
        picker = lib.dataset.FrameStackTransitionPicker(4)
    arrays = (observations, actions, rewards, terminals)
    return lib.dataset.MDPDataset(*arrays, transition_picker=picker)


def create(name, width=None, **settings):
    """With default settings, but past any warm-up. ``width`` is that of two hidden layers."""
    if name == "FQE":
        policy = create("IQL")
        policy.build_with_dataset(dataset("CONTINUOUS"))
        return lib.ope.FQE(policy, lib.ope.FQEConfig(**settings), device)
    if name == PIXELS:
        name, settings["observation_scaler"] = "DQN", lib.preprocessing.PixelObservationScaler()
    config = getattr(lib.algos, f"{name}Config")
    names = {entry.name for entry in fields(config)}
    settings = {"observation_scaler": None, "action_scaler": None, "reward_scaler": None} | settings
    if width:
        encoder = lib.models.VectorEncoderFactory([width] * 2)
        settings |= {key: encoder for key in names if key.endswith("encoder_factory")}
    if name == "BC":
        settings["batch_size"] = 256
    if "warmup_steps" in names:
        settings["warmup_steps"] = 0
    if "dynamics" in names:  # no round of rollouts falls among the timed steps
        settings["dynamics"] = lib.dynamics.DynamicsConfig(max_epochs=1, n_steps_per_epoch=10)
        settings |= {"n_rollouts": 1000, "rollout_interval": 10**6}
    return config(**settings).create(device)


def data_for(name, algo, n_rows=N_ROWS):
    if name in (PIXELS, "PRDC"):
        return dataset(PIXELS if name == PIXELS else "CONTINUOUS", FEW_ROWS)
    return dataset(algo.get_action_type().name, n_rows)


def epochs(algo, data, n_steps):
    if hasattr(algo, "fitter"):
        return algo.fitter(data, 1000 * n_steps, n_steps, **QUIET)
    return iter(partial(algo.fit, data, n_steps, n_steps, **QUIET), object())


class Worker:
    def __init__(self):
        self.kept = {}

    def forget(self):
        self.kept.clear()
        gc.collect()

    def has(self, name):
        return name in ("FQE", PIXELS) or hasattr(lib.algos, f"{name}Config")

    def names(self):
        configs = (name for name in lib.algos.__all__ if name.endswith("Config"))
        own = [c for c in configs if "create" in vars(getattr(lib.algos, c)) and "Random" not in c]
        with_steps = (name for name in own if name[:11] != "Transformer" and "FQI" not in name)
        return [*(name.removesuffix("Config") for name in with_steps), "FQE"]

    def build(self):
        arrays = self.kept.setdefault("arrays", logs())
        return seconds(lambda: lib.dataset.MDPDataset(*arrays))

    def sample(self):
        return seconds(partial(dataset("CONTINUOUS").sample_transition_batch, 256), repeats=200)

    def scaler(self):
        scaler, data = lib.preprocessing.StandardObservationScaler(), dataset("CONTINUOUS")
        return seconds(
            lambda: scaler.fit_with_transition_picker(data.episodes, data.transition_picker)
        )

    def memory(self):
        """Bytes still held once the caller has dropped the arrays, over the arrays' bytes."""
        arrays = logs()
        tracemalloc.start()
        data = lib.dataset.MDPDataset(*(array.copy() for array in arrays))
        data.sample_transition_batch(256)
        len(data.episodes)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held / sum(array.nbytes for array in arrays)

    def step(self, name, n_steps, settings, n_rows=N_ROWS):
        """Seconds per step over an epoch of ``fit``. The first steps, which compile, are apart."""
        key = (name, str(settings), n_rows)
        if key not in self.kept:
            algo = create(name, **settings)
            data = data_for(name, algo, n_rows)
            warm_up = 1 + 2 * self._period(algo)
            algo.fit(data, warm_up, warm_up, **QUIET)
            if settings["compile_graph"] and not algo.compiled:
                raise RuntimeError(f"{name} did not compile.")
            self.kept[key] = epochs(algo, data, n_steps)
            if inspect.isgenerator(self.kept[key]) and n_steps > 2:
                next(self.kept[key])
        return seconds(self.kept[key].__next__) / n_steps

    def limit(self, name, n_steps, width=None):
        """Seconds per step of the products alone, and the steps in which its phases repeat."""
        if name not in self.kept:
            algo = create(name, width, compile_graph=False)
            data, period = data_for(name, algo), self._period(algo)
            algo.fit(data, 0, **QUIET)
            algo.sample_batch(data)  # the first makes the rollouts of a model-based algorithm
            with Products() as products:
                for _ in range(period):
                    algo.update(algo.sample_batch(data))
            products.seconds()
            self.kept[name] = products, period
        products, period = self.kept[name]
        count = math.ceil(n_steps / period)
        return sum(products.seconds() for _ in range(count)) / (count * period)

    def period(self, name):
        return self._period(create(name))

    def predict(self, name, scaled):
        if (key := ("predict", name, scaled)) not in self.kept:
            statistics = np.zeros(N_OBSERVATIONS), np.ones(N_OBSERVATIONS)
            scaler = lib.preprocessing.StandardObservationScaler(*statistics) if scaled else None
            algo = self.kept[key] = create(name, observation_scaler=scaler)
            algo.create_impl((N_OBSERVATIONS,), N_ACTIONS)
        return seconds(partial(self.kept[key].predict, logs(1)[0]), repeats=1000)

    def population(self, name, n_steps, size, width, is_together):
        """Seconds for a step of all members, over a call that trains each for ``n_steps``."""
        if (key := (name, is_together)) not in self.kept:
            count = size if is_together or device == "cpu" else 1  # a GPU compiles each for long
            self.kept[key] = [create(name, width, compile_graph=True) for _ in range(count)]
        members, data, ends = self.kept[key], dataset("CONTINUOUS"), []
        # The second epoch is timed, which leaves out the checks of the data at the start.
        options = {"n_steps_per_epoch": n_steps, **QUIET}
        options["epoch_callback"] = lambda *_: ends.append(time.perf_counter())
        if is_together:
            lib.algos.fit_together(members, data, 2 * n_steps, **options)
            return (ends[size] - ends[0]) / n_steps
        for algo in members:
            algo.fit(data, 2 * n_steps, **options)
        return (sum(ends[1::2]) - sum(ends[::2])) / n_steps * size / len(members)

    def online(self, name, env_id, n_steps):
        """As a short script would, with its files."""
        algo = getattr(lib.algos, f"{name}Config")().create(device)
        explorer = lib.algos.ConstantEpsilonGreedy(0.1) if name == "DQN" else None
        algo.fit_online(gymnasium.make(env_id), None, explorer, n_steps, show_progress=False)

    def torch_import(self):
        return TORCH_IMPORT

    def evaluate(self, name, episode_length):
        data, algo = dataset("CONTINUOUS", 100_000, episode_length), create("IQL")
        algo.build_with_dataset(data)
        return seconds(partial(getattr(lib.metrics, f"{name}Evaluator")(), algo, data))

    def whole_run(self, name, n_steps, settings):
        """As a short script would, with its files and its library's default scalers."""
        algo = getattr(lib.algos, f"{name}Config")(**settings).create(device)
        algo.fit(data_for(name, algo, 100_000), n_steps, n_steps, show_progress=False)

    def long_run(self, name, n_steps, n_epochs):
        """Each epoch's seconds per step, and the megabytes in memory after it."""
        algo, page = create(name), resource.getpagesize()
        return [
            (
                metrics["time_step"],
                int(Path("/proc/self/statm").read_text().split()[1]) * page / 1e6,
            )
            for _, metrics in algo.fitter(
                data_for(name, algo), n_steps, n_steps // n_epochs, **QUIET
            )
        ]

    def _period(self, algo):
        names = ("update_actor_interval", "utd_ratio")
        return max(getattr(algo.config, name, 1) for name in names)


if __name__ == "__main__":
    serve(Worker)
