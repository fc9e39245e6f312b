"""Behaviour cloning, with CORL's settings on maze2d and the config's defaults on other tasks."""

import common

from d3rl.algos import BCConfig
from d3rl.preprocessing import StandardObservationScaler

MAZE2D = {
    "batch_size": 256,
    "learning_rate": 3e-4,
    "observation_scaler": StandardObservationScaler(),
}


def configure(task, n_steps):
    return BCConfig(**(MAZE2D if task.name == "maze2d" else {}))


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
