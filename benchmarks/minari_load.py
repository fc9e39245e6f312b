"""Time d3rl.datasets.load against Minari's own iteration, and print Markdown tables.

Minari writes the data, so it must be installed. The two read in turns, from the page cache, and
times are medians. Each size is then loaded by a new process, for its peak memory (Linux).
"""

import argparse
import gc
import json
import multiprocessing
import os
import re
import shutil
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

import d3rl

N_OBSERVATIONS, N_ACTIONS = 17, 6


def generate(storage, n_episodes, n_steps):
    rng, name = np.random.default_rng(0), f"{storage}-{n_episodes}-v0"
    last = np.arange(n_steps) == n_steps - 1
    episodes = [
        EpisodeBuffer(
            observations=rng.standard_normal((n_steps + 1, N_OBSERVATIONS), dtype=np.float32),
            actions=rng.uniform(-1, 1, (n_steps, N_ACTIONS)).astype(np.float32),
            rewards=rng.standard_normal(n_steps),
            terminations=last & (number % 2 == 0),
            truncations=last & (number % 2 == 1),
            infos={},
        )
        for number in range(n_episodes)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the missing author, env and so on
        minari.create_dataset_from_buffers(
            name,
            episodes,
            observation_space=gymnasium.spaces.Box(-np.inf, np.inf, (N_OBSERVATIONS,)),
            action_space=gymnasium.spaces.Box(-1, 1, (N_ACTIONS,)),
            data_format=storage,
        )
    return name


def repeated(root, name, factor):
    """Copies of the episodes' folders, since Minari takes very long to write so many tables."""
    small, large = Path(root, name, "data"), Path(root, f"more-{name}", "data")
    metadata = json.loads((small / "metadata.json").read_text())
    count = metadata["total_episodes"]
    for number in range(count * factor):
        shutil.copytree(small / str(number % count), large / str(number))
    totals = {key: metadata[key] * factor for key in ("total_episodes", "total_steps")}
    (large / "metadata.json").write_text(json.dumps(metadata | totals))
    return large.parent.name


def with_minari(name):
    return sum(len(episode) for episode in minari.load_dataset(name).iterate_episodes())


def with_d3rl(name):
    return d3rl.datasets.load(name).transition_count


def timed(read, name):
    """Seconds on the clock, and of the CPU in all threads."""
    gc.collect()
    wall, cpu = time.perf_counter(), time.process_time()
    read(name)
    return time.perf_counter() - wall, time.process_time() - cpu


def in_turns(rounds, *tasks):
    """The median wall and CPU time of each (read, name)."""
    results = [[timed(*task) for task in tasks] for _ in range(rounds)]
    return [[median(t) for t in zip(*runs, strict=True)] for runs in zip(*results, strict=True)]


def added_megabytes(name):
    def status(key):
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    d3rl.datasets.load(name, episodes=[0])  # the imports
    before = status("VmRSS")
    with_d3rl(name)
    return status("VmHWM") - before


def peak_megabytes(name):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(added_megabytes, (name,))


def compare(storage, name, rounds):
    if with_minari(name) != with_d3rl(name):
        raise SystemExit("The two read different numbers of steps.")
    theirs, ours = in_turns(rounds, (with_minari, name), (with_d3rl, name))
    cells = [f"{a:.3f} s | {b:.3f} s | {a / b:.1f}x" for a, b in zip(theirs, ours, strict=True)]
    return f"| {storage} | {' | '.join(cells)} |"


def scale(storage, small, large, rounds):
    (_, a), (_, b) = in_turns(rounds, (with_d3rl, small), (with_d3rl, large))
    low, high = peak_megabytes(small), peak_megabytes(large)
    return (
        f"| {storage} | {a:.3f} s | {b:.3f} s | {b / a:.1f}x "
        f"| {low:.0f} MB | {high:.0f} MB | {high / low:.1f}x |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--storages", nargs="+", default=["hdf5", "arrow"])
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=200, help="in each episode")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--factor", type=int, default=10, help="of the larger size; 0 skips it")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as root:
        os.environ["MINARI_DATASETS_PATH"] = root
        names = {s: generate(s, options.episodes, options.steps) for s in options.storages}
        print("| Storage | Minari | d3rl | Speed-up | Minari, CPU | d3rl, CPU | Speed-up, CPU |")
        print("|---" * 7 + "|")
        for storage, name in names.items():
            print(compare(storage, name, options.rounds), flush=True)
        if not options.factor:
            return
        print("\n| Storage | CPU | CPU, larger | Ratio | Memory | Memory, larger | Ratio |")
        print("|---" * 7 + "|")
        for storage, name in names.items():
            if storage == "hdf5":
                large = generate(storage, options.episodes * options.factor, options.steps)
            else:
                large = repeated(root, name, options.factor)
            print(scale(storage, name, large, options.rounds), flush=True)


if __name__ == "__main__":
    main()
