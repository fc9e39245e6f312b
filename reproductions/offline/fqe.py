"""Fitted Q Evaluation of a policy, with the config's defaults, beside its return in the env.

Without --model, the policy is a BC or DiscreteBC that is first trained for as many steps.
"""

import common

import d3rl

if __name__ == "__main__":
    command = common.CommandLine(__doc__)
    command.add_argument("--model", help="the .d3 file of the policy to evaluate")
    with command.run() as run:
        discrete = run.dataset.dataset_info.action_space == d3rl.ActionSpace.DISCRETE
        if run.options.model:
            policy = d3rl.load_learnable(run.options.model, run.options.device)
        else:
            policy = run.fit(d3rl.algos.DiscreteBCConfig() if discrete else d3rl.algos.BCConfig())

        kind = d3rl.ope.DiscreteFQE if discrete else d3rl.ope.FQE
        fqe = kind(
            policy, d3rl.ope.FQEConfig(**run.scalers()).with_d3rlpy_defaults(), run.options.device
        )
        start_value = d3rl.metrics.InitialStateValueEstimationEvaluator()
        evaluators = {"initial_state_value": start_value}
        fqe.fit(run.dataset, run.n_steps, evaluators=evaluators, **run.fit_options(fqe))

        print(f"estimated value: {start_value(fqe, run.dataset):.1f} (discounted by {fqe.gamma})")
        run.report(policy)
