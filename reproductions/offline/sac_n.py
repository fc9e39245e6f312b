"""SAC-N, with CORL's number of critics for each dataset, but with torch's usual initial weights."""

import common

from d3rl.algos import SACNConfig

SETTINGS = common.by_dataset(
    ["n_critics"],
    halfcheetah=[[10], [10], [10]],
    hopper=[[500], [200], [200]],
    walker2d=[[20], [20], [20]],
)


def configure(task, n_steps):
    if task.name == "antmaze":
        return SACNConfig(n_critics=25)
    return SACNConfig(**common.listed(SETTINGS, task))


if __name__ == "__main__":
    with common.offline(__doc__, common.LONG_LENGTH) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
