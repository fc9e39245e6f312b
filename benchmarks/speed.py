"""Time d3rl against d3rlpy, JAX and its own matrix products. `make benchmark` runs it.

Each contender has a process of its own, and only one works at a time, in turns. Times are medians
over the rounds. A ratio is the median of the rounds' ratios, with the lowest and the highest.
"""

import argparse
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

HEADLINE = ["BC", "DQN", "DiscreteCQL", "TD3PlusBC", "IQL", "SAC"]
HEAVY = ["CQL", "BCQ", "ReBRAC", "EDAC", "DecisionTransformer", "DQN on frames"]
IN_JAX = ["IQL", "TD3PlusBC"]
EAGER, COMPILED = {"compile_graph": False}, {"compile_graph": True}
DATA_TASKS = {
    "build": "build the dataset",
    "sample": "sample a batch of 256",
    "scaler": "fit a standard scaler",
}
EVALUATORS = ["TDError", "AverageValueEstimation", "ContinuousActionDiff"]
ONLINE = [("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1")]


class Contender:
    """A worker, held to as many cores as it has threads."""

    def __init__(self, options, library, folder=None, **environment):
        python = {"d3rlpy": options.d3rlpy_python, "jax": options.jax_python}.get(library)
        script = Path(__file__).with_name("speed_jax.py" if library == "jax" else "speed_worker.py")
        threads, cores = str(options.threads), sorted(os.sched_getaffinity(0))[: options.threads]
        limits = {f"{name}_NUM_THREADS": threads for name in ("OMP", "MKL", "OPENBLAS")}
        command = [Path(python or sys.executable).absolute(), script.absolute()]
        self.process = subprocess.Popen(
            [*command, library, options.device, threads],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=os.environ | limits | environment,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        self.answer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, *task):
        print(json.dumps(task), file=self.process.stdin, flush=True)
        return self.answer()

    def answer(self):
        line = self.process.stdout.readline()
        if not line:
            sys.exit("A worker failed; its error is above.")
        return json.loads(line)


def alternate(rounds, *requests):
    """One list of results for each (contender, *task), taken in turns. ``None`` is left out."""
    results = [[r and r[0].ask(*r[1:]) for r in requests] for _ in range(rounds)]
    return [times if times[0] else None for times in zip(*results, strict=True)]


def ratios(a, b):
    return [x / y for x, y in zip(a, b, strict=True)]


def spread(a, b):
    if not (a and b):
        return ""
    values = ratios(a, b)
    return f"{median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def amount(times, per_second=1000):
    """A median, by default in milliseconds, with three digits or more."""
    if not times:
        return ""
    value = median(times) * per_second
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def data(theirs, ours, options):
    header("Work, ms", "d3rlpy", "d3rl", "d3rlpy / d3rl")
    for task, label in DATA_TASKS.items():
        slow, fast = alternate(options.rounds, (theirs, task), (ours, task))
        row(label, amount(slow), amount(fast), spread(slow, fast))
    row("memory held, over the raw arrays", *(f"{c.ask('memory'):.2f}" for c in (theirs, ours)), "")


def steps(theirs, ours, options):
    on_gpu = options.device.startswith("cuda")  # d3rlpy compiles only there
    names = options.algorithms or dict.fromkeys([*HEADLINE, *HEAVY, *ours.ask("names")])
    jax = options.jax_python and not on_gpu and Contender(options, "jax")
    rival = "d3rlpy compiled" if on_gpu else "JAX"
    times = ("d3rlpy", rival, "limit", "eager", "compiled")
    gains = ("d3rlpy / eager", "d3rlpy / compiled", f"{rival} / compiled", "compiled / limit")
    header("Step, ms", *times, *gains)
    headline = []
    for name in names:
        count, has_it = steps_in_a_round(ours, name, options), theirs.ask("has", name)
        in_jax = jax and name in IN_JAX and (jax, "step", name, count)
        slow, other, limit, eager, compiled = alternate(
            options.rounds,
            has_it and (theirs, "step", name, count, EAGER),
            has_it and (theirs, "step", name, count, COMPILED) if on_gpu else in_jax,
            (ours, "limit", name, count),
            (ours, "step", name, count, EAGER),
            (ours, "step", name, count, COMPILED),
        )
        pairs = ((slow, eager), (slow, compiled), (other, compiled), (compiled, limit))
        row(name, *map(amount, (slow, other, limit, eager, compiled)), *(spread(*p) for p in pairs))
        if name in HEADLINE:
            headline.append([median(ratios(*pair)) for pair in pairs[:2]])
        for contender in (theirs, ours):
            contender.ask("forget")
        if len(headline) == len(HEADLINE):
            means = (f"**{geometric_mean(mode):.2f}**" for mode in zip(*headline, strict=True))
            row("geometric mean of these six", *[""] * len(times), *means, "", "")
            headline.clear()
    if jax:
        jax.process.communicate()


def steps_in_a_round(ours, name, options):
    """Whole cycles of the phases, whose products take about ``options.seconds``."""
    period = ours.ask("period", name)
    return period * math.ceil(options.seconds / ours.ask("limit", name, 1) / period)


def precision(theirs, ours, options):
    header("Compiled step, ms", "float32", "bf16", "float32 / bf16")
    for name in options.algorithms or ["IQL", "TD3PlusBC", "DQN", "CQL", "DecisionTransformer"]:
        count = steps_in_a_round(ours, name, options)
        kinds = [COMPILED, COMPILED | {"precision": "bf16"}]
        full, half = alternate(options.rounds, *((ours, "step", name, count, k) for k in kinds))
        row(name, amount(full), amount(half), spread(full, half))


def predict(theirs, ours, options):
    header("`predict` on one row, µs", "d3rlpy", "d3rl", "d3rlpy / d3rl")
    for name, scaled in [*((name, False) for name in HEADLINE), ("IQL", True)]:
        requests = [(who, "predict", name, scaled) for who in (theirs, ours)]
        slow, fast = alternate(options.rounds, *requests)
        label = name + " with a standard scaler" * scaled
        row(label, amount(slow, 1e6), amount(fast, 1e6), spread(slow, fast))


def online(theirs, ours, options):
    header("`fit_online` of 10,000 steps, s", "d3rlpy", "d3rl", "d3rlpy / d3rl")
    for task in (task for task in ONLINE if task[0] in (options.algorithms or task)):
        slow, fast = in_new_processes(options, "online", *task, 10_000)
        row(" on ".join(task), amount(slow, 1), amount(fast, 1), spread(slow, fast))


def populations(theirs, ours, options):
    on_gpu = options.device.startswith("cuda")
    size, jax = 32 if on_gpu else 16, options.jax_python and Contender(options, "jax")
    gains = ("in turn / together", "JAX / together")
    header(f"A step of {size} members, ms", "In turn", "Together", "`jax.vmap`", "Limit", *gains)
    for name, width in itertools.product(
        options.algorithms or IN_JAX, (256,) if on_gpu else (64, 256)
    ):
        task = (name, 40 if width == 256 and not on_gpu else 300, size, width)
        single, together, mapped, limit = alternate(
            options.rounds,
            (ours, "population", *task, False),
            (ours, "population", *task, True),
            jax and name in IN_JAX and (jax, "step", *task),
            (ours, "limit", name, 20, width),
        )
        times = (single, together, mapped, [size * each for each in limit])
        row(
            f"{name}, {width} wide",
            *map(amount, times),
            *(spread(t, together) for t in times[::2]),
        )
        ours.ask("forget")
    if jax:
        jax.process.communicate()


def evaluators(theirs, ours, options):
    header("100,000 steps, s", "Episode length", "d3rlpy", "d3rl", "d3rlpy / d3rl")
    for name in EVALUATORS:
        for length in (20, 1000):
            requests = [(who, "evaluate", name, length) for who in (theirs, ours)]
            slow, fast = alternate(options.rounds, *requests)
            row(name, str(length), amount(slow, 1), amount(fast, 1), spread(slow, fast))


def process_seconds(options, library, *task, is_cold=False):
    """From the start of the interpreter to the end of the task, and torch's import in that."""
    with tempfile.TemporaryDirectory() as folder:
        names = ("D3RL_CACHE", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR")  # Inductor uses the last two
        started = time.perf_counter()
        with Contender(options, library, folder, **dict.fromkeys(names * is_cold, folder)) as new:
            new.ask(*task)
            return time.perf_counter() - started, new.ask("torch_import")


def in_new_processes(options, *task):
    """Each library's seconds in each round. d3rl has compiled the task before."""
    process_seconds(options, "d3rl", *task)
    rounds = [
        [process_seconds(options, library, *task)[0] for library in ("d3rlpy", "d3rl")]
        for _ in range(options.long_rounds)
    ]
    return zip(*rounds, strict=True)


def start(theirs, ours, options):
    header(
        "Up to the fifth compiled step, beyond torch's import, s", "Empty cache", "Compiled before"
    )
    for name in options.algorithms or HEADLINE:
        task = (options, "d3rl", "whole_run", name, 6, COMPILED)
        runs = [process_seconds(*task, is_cold=not turn) for turn in range(2 + options.rounds)]
        cold, _, *warm = (whole - torch for whole, torch in runs)
        row(name, amount([cold], 1), f"{amount(warm, 1)} ({min(warm):.2f}-{max(warm):.2f})")


def runs(theirs, ours, options):
    header("A whole program of 5,000 steps, s", "d3rlpy", "d3rl", "d3rlpy / d3rl")
    for name in options.algorithms or HEADLINE:
        slow, fast = in_new_processes(options, "whole_run", name, 5000, {})
        row(name, amount(slow, 1), amount(fast, 1), spread(slow, fast))


def growth(theirs, ours, options):
    header("Compiled step, ms", "1M rows", "10M rows", "10M / 1M")
    for name in options.algorithms or ["DQN", "BC", "IQL"]:
        count = steps_in_a_round(ours, name, options)
        requests = [(ours, "step", name, count, COMPILED, n) for n in (10**6, 10**7)]
        small, large = alternate(options.rounds, *requests)
        row(name, amount(small), amount(large), spread(large, small))
    with Contender(options, "d3rl") as fresh:
        times, megabytes = zip(*fresh.ask("long_run", "DQN", 200_000, 5), strict=True)
    header("DQN, up to step", *(f"{40_000 * epoch:,}" for epoch in range(1, 6)))
    row("memory, MB", *(f"{size:.0f}" for size in megabytes))
    row("a step, ms", *(amount([each]) for each in times))


PARTS = {
    part.__name__: part
    for part in (
        steps,
        populations,
        start,
        runs,
        online,
        precision,
        predict,
        evaluators,
        data,
        growth,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d3rlpy-python", required=True, help="a Python that has d3rlpy 2.8.1")
    parser.add_argument("--jax-python", help="one that has jax and optax")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--long-rounds", type=int, default=1, help="for whole programs")
    parser.add_argument("--seconds", type=float, default=0.25, help="of products in each round")
    parser.add_argument("--algorithms", nargs="+", help="such as TD3PlusBC; by default all")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()

    options.device = "cuda:0" if options.device == "cuda" else options.device
    with Contender(options, "d3rlpy") as theirs, Contender(options, "d3rl") as ours:
        for name in options.only:
            PARTS[name](theirs, ours, options)
            ours.ask("forget")  # or a later part would time a kept run, whose epochs differ


if __name__ == "__main__":
    main()
