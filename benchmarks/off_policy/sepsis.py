"""How often the intervals hold the exact value, on ICU-Sepsis (Choudhary et al., 2024).

The logs follow the clinicians' policy. Each evaluated policy takes the optimal action, or the
worst one, at a small rate, among the actions that the clinicians take at least 5% of the time.
"""

import argparse
from collections import namedtuple

import numpy as np
import wheels
from drawing import draw_indices

import d3rl
from d3rl.ope import estimators
from d3rl.ope.checks import Evidence
from d3rl.ope.intervals import Intervals
from d3rl.ope.logs import Logs

Row = namedtuple("Row", "value low high reliable")

FIRST_END, SURVIVAL, LIMIT = 713, 714, 500
MIXES = {"10% best": (0.1, 1), "10% worst": (0.1, -1), "20% worst": (0.2, -1), "30% best": (0.3, 1)}


class Sepsis:
    def __init__(self):
        model = np.load(wheels.read("icu-sepsis", "2.0.1", "icu_sepsis/envs/assets/dynamics.npz"))
        moves = model["tx_mat"][:FIRST_END]
        self.limits, self.moves, self.rewards = (
            moves.cumsum(2),
            moves[..., :FIRST_END],
            moves[..., SURVIVAL],
        )
        self.starts, self.clinicians = model["d_0"][:FIRST_END], model["expert_policy"][:FIRST_END]
        self.features = model["state_cluster_centers"][:FIRST_END].astype(np.float32)
        self.numbers = {row.tobytes(): state for state, row in enumerate(self.features)}

    def values(self, policy):
        """V, exactly."""
        flow = np.einsum("sa,sat->st", policy, self.moves)
        return np.linalg.solve(np.eye(FIRST_END) - flow, (policy * self.rewards).sum(1))

    def mixed(self, rate, sign):
        q = self.rewards + self.moves @ self.values(self.clinicians)
        picks = np.where(self.clinicians >= 0.05, sign * q, -np.inf).argmax(1)
        return (1 - rate) * self.clinicians + rate * np.eye(q.shape[1])[picks]

    def states(self, observations):
        return np.array([self.numbers[row.tobytes()] for row in observations])

    def log(self, n_episodes, rng):
        patients, state = np.arange(n_episodes), rng.choice(FIRST_END, n_episodes, p=self.starts)
        steps = []
        while len(patients) and len(steps) < LIMIT:
            action = draw_indices(self.clinicians[state].cumsum(1), rng)
            after = draw_indices(self.limits[state, action], rng)
            steps.append(np.stack([patients, state, action, after]))
            patients, state = patients[after < FIRST_END], after[after < FIRST_END]
        table = np.concatenate(steps, 1)
        _, state, action, after = table[:, table[0].argsort(kind="stable")]
        return d3rl.dataset.MDPDataset(
            self.features[state],
            action,
            after == SURVIVAL,
            after >= FIRST_END,
            action_size=self.clinicians.shape[1],
            extras={"propensity": self.clinicians[state, action]},
        )


def tabular_q(states, logs, known, policy):
    """FQE on a table. Each mean is drawn towards the overall one, as if by five more visits."""
    cells, size = (states * policy.shape[1] + logs.actions)[known], policy.size
    prior = logs.steps.tail_sums(logs.rewards, 1.0)[known].mean()
    q = np.full(policy.shape, prior)
    for _ in range(100):
        targets = logs.rewards + logs.steps.following((policy * q).sum(1)[states])
        sums, visits = np.bincount(cells, targets[known], size), np.bincount(cells, minlength=size)
        q = ((sums + 5 * prior) / (visits + 5)).reshape(policy.shape)
    return q


def with_a_table(sepsis, dataset, policy, seed):
    """``evaluate``'s estimators and intervals, with a cross-fitted table in place of its FQE."""
    logs = Logs(dataset)
    states = sepsis.states(logs.observations(np.arange(len(logs))))
    q, v = np.empty((2, len(logs)))
    for half in (logs.steps.episode % 2 == part for part in (0, 1)):
        table = tabular_q(states, logs, ~half, policy)
        q[half], v[half] = table[states, logs.actions][half], (policy * table).sum(1)[states[half]]
    ratios = policy[states, logs.actions] / logs.propensities
    weights = estimators.Weights.of(logs.steps, np.log(ratios))
    statistics = {
        "wpdis": estimators.per_decision(weights, logs.rewards, 1.0, weighted=True),
        "wdr": estimators.doubly_robust(weights, logs.rewards, q, v, 1.0, weighted=True),
    }
    intervals = Intervals("bootstrap", 0.95, seed)
    evidence = Evidence(weights, logs, 1.0, uncovered=np.zeros(len(logs)))
    return {
        key: Row(
            **vars(intervals.around(intervals.draws(each))), reliable=not evidence.reasons(key)
        )
        for key, each in statistics.items()
    }


def with_defaults(sepsis, dataset, policy, seed):
    return d3rl.ope.evaluate(lambda x: policy[sepsis.states(x)], dataset, seed=seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--policies", nargs="+", choices=MIXES, default=list(MIXES))
    parser.add_argument("--neural", action="store_true", help="call evaluate itself, which is slow")
    args = parser.parse_args()
    sepsis, estimate = Sepsis(), with_defaults if args.neural else with_a_table

    print(f"The clinicians' value is {sepsis.starts @ sepsis.values(sepsis.clinicians):.4f}.\n")
    columns = "Policy, Exact, Estimator, Mean, Holds it, Width ratio, Reliable, Reliable but wrong"
    print(f"| {columns.replace(', ', ' | ')} |\n{'|---' * 8}|")
    for name in args.policies:
        policy = sepsis.mixed(*MIXES[name])
        exact = sepsis.starts @ sepsis.values(policy)
        reports = [
            estimate(sepsis, sepsis.log(args.episodes, np.random.default_rng(seed)), policy, seed)
            for seed in range(args.datasets)
        ]
        for key in reports[0]:
            value, low, high, reliable = (
                np.array([getattr(report[key], name) for report in reports]) for name in Row._fields
            )
            held = (low <= exact) & (exact <= high)
            ratio = (high - low).mean() / np.ptp(np.quantile(value, [0.025, 0.975]))
            print(
                f"| {name} | {exact:.4f} | `{key}` | {value.mean():.4f} | {held.sum()} "
                f"| {ratio:.2f} | {reliable.sum()} | {(reliable & ~held).sum()} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
