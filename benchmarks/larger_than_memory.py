"""Train on a dataset that is four times the memory that the process may allocate. Linux only.

The cap is RLIMIT_DATA, which counts all that a process allocates, but not files that it maps.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

WIDTH, EPISODE_LENGTH = 1024, 1000


def write(path, n_bytes):
    """D4RL's layout. The action is a function of the observation, so the loss can fall."""
    rng, n_episodes = np.random.default_rng(0), -(-n_bytes // (4 * WIDTH * EPISODE_LENGTH))
    n_rows = n_episodes * EPISODE_LENGTH
    with h5py.File(path, "w") as file:
        observations = file.create_dataset("observations", (n_rows, WIDTH), "f")
        actions = file.create_dataset("actions", (n_rows, 1), "f")
        for start in range(0, n_rows, EPISODE_LENGTH):
            rows = slice(start, start + EPISODE_LENGTH)
            wanted = rng.random((EPISODE_LENGTH, 1), np.float32) - 0.5
            observations[rows] = wanted + rng.random((EPISODE_LENGTH, WIDTH), np.float32)
            actions[rows] = wanted
        file["rewards"], file["terminals"] = np.ones(n_rows, "f"), np.zeros(n_rows, bool)
        file["timeouts"] = np.arange(n_rows) % EPISODE_LENGTH == EPISODE_LENGTH - 1


def train(folder, cap):
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    import d3rl

    try:
        d3rl.datasets.load(folder / "data.hdf5")
    except ValueError as error:
        print(f"without mmap: {error}".replace(f"{folder}/", ""))
    for attempt in ("first", "second"):
        started = time.perf_counter()
        dataset = d3rl.datasets.load(folder / "data.hdf5", mmap=True, cache_dir=folder)
        print(f"{attempt} load with mmap: {time.perf_counter() - started:.2f} s")
    scaler = d3rl.preprocessing.StandardObservationScaler()
    bc = d3rl.algos.BCConfig(observation_scaler=scaler, learning_rate=1e-4).create()
    quiet = {"logger_adapter": d3rl.logging.NoopAdapterFactory(), "show_progress": False}
    for epoch, metrics in bc.fit(dataset, 1000, 500, seed=0, **quiet):
        sampling = 1000 * metrics["time_sample_batch"]
        print(f"epoch {epoch}: loss {metrics['loss']:.5f}, {sampling:.2f} ms to sample a batch")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap-mb", type=int, default=1024)
    parser.add_argument("--train", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.train, options.cap_mb << 20)
        return
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "data.hdf5", 4 * options.cap_mb << 20)
        print(f"cap {options.cap_mb} MB, dataset {path.stat().st_size >> 20} MB", flush=True)
        subprocess.run([sys.executable, __file__, *sys.argv[1:], "--train", folder], check=True)


if __name__ == "__main__":
    main()
