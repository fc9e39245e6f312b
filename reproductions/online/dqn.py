"""DQN, with the config's defaults. Epsilon falls all through the run."""

import common

from d3rl.algos import DQNConfig, LinearDecayEpsilonGreedy

if __name__ == "__main__":
    with common.online(__doc__) as run:
        explorer = LinearDecayEpsilonGreedy(duration=run.n_steps)
        run.report(run.fit_online(DQNConfig(), explorer))
