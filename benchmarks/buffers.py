"""The CPU time of appending steps, and of splitting, saving and loading one-step episodes.

With --d3rlpy PYTHON, the appends are also timed in d3rlpy, in alternating rounds.
"""

import argparse
import gc
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

N_STEPS = 10_000


def timed(function, *arguments):
    gc.collect()
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def appends(library):
    """Return the seconds of each case. Each ends with a sample, so no work is left over."""
    data = importlib.import_module(library).dataset
    rng = np.random.default_rng(0)
    x, a = rng.random((N_STEPS, 17), np.float32), rng.random((N_STEPS, 6), np.float32)
    whole = data.Episode(x, a, x[:, :1], True)

    def steps(length, batch_every=N_STEPS):
        buffer = data.create_fifo_replay_buffer(5000, [data.Episode(x[:2], a[:2], x[:2, :1], True)])
        for i in range(N_STEPS):
            buffer.append(x[i], a[i], 0.5)
            if (i + 1) % length == 0:
                buffer.clip_episode(True)
            if (i + 1) % batch_every == 0:
                buffer.sample_transition_batch(32)

    def indices():
        buffer = data.FIFOBuffer(5000)
        for i in range(N_STEPS):
            buffer.append(whole, i)
        return buffer[0]

    cases = {
        "episodes of 1,000 steps": (steps, 1000),
        "episodes of 20 steps": (steps, 20),
        "a batch after every 10 steps": (steps, 1000, 10),
        "FIFOBuffer.append": (indices,),
    }
    return {name: min(timed(*case)[0] for _ in range(3)) for name, case in cases.items()}


def compare_appends(pythons, rounds):
    found = {library: [] for library in pythons}
    for _ in range(rounds):
        for library, python in pythons.items():
            output = subprocess.check_output([python, __file__, "--measure", library], text=True)
            found[library].append(json.loads(output.splitlines()[-1]))
    for library, results in found.items():
        for name in results[0]:
            print(f"{library}, {name}: {statistics.median(r[name] for r in results):.4f} s")


def short_episodes(count, format, with_ids):
    import d3rl
    from d3rl.dataset.flat_logs import cut_episodes

    x, ends = np.random.default_rng(0).random((count, 8), np.float32), np.ones(count, bool)
    ids = np.array([f"user-{i}" for i in range(count)], object) if with_ids else None
    store = cut_episodes(x, np.arange(count) % 4, x[:, 0], ends, ends, ids=ids)
    dataset = d3rl.dataset.create_infinite_replay_buffer(store)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.h5"
        times = {
            "split": timed(dataset.split, 0.2)[0],
            "save": timed(d3rl.datasets.save, dataset, path, format)[0],
            "load": timed(d3rl.datasets.load, path)[0],
        }
        ratio = path.stat().st_size / (count * (8 * 4 + 8 + 4))
    said = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items())
    print(f"{count} episodes, {format}, ids={with_ids}: {said}, {ratio:.2f} times the data")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d3rlpy", metavar="PYTHON", help="such as .venv-d3rlpy/bin/python")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--episodes", type=int, nargs="*", default=[2000, 1_000_000])
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(appends(options.measure)))
    pythons = {"d3rl": sys.executable} | ({"d3rlpy": options.d3rlpy} if options.d3rlpy else {})
    if options.rounds:
        compare_appends(pythons, options.rounds)
    if options.episodes:
        short_episodes(2000, "d3rlpy", False)
    for count in options.episodes:
        for with_ids in (False, True):
            short_episodes(count, "d3rl", with_ids)
    return None


if __name__ == "__main__":
    main()
