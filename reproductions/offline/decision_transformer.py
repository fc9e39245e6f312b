"""Decision Transformer as d3rlpy reproduces it. The rate rises over the first tenth of the run."""

import common

from d3rl.algos import DecisionTransformerConfig
from d3rl.models import VectorEncoderFactory
from d3rl.optimizers import AdamWFactory, WarmupSchedulerFactory
from d3rl.preprocessing import MultiplyRewardScaler


def configure(task, n_steps):
    warmup = WarmupSchedulerFactory(common.scaled(10_000, n_steps, common.TRANSFORMER_LENGTH))
    return DecisionTransformerConfig(
        encoder_factory=VectorEncoderFactory([128], exclude_last_activation=True),
        optim_factory=AdamWFactory(
            weight_decay=1e-4, clip_grad_norm=0.25, lr_scheduler_factory=warmup
        ),
        reward_scaler=MultiplyRewardScaler(0.001),
    )


if __name__ == "__main__":
    with common.offline(__doc__, common.TRANSFORMER_LENGTH) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
