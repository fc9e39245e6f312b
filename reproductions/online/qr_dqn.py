"""DQN with quantile regression, with the config's defaults. Epsilon falls all through the run."""

import common

from d3rl.algos import DQNConfig, LinearDecayEpsilonGreedy
from d3rl.models import QRQFunctionFactory

if __name__ == "__main__":
    with common.online(__doc__) as run:
        config = DQNConfig(q_func_factory=QRQFunctionFactory())
        explorer = LinearDecayEpsilonGreedy(duration=run.n_steps)
        run.report(run.fit_online(config, explorer))
