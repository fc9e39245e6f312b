"""Behaviour cloning of discrete actions, with the config's defaults on every task."""

import common

from d3rl.algos import DiscreteBCConfig

if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(DiscreteBCConfig()))
