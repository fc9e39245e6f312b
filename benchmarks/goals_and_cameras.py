"""Time a batch with goals against an ordinary one, and IQL on cached features against states.

The two sides of each comparison take turns on one thread. Times are medians of the CPU time.
"""

import argparse
import time
from functools import partial
from statistics import median

import numpy as np
import torch

import d3rl

QUIET = {"logger_adapter": d3rl.logging.NoopAdapterFactory(), "show_progress": False}
RNG = np.random.default_rng(0)


def dataset_of(observations, episode_length):
    n = len(observations)
    ends = np.arange(1, n + 1) % episode_length == 0
    return d3rl.dataset.MDPDataset(
        observations, RNG.uniform(-1, 1, (n, 6)), RNG.random(n), 0 * ends, ends
    )


def compare(name, ours, plain, rounds):
    """Print a row for two functions, each of which returns the seconds that its work took."""
    ours(), plain()
    times = np.array([(ours(), plain()) for _ in range(rounds)])
    ratios, ms = times[:, 0] / times[:, 1], 1000 * np.median(times, 0)
    ratio = f"{median(ratios):.2f} ({ratios.min():.2f}-{ratios.max():.2f})"
    print(f"| {name} | {ms[0]:.3g} | {ms[1]:.3g} | {ratio} |", flush=True)


def per_call(function, count=200):
    started = time.process_time()
    for _ in range(count):
        function()
    return (time.process_time() - started) / count


def per_update(algo, dataset, count=100):
    """The time of a ``fit``'s second epoch, which has none of the set-up."""
    ends = [time.process_time() for _ in algo.fitter(dataset, 2 * count, count, **QUIET)]
    return (ends[1] - ends[0]) / count


def goals(options):
    print("| Batch of 1,024 | With goals, ms | Ordinary, ms | Ratio |\n|---|---|---|---|")
    for width in (2, 29):
        dataset = dataset_of(RNG.standard_normal((1_000_000, width), np.float32), 1000)
        plain = partial(per_call, partial(dataset.sample_transition_batch, 1024))
        for config in (d3rl.algos.GCBCConfig, d3rl.algos.GCIVLConfig, d3rl.algos.HIQLConfig):
            algo = config().create()
            ours = partial(per_call, partial(algo.sample_batch, dataset))
            compare(f"{type(algo).__name__}, {width} features", ours, plain, options.rounds)


def cameras(options):
    print("| IQL update | Cached features, ms | State, ms | Ratio |\n|---|---|---|---|")
    frames = dataset_of(RNG.integers(256, size=(options.frames, 3, 96, 96), dtype=np.uint8), 50)
    for grid in (1, 4):
        factory = d3rl.models.PretrainedEncoderFactory(options.encoder, image_size=56, grid=grid)
        factories = {f"{part}_encoder_factory": factory for part in ("actor", "critic", "value")}
        seeing = d3rl.algos.IQLConfig(compile_graph=True, **factories).create()
        seeing.build_with_dataset(frames)
        width = np.prod(seeing.impl.observation_shape)
        states = dataset_of(RNG.standard_normal((options.frames, width), np.float32), 50)
        plain = d3rl.algos.IQLConfig(compile_graph=True).create()
        sides = partial(per_update, seeing, frames, 30), partial(per_update, plain, states, 30)
        compare(f"grid={grid}, {width} features", *sides, options.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["goals", "cameras"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for part in (goals, cameras):
        if options.only in (None, part.__name__):
            part(options)
