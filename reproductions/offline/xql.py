"""XQL, with its authors' settings for each dataset, and rewards scaled as IQL's are."""

import common

from d3rl.algos import XQLConfig
from d3rl.optimizers import AdamFactory, CosineAnnealingLRFactory
from d3rl.preprocessing import ConstantShiftRewardScaler, ReturnBasedRewardScaler

SETTINGS = common.by_dataset(
    ["beta", "max_clip", "batch_size", "action_noise", "n_uniform_actions"],
    halfcheetah=[(1, 7, 1024, 0.1, 0), (1, 5, 256, 0, 0), (1, 5, 1024, 0, 0)],
    hopper=[(5, 7, 1024, 0, 0), (2, 7, 256, 0, 0), (2, 7, 1024, 0, 1)],
    walker2d=[(10, 7, 1024, 0, 0), (5, 5, 1024, 0, 0), (2, 5, 256, 0, 0)],
)


def configure(task, n_steps):
    if task.name == "antmaze":
        shift = ConstantShiftRewardScaler(shift=-1)
        return XQLConfig(beta=0.6, batch_size=256, weight_temp=10.0, reward_scaler=shift)
    return XQLConfig(
        actor_optim_factory=AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(n_steps)),
        reward_scaler=ReturnBasedRewardScaler(multiplier=1000),
        **common.listed(SETTINGS, task),
    )


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
