"""The wall time and memory of `d3rl learn` on a CSV file of 50,000 rows, on all cores.

The memory is the peak of the sum over the command's processes. Each page that they share, such as
PyTorch's code, counts once. It needs Linux.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from judge_learn import ALL, BUDGETS, SEEDS
from suite import policies

ROWS = 50_000


def kilobytes(pid):
    """Return the proportional set size of a process and its children."""
    total, process = 0, Path(f"/proc/{pid}")
    with suppress(OSError, IndexError):  # it has just ended
        total += int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
        for children in process.glob("task/*/children"):
            total += sum(map(kilobytes, children.read_text().split()))
    return total


def command(name, folder):
    """Write the task's logs into ``folder``, and return the command that learns from them."""
    task = ALL[name]()
    n = round(ROWS / policies.prepared(task)[2]["reward"].length)
    table, columns = task.logs(n, np.random.default_rng([1, SEEDS[0]]))
    table.to_csv(Path(folder, "logs.csv"), index=False)
    line = ["learn", "logs.csv", "--observation-columns", ",".join(columns.pop("observations"))]
    line += [f"--read={option}={value}" for option, value in columns.items()]
    line += [f"--per={task.per}"] if task.per else []
    return line + ([f"--budget={BUDGETS[name]}"] if BUDGETS.get(name) else [])


def measured(line, folder):
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, "-m", "d3rl", *line], cwd=folder, stdout=2) as process:
        while process.poll() is None:
            peak = max(peak, kilobytes(process.pid))
            time.sleep(0.25)
    if process.returncode:
        sys.exit(process.returncode)
    return f"{time.perf_counter() - started:.0f} s, {peak / 1e6:.1f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=ALL, default=["clinic", "cooling"])
    parser.add_argument("--efforts", nargs="+", default=["quick", "normal"])
    args = parser.parse_args()
    for name in args.tasks:
        with TemporaryDirectory() as folder:
            line = command(name, folder)
            for effort in args.efforts:
                cost = measured([*line, f"--effort={effort}", f"--out={effort}"], folder)
                print(f"{name}, {effort}: {cost}", flush=True)


if __name__ == "__main__":
    main()
