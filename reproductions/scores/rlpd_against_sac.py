"""How many env steps RLPD and SAC take to reach a return, with networks of 128x2."""

from dataclasses import replace

import common
import torch

import d3rl
from d3rl.algos import RLPDConfig, SACConfig, StopTraining
from d3rl.dataset import MixedReplayBuffer, create_infinite_replay_buffer
from d3rl.models import MLPEncoderFactory, VectorEncoderFactory

RANDOM_STEPS, STEPS_BETWEEN_EVALUATIONS = 100, 100
WIDTHS = [128, 128]


def small(config):
    encoders = {
        name: replace(factory, hidden_units=WIDTHS)
        if isinstance(factory := getattr(config, name), MLPEncoderFactory)
        else VectorEncoderFactory(WIDTHS)
        for name in ("actor_encoder_factory", "critic_encoder_factory")
    }
    return replace(config, batch_size=128, **encoders)


def steps_to_reach(run, config, with_logs):
    """The first step at which an evaluation is good enough, or ``None``."""
    algo = run.create(small(config))
    buffer, reached = create_infinite_replay_buffer(env=run.eval_env), []

    def evaluate(algo, epoch, step):
        is_due = step % STEPS_BETWEEN_EVALUATIONS == 0
        if is_due and run.evaluator(algo)(algo) >= run.options.goal:
            reached.append(step)
            raise StopTraining

    algo.fit_online(
        run.make_env(),
        MixedReplayBuffer(buffer, run.dataset, 0.5) if with_logs else buffer,
        n_steps=run.n_steps,
        random_steps=RANDOM_STEPS,
        update_start_step=RANDOM_STEPS,
        callback=evaluate,
        seed=run.options.seed,
        logger_adapter=d3rl.logging.NoopAdapterFactory(),
        show_progress=False,
    )
    return reached[0] if reached else None


if __name__ == "__main__":
    torch.set_num_threads(1)
    command = common.CommandLine(__doc__, 10_000)
    command.add_argument("--goal", type=float, default=-200, help="default: %(default)s")
    with command.run() as run:
        for name, config, with_logs in [
            ("RLPD", RLPDConfig(), True),
            ("SAC", SACConfig(), False),
            ("SAC with the logs", SACConfig(), True),
        ]:
            steps = steps_to_reach(run, config, with_logs)
            print(f"{name}: {steps or f'more than {run.n_steps}'} env steps", flush=True)
