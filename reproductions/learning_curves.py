"""Draw the README's picture: three algorithms on the built-in Pendulum logs."""

import common
import numpy as np
import torch
from matplotlib.figure import Figure

import d3rl
from d3rl.algos import BCConfig, IQLConfig, TD3PlusBCConfig

N_POINTS = 10
CONFIGS = {"TD3+BC": TD3PlusBCConfig, "IQL": IQLConfig, "BC": BCConfig}


def curve(config, dataset, env, n_steps, seed):
    algo = config(batch_size=64).create()
    history = algo.fit(
        dataset,
        n_steps,
        max(n_steps // N_POINTS, 1),
        evaluators={"return": d3rl.metrics.EnvironmentEvaluator(env, n_trials=5, seed=0)},
        logger_adapter=d3rl.logging.NoopAdapterFactory(),
        show_progress=False,
        seed=seed,
    )
    return [metrics["return"] for _, metrics in history]


if __name__ == "__main__":
    command = common.Parser(description=__doc__)
    command.add_argument("--n-steps", type=common.count, default=30_000)
    command.add_argument("--out", default="learning_curves.png")
    options = command.parse_args()

    torch.set_num_threads(1)
    dataset, env = d3rl.datasets.get_pendulum()
    figure = Figure((7, 3), layout="constrained")
    axes = figure.subplots()
    for name, config in CONFIGS.items():
        returns = np.array([curve(config, dataset, env, options.n_steps, s) for s in range(3)])
        steps = np.linspace(0, options.n_steps, returns.shape[1] + 1)[1:]
        axes.plot(steps, returns.mean(0), label=name)
        axes.fill_between(steps, returns.min(0), returns.max(0), alpha=0.15)
    logged = np.mean([episode.compute_return() for episode in dataset.episodes])
    axes.axhline(logged, color="grey", linestyle="--", label="the logs")
    axes.set(xlabel="updates", ylabel="return in Pendulum-v1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(options.out, dpi=110)
