"""TD3+BC: the config's defaults, on standardised observations."""

import common

from d3rl.algos import TD3PlusBCConfig
from d3rl.preprocessing import StandardObservationScaler


def configure(task, n_steps):
    return TD3PlusBCConfig(observation_scaler=StandardObservationScaler())


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
