"""MOPO, with OfflineRL-Kit's settings for each dataset. Its model learns unscaled targets."""

import common

from d3rl.algos import MOPOConfig
from d3rl.dynamics import DynamicsConfig
from d3rl.optimizers import AdamFactory, CosineAnnealingLRFactory

SETTINGS = common.by_dataset(
    ["rollout_length", "lam"],
    halfcheetah=[(5, 0.5), (5, 0.5), (5, 2.5)],
    hopper=[(5, 5.0), (5, 2.5), (5, 5.0)],
    walker2d=[(5, 0.5), (1, 2.5), (1, 2.5)],
)


def configure(task, n_steps):
    return MOPOConfig(
        actor_optim_factory=AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(n_steps)),
        dynamics=DynamicsConfig(standardize_targets=False),
        **common.listed(SETTINGS, task),
    )


if __name__ == "__main__":
    with common.offline(__doc__, common.LONG_LENGTH) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
