"""Transformer Actor-Critic with Regularization, with the config's defaults on every task."""

import common

from d3rl.algos import TACRConfig


def configure(task, n_steps):
    return TACRConfig()


if __name__ == "__main__":
    with common.offline(__doc__, common.TRANSFORMER_LENGTH) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
