"""Soft Actor-Critic, with the config's defaults on every task."""

import common

from d3rl.algos import SACConfig

if __name__ == "__main__":
    with common.online(__doc__) as run:
        run.report(run.fit_online(SACConfig()))
