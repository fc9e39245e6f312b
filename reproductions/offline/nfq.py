"""Neural Fitted Q Iteration, with the config's defaults on every task."""

import common

from d3rl.algos import NFQConfig

if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(NFQConfig()))
