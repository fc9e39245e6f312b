"""EDAC, with CORL's settings for each dataset, but with torch's usual initial weights."""

import common

from d3rl.algos import EDACConfig

SETTINGS = common.by_dataset(
    ["n_critics", "eta"],
    halfcheetah=[(10, 1.0), (10, 1.0), (10, 5.0)],
    hopper=[(50, 1.0), (50, 1.0), (50, 1.0)],
    walker2d=[(10, 1.0), (10, 1.0), (10, 5.0)],
)


def configure(task, n_steps):
    if task.name == "antmaze":
        return EDACConfig(n_critics=10, eta=1.0)
    return EDACConfig(**common.listed(SETTINGS, task))


if __name__ == "__main__":
    with common.offline(__doc__, common.LONG_LENGTH) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
