"""Decision Transformer for discrete actions: the config's defaults, with its schedule scaled."""

import common

from d3rl.algos import DiscreteDecisionTransformerConfig

DEFAULTS = DiscreteDecisionTransformerConfig()
# The updates in which the default schedule ends, if no window is padded.
FULL_LENGTH = DEFAULTS.final_tokens // (DEFAULTS.batch_size * DEFAULTS.context_size)


def configure(task, n_steps):
    return DiscreteDecisionTransformerConfig(
        warmup_tokens=common.scaled(DEFAULTS.warmup_tokens, n_steps, FULL_LENGTH),
        final_tokens=common.scaled(DEFAULTS.final_tokens, n_steps, FULL_LENGTH),
    )


if __name__ == "__main__":
    with common.offline(__doc__, FULL_LENGTH) as run:
        run.report(run.fit(configure(run.task, run.n_steps)))
