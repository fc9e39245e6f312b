"""RLPD, with its authors' settings. It learns in the env, and replays --dataset beside."""

import common

from d3rl.algos import RLPDConfig
from d3rl.models import MLPEncoderFactory
from d3rl.preprocessing import ConstantShiftRewardScaler


def configure(task, n_steps):
    if task.name != "antmaze":
        return RLPDConfig()
    return RLPDConfig(
        actor_encoder_factory=MLPEncoderFactory([256] * 3, xavier=True),
        critic_encoder_factory=MLPEncoderFactory(
            [256] * 3, use_layer_norm=True, norm_first=True, xavier=True
        ),
        soft_q_backup=False,
        n_target_critics=1,
        reward_scaler=ConstantShiftRewardScaler(shift=-1),
    )


if __name__ == "__main__":
    with common.CommandLine(__doc__).run() as run:
        run.report(run.fit_online(configure(run.task, run.n_steps), most_random=5000))
