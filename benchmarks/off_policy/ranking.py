"""Spearman's correlation between ``rank``'s order, with default settings, and returns by rollout.

The policies are checkpoints of two algorithms, trained on half of a built-in dataset and ranked on
the other half.
"""

import argparse
import copy
import time

from scipy.stats import spearmanr

import d3rl
from d3rl import algos, preprocessing

CHECKPOINTS = [0, 30, 100, 300, 1000, 3000]
ROLLOUTS = 50


def configs(task):
    shared = {"observation_scaler": preprocessing.StandardObservationScaler(), "batch_size": 128}
    if task == "cartpole":
        shared |= {"learning_rate": 3e-4, "target_update_interval": 100}
        return [algos.DQNConfig(**shared), algos.DiscreteCQLConfig(**shared)]
    shared["action_scaler"] = preprocessing.MinMaxActionScaler()
    return [algos.TD3Config(**shared), algos.TD3PlusBCConfig(**shared)]


def checkpoints(config, dataset, seed):
    algo = config.create()
    quiet = {"logger_adapter": d3rl.logging.NoopAdapterFactory(), "show_progress": False}
    for step in CHECKPOINTS:
        algo.fit(dataset, step - algo.grad_step, seed=seed, **quiet)
        yield f"{config.get_type()} {step}", copy.deepcopy(algo)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["cartpole", "pendulum"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    dataset, env = d3rl.datasets.get_dataset(args.task)
    train, valid = dataset.split(0.5, args.seed)
    policies = dict(
        pair for config in configs(args.task) for pair in checkpoints(config, train, args.seed)
    )
    started = time.process_time()
    ranking = d3rl.ope.rank(policies, valid, seed=args.seed)
    seconds = time.process_time() - started

    rollouts = d3rl.metrics.EnvironmentEvaluator(env, ROLLOUTS, seed=args.seed)
    truth = [rollouts(candidate.policy) for candidate in ranking]
    print(f"| Policy | By rollout | Score | `{ranking.estimator}` | Reliable | `dice` | Tied |")
    print("|---|---|---|---|---|---|---|")
    for candidate, value in zip(ranking, truth, strict=True):
        estimate, dice = candidate.estimate, candidate.report["dice"]
        print(
            f"| {candidate.name} | {value:.0f} | {candidate.score:.0f} | {estimate.value:.0f} "
            f"| {estimate.reason or 'yes'} | {dice.low:.0f} to {dice.high:.0f} | {candidate.tied} |"
        )
    correlation = spearmanr([candidate.score for candidate in ranking], truth).statistic
    print(
        f"\nSpearman {correlation:.2f}; the first is {max(truth) - truth[0]:.0f} below the best; "
        f"{seconds / len(ranking):.0f} CPU seconds for each policy."
    )


if __name__ == "__main__":
    main()
