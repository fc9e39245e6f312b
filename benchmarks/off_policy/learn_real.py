"""`d3rl.learn` on logs from outside the suite, with no env. An env only measures the result.

On the Open Bandit sample, a policy's click rate is measured in the uniform
policy's logs, in the rows whose random item is the one that it proposes.
"""

import argparse

import gymnasium
from open_bandit import FEATURES, ITEMS, read
from scipy.stats import binomtest

import d3rl

EPISODES = 10


def row(name, result, measured, digits):
    estimate, logged = result.report.estimate, result.report.logged_return
    said = f"{estimate.value:{digits}} ({estimate.low:{digits}} to {estimate.high:{digits}})"
    said += "" if estimate.reliable else ", unreliable"
    cells = name, f"{logged:{digits}}", result.report.policy, result.verdict, said, measured
    print(f"| {' | '.join(cells)} |", flush=True)


def open_bandit(campaign, **options):
    columns = {"episode": False, "observations": FEATURES, "categorical": "position"}
    columns |= {"action": "item_id", "action_labels": range(ITEMS[campaign]), "reward": "click"}
    result = d3rl.learn(read("bts", campaign), **columns, propensity="propensity_score", **options)
    uniform = read("random", campaign)
    clicks = uniform.click[result.policy.predict_table(uniform, unusual="keep") == uniform.item_id]
    low, high = binomtest(clicks.sum(), len(clicks)).proportion_ci()
    row(f"Open Bandit, {campaign}", result, f"{clicks.mean():.2%} ({low:.2%} to {high:.2%})", ".2%")


def in_env(path, env_id, **options):
    result = d3rl.learn(path, **options)
    evaluator = d3rl.metrics.EnvironmentEvaluator(gymnasium.make(env_id), EPISODES, seed=0)
    row(env_id, result, f"{evaluator(result.policy):,.0f}", ",.0f")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", nargs=2, action="append", default=[], metavar=("FILE", "ENV"))
    parser.add_argument("--campaigns", nargs="*", choices=ITEMS, default=list(ITEMS))
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    print("| Logs | Logged | Chosen | Verdict | Estimate | Measured |\n" + "|---" * 6 + "|")
    for path, env_id in args.logs:
        in_env(path, env_id, jobs=args.jobs)
    for campaign in args.campaigns:
        open_bandit(campaign, jobs=args.jobs)


if __name__ == "__main__":
    main()
