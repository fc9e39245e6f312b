"""Time d3rl and d3rlpy in alternation, and print a Markdown table. `make benchmark` runs it.

Each library has a process of its own, and only one works at a time. Times are medians over the
rounds. A speed-up is the median of the rounds' ratios, with the lowest and the highest.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

ALGORITHMS = ["BC", "DQN", "DiscreteCQL", "TD3PlusBC", "IQL", "SAC"]
DATA_TASKS = {
    "build": "build the dataset",
    "sample": "sample a batch of 256",
    "scaler": "fit a standard scaler",
}


class Contender:
    def __init__(self, python, library, device, threads):
        script = Path(__file__).with_name("speed_worker.py")
        limits = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS")}
        self.process = subprocess.Popen(
            [python, script, library, device, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | limits,
        )
        self.answer()

    def ask(self, *task):
        print(json.dumps(task), file=self.process.stdin, flush=True)
        return self.answer()

    def answer(self):
        line = self.process.stdout.readline()
        if not line:
            sys.exit("A worker failed; its error is above.")
        return json.loads(line)


def alternate(rounds, *requests):
    """One list of results for each (contender, *task), taken in turns."""
    results = [[contender.ask(*task) for contender, *task in requests] for _ in range(rounds)]
    return list(zip(*results, strict=True))


def ratios(theirs, ours):
    return [a / b for a, b in zip(theirs, ours, strict=True)]


def spread(values):
    return f"{median(values):.2f}x ({min(values):.2f} to {max(values):.2f})"


def milliseconds(times):
    return f"{median(times) * 1000:,.2f} ms"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare_data(theirs, ours, rounds):
    header("Work", "d3rlpy", "d3rl", "Speed-up")
    for task, label in DATA_TASKS.items():
        slow, fast = alternate(rounds, (theirs, task), (ours, task))
        row(label, milliseconds(slow), milliseconds(fast), spread(ratios(slow, fast)))
    row("memory held, over the raw arrays", *(f"{c.ask('memory'):.2f}" for c in (theirs, ours)), "")
    extra = median(import_time() for _ in range(rounds))
    row("`import d3rl`, after `import torch`", "", f"{extra:.2f} s", "")


def import_time():
    code = (
        "import time, torch; t = time.perf_counter(); import d3rl; print(time.perf_counter() - t)"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))


def compare_steps(theirs, ours, options):
    on_gpu = options.device.startswith("cuda")  # d3rlpy compiles only there
    labels = ["d3rlpy", *["d3rlpy compiled"] * on_gpu, "d3rl eager", "d3rl compiled"]
    modes = [(theirs, False), *[(theirs, True)] * on_gpu, (ours, False), (ours, True)]
    header("Step", *labels, "Speed-up, eager", "Speed-up, compiled")
    gains = []
    for name in options.algorithms:
        requests = [(who, "step", name, compiled, options.steps) for who, compiled in modes]
        times = alternate(options.rounds, *requests)
        gains.append([ratios(times[0], fast) for fast in times[-2:]])
        row(name, *map(milliseconds, times), *map(spread, gains[-1]))
    means = (geometric_mean(map(median, mode)) for mode in zip(*gains, strict=True))
    row("geometric mean", *[""] * len(labels), *(f"{mean:.2f}x" for mean in means))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d3rlpy-python", required=True, help="a Python that has d3rlpy 2.8.1")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=200, help="timed steps in each round")
    parser.add_argument("--algorithms", nargs="+", default=ALGORITHMS)
    parser.add_argument("--only", choices=["data", "steps"])
    options = parser.parse_args()

    device = "cuda:0" if options.device == "cuda" else options.device
    theirs = Contender(options.d3rlpy_python, "d3rlpy", device, options.threads)
    ours = Contender(sys.executable, "d3rl", device, options.threads)
    if options.only != "steps":
        compare_data(theirs, ours, options.rounds)
    if options.only != "data":
        compare_steps(theirs, ours, options)
    for contender in (theirs, ours):
        contender.process.communicate()


if __name__ == "__main__":
    main()
