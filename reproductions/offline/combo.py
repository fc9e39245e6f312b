"""COMBO, with OfflineRL-Kit's settings for each dataset. Its model learns unscaled targets."""

import common

from d3rl.algos import COMBOConfig
from d3rl.dynamics import DynamicsConfig
from d3rl.optimizers import AdamFactory, CosineAnnealingLRFactory

SETTINGS = common.by_dataset(
    ["rollout_length", "conservative_weight"],
    halfcheetah=[(5, 0.5), (5, 0.5), (5, 5.0)],
    hopper=[(5, 5.0), (5, 0.5), (5, 5.0)],
    walker2d=[(1, 5.0), (1, 0.5), (1, 5.0)],
)


def configure(task, n_steps):
    return COMBOConfig(
        actor_optim_factory=AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(n_steps)),
        dynamics=DynamicsConfig(standardize_targets=False),
        **common.listed(SETTINGS, task),
    )


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
