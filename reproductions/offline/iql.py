"""IQL, with CORL's settings on antmaze and maze2d, and those for locomotion on other tasks."""

import common

from d3rl.algos import IQLConfig
from d3rl.optimizers import AdamFactory, CosineAnnealingLRFactory
from d3rl.preprocessing import (
    ConstantShiftRewardScaler,
    ReturnBasedRewardScaler,
    StandardObservationScaler,
)

LOCOMOTION = {
    "expectile": 0.7,
    "weight_temp": 3.0,
    "reward_scaler": ReturnBasedRewardScaler(multiplier=1000),
}
ANTMAZE = {
    "expectile": 0.9,
    "weight_temp": 10.0,
    "reward_scaler": ConstantShiftRewardScaler(shift=-1),
}
MAZE2D = {"expectile": 0.7, "weight_temp": 3.0, "observation_scaler": StandardObservationScaler()}


def configure(task, n_steps):
    return IQLConfig(
        actor_optim_factory=AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(n_steps)),
        **{"antmaze": ANTMAZE, "maze2d": MAZE2D}.get(task.name, LOCOMOTION),
    )


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
