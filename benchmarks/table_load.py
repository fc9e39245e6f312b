"""The time and memory of loading a CSV file, beside pandas' read_csv alone."""

import argparse
import importlib
import itertools
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

FEATURES = [f"x{i}" for i in range(8)]
KINDS = ["long", "one-step", "shuffled", "messy"]


def write(path, n_rows, kind):
    rng, rows = np.random.default_rng(0), np.arange(n_rows)
    length = {"long": n_rows // 10, "one-step": 1}.get(kind, 20)
    table = pd.DataFrame(
        {
            "episode": rows // length,
            "step": rows % length,
            **{name: rng.normal(size=n_rows).round(6) for name in FEATURES},
            "ward": rng.choice(["north", "south", "east"], n_rows),
            "action": rng.choice(["aspirin", "ibuprofen", "rest", "ice"], n_rows),
            "reward": rng.normal(size=n_rows).round(3),
            "done": (rows % length == length - 1).astype(int),
        }
    )
    if kind == "messy":
        hours = pd.date_range("2023-01-01", periods=10_000, freq="h").strftime("%m/%d/%Y %I:%M %p")
        table["step"] = hours[table["episode"] % 9000 + table["step"]]
        table["ward"] = rng.choice([f"{a}{n:02}" for a in "ABCDEFGHIJ" for n in range(30)], n_rows)
        table[FEATURES] = table[FEATURES].mask(rng.random((n_rows, len(FEATURES))) < 0.1)
    (table.sample(frac=1, random_state=0) if kind == "shuffled" else table).to_csv(
        path, index=False
    )


def measure(contender, path):
    """In a process of its own: seconds, CPU seconds, and the gain in peak memory in MB."""
    import d3rl

    for module in ("d3rl.datasets.formats.table", "structlog"):  # imports are not timed, for either
        importlib.import_module(module)
    before, started, cpu = peak(), time.perf_counter(), time.process_time()
    if contender == "pandas":
        pd.read_csv(path)
    else:
        d3rl.datasets.load(path, observations=[*FEATURES, "ward"])
    print(time.perf_counter() - started, time.process_time() - cpu, peak() - before)


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--write", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(*options.measure)
    if options.write:
        return write(options.write, options.rows[0], options.kinds[0])
    for n_rows, kind in itertools.product(options.rows, options.kinds):
        with tempfile.TemporaryDirectory() as folder:
            path, results = Path(folder) / "log.csv", {"pandas": [], "d3rl": []}
            # Elsewhere, since a child would inherit this process's peak memory.
            again("--write", path, "--rows", str(n_rows), "--kinds", kind)
            for _ in range(options.rounds):
                for name, found in results.items():
                    found.append(list(map(float, again("--measure", name, path).split()[-3:])))
        for name, found in results.items():
            wall, cpu, memory = map(statistics.median, zip(*found, strict=True))
            figures = f"{wall:.2f} s, {cpu:.2f} CPU s, {memory:.0f} MB"
            print(f"{n_rows} rows, {kind}, {name}: {figures}", flush=True)
    return None


def again(*arguments):
    command = [sys.executable, __file__, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    main()
