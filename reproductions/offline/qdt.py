"""Q-learning Decision Transformer: a critic relabels the returns that a transformer learns from.

Both models have the settings of their own scripts.
"""

import common

from d3rl.algos import relabel_returns

if __name__ == "__main__":
    command = common.CommandLine(__doc__, common.TRANSFORMER_LENGTH)
    command.add_argument("--critic", choices=["cql", "iql"], default="cql")
    command.add_argument("--n-critic-steps", type=common.count, help="default: --n-steps")
    with command.run() as run:
        n_critic_steps = run.options.n_critic_steps or run.n_steps
        config = common.offline_settings(run.options.critic)(run.task, n_critic_steps)
        if run.task.name == "antmaze":
            config.reward_scaler = None  # values of shifted rewards cannot be made into returns
        critic = run.fit(config, n_critic_steps)
        relabelled = relabel_returns(run.dataset, critic, seed=run.options.seed)

        config = common.offline_settings("decision_transformer")(run.task, run.n_steps)
        run.report(run.fit(config, dataset=relabelled))
