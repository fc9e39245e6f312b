"""BEAR, with the config's defaults. The first 4% of the run only reduces the MMD."""

import common

from d3rl.algos import BEARConfig


def configure(task, n_steps):
    return BEARConfig(warmup_steps=common.scaled(40_000, n_steps))


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
