"""BCQ, with its authors' network sizes. Its target takes 100 actions where theirs takes 10."""

import common

from d3rl.algos import BCQConfig
from d3rl.models import VectorEncoderFactory


def configure(task, n_steps):
    return BCQConfig(
        actor_encoder_factory=VectorEncoderFactory([400, 300]),
        critic_encoder_factory=VectorEncoderFactory([400, 300]),
        imitator_encoder_factory=VectorEncoderFactory([750, 750]),
    )


if __name__ == "__main__":
    with common.offline(__doc__) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
