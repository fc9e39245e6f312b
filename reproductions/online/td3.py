"""TD3, with the defaults of the config and of its Gaussian exploration."""

import common

from d3rl.algos import NormalNoise, TD3Config

if __name__ == "__main__":
    with common.online(__doc__) as run:
        run.report(run.fit_online(TD3Config(), NormalNoise()))
