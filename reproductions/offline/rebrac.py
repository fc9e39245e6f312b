"""ReBRAC, with CORL's settings for each dataset, but with torch's usual initial weights.

CORL evaluates antmaze over 100 episodes, which is --n-trials 100.
"""

import common

from d3rl.algos import ReBRACConfig
from d3rl.models import VectorEncoderFactory
from d3rl.preprocessing import MultiplyRewardScaler

SETTINGS = {
    ("halfcheetah", "medium"): {"actor_beta": 0.001, "critic_beta": 0.01},
    ("halfcheetah", "medium-replay"): {"actor_beta": 0.01, "critic_beta": 0.001},
    ("halfcheetah", "medium-expert"): {"actor_beta": 0.01, "critic_beta": 0.1},
    ("hopper", "medium"): {"actor_beta": 0.01, "critic_beta": 0.01},
    ("hopper", "medium-replay"): {"actor_beta": 0.05, "critic_beta": 0.5},
    ("hopper", "medium-expert"): {"actor_beta": 0.1, "critic_beta": 0.01},
    ("walker2d", "medium"): {"actor_beta": 0.05, "critic_beta": 0.1},
    ("walker2d", "medium-replay"): {"actor_beta": 0.05, "critic_beta": 0.01},
    ("walker2d", "medium-expert"): {"actor_beta": 0.01, "critic_beta": 0.01},
    ("antmaze", "umaze"): {"actor_beta": 0.003, "critic_beta": 0.002},
    ("antmaze", "umaze-diverse"): {"actor_beta": 0.003, "critic_beta": 0.001},
    ("antmaze", "medium-play"): {"actor_beta": 0.001, "critic_beta": 0.0005},
    ("antmaze", "medium-diverse"): {"actor_beta": 0.001, "critic_beta": 0.0},
    ("antmaze", "large-play"): {"actor_beta": 0.002, "critic_beta": 0.001},
    ("antmaze", "large-diverse"): {"actor_beta": 0.002, "critic_beta": 0.002},
    **{
        ("maze2d", maze): {"actor_beta": 0.003, "critic_beta": 0.001}
        for maze in ("umaze", "medium", "large")
    },
}
ANTMAZE = {
    "actor_learning_rate": 3e-4,
    "critic_learning_rate": 5e-5,
    "batch_size": 256,
    "gamma": 0.999,
    "reward_scaler": MultiplyRewardScaler(100),
}
MAZE2D = {"actor_learning_rate": 3e-4, "critic_learning_rate": 3e-4, "batch_size": 256}


def configure(task, n_steps):
    return ReBRACConfig(
        actor_encoder_factory=VectorEncoderFactory([256, 256, 256]),
        critic_encoder_factory=VectorEncoderFactory([256, 256, 256], use_layer_norm=True),
        **{"antmaze": ANTMAZE, "maze2d": MAZE2D}.get(task.name, {}),
        **common.listed(SETTINGS, task),
    )


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
