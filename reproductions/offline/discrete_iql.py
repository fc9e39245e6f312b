"""Discrete IQL, with the config's defaults on every task. It has no published settings."""

import common

from d3rl.algos import DiscreteIQLConfig


def configure(task, n_steps):
    return DiscreteIQLConfig()


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
