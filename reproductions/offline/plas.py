"""PLAS, with the config's defaults. The run's first half trains the VAE."""

import common

from d3rl.algos import PLASConfig


def configure(task, n_steps):
    return PLASConfig(warmup_steps=common.scaled(500_000, n_steps))


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
