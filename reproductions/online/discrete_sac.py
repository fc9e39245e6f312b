"""Soft Actor-Critic for discrete actions, with the config's defaults on every task."""

import common

from d3rl.algos import DiscreteSACConfig

if __name__ == "__main__":
    with common.online(__doc__) as run:
        run.report(run.fit_online(DiscreteSACConfig()))
