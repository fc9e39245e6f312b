"""Transformer Actor-Critic with Regularization, with the config's defaults on every task."""

import common

from d3rl.algos import TACRConfig

if __name__ == "__main__":
    with common.offline(__doc__, common.TRANSFORMER_LENGTH) as run:
        run.report(run.fit(TACRConfig()))
