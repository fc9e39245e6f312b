"""FlowBC, with the config's defaults, but one action at a time, as FQL's behaviour policy has."""

import common

from d3rl.algos import FlowBCConfig


def configure(task, n_steps):
    return FlowBCConfig(chunk_size=1)


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
