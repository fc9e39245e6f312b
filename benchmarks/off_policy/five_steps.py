"""FQE's error with default settings, and a policy that no episode follows, on a five-step task.

A level drifts with noise, and each of three actions lowers, keeps or raises it. A step costs the
level's distance from 0. The logs are uniformly random, and have three features that mean nothing.
"""

import argparse

import numpy as np

import d3rl

STEPS = 5
POLICIES = {
    "steer to 0": lambda x: np.digitize(-x[:, 0], [-0.35, 0.35]),
    "steer to 1": lambda x: np.digitize(1 - x[:, 0], [-0.35, 0.35]),
    "wait": lambda x: np.ones(len(x), int),
    "always raise": lambda x: np.full(len(x), 2),
    "steer away": lambda x: 2 * (x[:, 0] > 0),
}


def play(policy, n, rng):
    """Observations (n, 5, 4), actions (n, 5) and rewards (n, 5)."""
    level, steps = rng.normal(size=n), []
    for _ in range(STEPS):
        seen = np.column_stack([level, rng.normal(size=(n, 3))])
        action = policy(seen)
        level = level + 0.7 * (action - 1) + rng.normal(0, 0.2, n)
        steps.append((seen, action, rng.normal(-abs(level), 0.3)))
    return [np.stack(column, 1) for column in zip(*steps, strict=True)]


def log(n, seed, scale=1.0, offset=0.0):
    rng = np.random.default_rng(seed)
    seen, actions, rewards = play(lambda x: rng.integers(3, size=len(x)), n, rng)
    return d3rl.dataset.MDPDataset(
        seen.reshape(n * STEPS, -1),
        actions.ravel(),
        scale * rewards.ravel() + offset,
        np.arange(n * STEPS) % STEPS == STEPS - 1,
        extras={"propensity": np.full(n * STEPS, 1 / 3)},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, nargs="+", default=[120, 1000])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    truth = {name: play(policy, 10**6, rng)[2].sum(1).mean() for name, policy in POLICIES.items()}
    span = np.ptp(list(truth.values()))
    print("True values:", ", ".join(f"{name} {value:.2f}" for name, value in truth.items()), "\n")

    print("| Episodes | Rewards | Mean error | Worst error | Within 5% | `dice` holds the truth |")
    print("|---|---|---|---|---|---|")
    cases = [(n, 1.0, 0.0, args.seeds) for n in args.episodes]
    cases += [(args.episodes[-1], 1e-6, 0.0, 1), (args.episodes[-1], 1e3, 1e6, 1)]
    for n, scale, offset, seeds in cases:
        errors, held = [], []
        for seed in range(seeds):
            for candidate in d3rl.ope.rank(POLICIES, log(n, seed, scale, offset)):
                report, value = candidate.report, scale * truth[candidate.name] + STEPS * offset
                errors.append(abs(report["fqe"].value - value) / (scale * span))
                held.append(report["dice"].low <= value <= report["dice"].high)
        print(
            f"| {n:,} | {scale:g} r + {offset:g} | {np.mean(errors):.1%} | {max(errors):.1%} "
            f"| {sum(e <= 0.05 for e in errors)} of {len(errors)} | {sum(held)} of {len(held)} |",
            flush=True,
        )

    report = d3rl.ope.evaluate(POLICIES["steer to 0"], log(36, seed=0))
    print(f"\n{report}")


if __name__ == "__main__":
    main()
