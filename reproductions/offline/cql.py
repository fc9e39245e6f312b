"""CQL as d3rlpy reproduces it: three hidden layers, and a fixed weight for the penalty."""

import common

from d3rl.algos import CQLConfig
from d3rl.models import VectorEncoderFactory


def configure(task, n_steps):
    encoder = VectorEncoderFactory([256, 256, 256])
    return CQLConfig(
        actor_encoder_factory=encoder, critic_encoder_factory=encoder, alpha_learning_rate=0.0
    )


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
