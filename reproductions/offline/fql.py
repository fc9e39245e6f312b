"""FQL, with its authors' settings on antmaze, where they train for --n-steps 500000.

On other tasks they advise to normalise Q, and to try --alpha 0.03, 0.1, 0.3, 1, 3 and 10.
Q-chunking's authors use --chunk-size 5 --alpha 100 --raw-q on OGBench.
"""

from dataclasses import replace

import common

from d3rl.algos import FQLConfig
from d3rl.preprocessing import ConstantShiftRewardScaler


def configure(task, n_steps):
    if task.name == "antmaze":
        alpha = 3.0 if task.quality.startswith("large") else 10.0
        return FQLConfig(alpha=alpha, reward_scaler=ConstantShiftRewardScaler(shift=-1))
    return FQLConfig(alpha=0.1, normalize_q=True)


if __name__ == "__main__":
    command = common.CommandLine(__doc__)
    command.add_argument("--alpha", type=float, help="default: the task's")
    command.add_argument("--chunk-size", type=common.count, default=1)
    command.add_argument("--raw-q", action="store_true", help="do not normalise Q")
    with command.run() as run:
        config, options = configure(run.task, run.n_steps), run.options
        config = replace(
            config,
            alpha=config.alpha if options.alpha is None else options.alpha,
            chunk_size=options.chunk_size,
            normalize_q=config.normalize_q and not options.raw_q,
        )
        run.report(run.fit(config))
