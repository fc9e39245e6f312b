"""Cal-QL, with d3rlpy's settings on antmaze and the config's defaults on other tasks."""

import math

import common

from d3rl.algos import CalQLConfig
from d3rl.models import VectorEncoderFactory
from d3rl.preprocessing import ConstantShiftRewardScaler

ANTMAZE = {
    "reward_scaler": ConstantShiftRewardScaler(shift=-5, multiplier=10, multiply_first=True),
    "critic_encoder_factory": VectorEncoderFactory([256, 256, 256, 256]),
    "alpha_threshold": 0.8,
    "initial_alpha": math.e,
    "alpha_learning_rate": 3e-4,
    "max_q_backup": True,
}


def configure(task, n_steps):
    return CalQLConfig(**ANTMAZE) if task.name == "antmaze" else CalQLConfig()


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
