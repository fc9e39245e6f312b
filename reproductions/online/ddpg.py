"""DDPG, with the defaults of the config and of its Gaussian exploration."""

import common

from d3rl.algos import DDPGConfig, NormalNoise

if __name__ == "__main__":
    with common.online(__doc__) as run:
        run.report(run.fit_online(DDPGConfig(), NormalNoise()))
