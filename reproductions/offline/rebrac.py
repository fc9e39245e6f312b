"""ReBRAC, with CORL's settings for each dataset, but with torch's usual initial weights.

CORL evaluates antmaze over 100 episodes, which is --n-trials 100.
"""

import common

from d3rl.algos import ReBRACConfig
from d3rl.models import VectorEncoderFactory
from d3rl.preprocessing import MultiplyRewardScaler

# (task, quality): (actor_beta, critic_beta)
BETAS = {
    ("halfcheetah", "medium"): (0.001, 0.01),
    ("halfcheetah", "medium-replay"): (0.01, 0.001),
    ("halfcheetah", "medium-expert"): (0.01, 0.1),
    ("hopper", "medium"): (0.01, 0.01),
    ("hopper", "medium-replay"): (0.05, 0.5),
    ("hopper", "medium-expert"): (0.1, 0.01),
    ("walker2d", "medium"): (0.05, 0.1),
    ("walker2d", "medium-replay"): (0.05, 0.01),
    ("walker2d", "medium-expert"): (0.01, 0.01),
    ("antmaze", "umaze"): (0.003, 0.002),
    ("antmaze", "umaze-diverse"): (0.003, 0.001),
    ("antmaze", "medium-play"): (0.001, 0.0005),
    ("antmaze", "medium-diverse"): (0.001, 0.0),
    ("antmaze", "large-play"): (0.002, 0.001),
    ("antmaze", "large-diverse"): (0.002, 0.002),
}
ANTMAZE = {
    "actor_learning_rate": 3e-4,
    "critic_learning_rate": 5e-5,
    "batch_size": 256,
    "gamma": 0.999,
    "reward_scaler": MultiplyRewardScaler(100),
}


def configure(task, n_steps):
    config = ReBRACConfig(
        actor_encoder_factory=VectorEncoderFactory([256, 256, 256]),
        critic_encoder_factory=VectorEncoderFactory([256, 256, 256], use_layer_norm=True),
        **(ANTMAZE if task.name == "antmaze" else {}),
    )
    if (task.name, task.quality) in BETAS:
        config.actor_beta, config.critic_beta = BETAS[task.name, task.quality]
    else:
        common.note("No betas are listed for this dataset, so they are the config's defaults.")
    return config


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
