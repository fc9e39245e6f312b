"""CQL for discrete actions, with the config's defaults on every task."""

import common

from d3rl.algos import DiscreteCQLConfig


def configure(task, n_steps):
    return DiscreteCQLConfig()


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
