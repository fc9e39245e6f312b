"""Judges SCOPE-RL's estimators on the tables of `judge.py` that have propensities, which it needs.

Run it in the environment of `make check-scope-rl`. Q comes from FQE with SCOPE-RL's default
network, learning rate and number of updates. Each interval counts as reliable, since SCOPE-RL has
no checks. The verdict is whether the interval lies above or below the logged return.
"""

import argparse
import json
import time

import numpy as np
import pandas as pd
from judge import SEED, case, record_of
from suite import TASKS, UNTUNED, policies, scores

import d3rl
from d3rl.constants import ActionSpace
from d3rl.ope.choices import choose
from d3rl.ope.options import Options
from d3rl.ope.policies import logs_for

d3rl.compat.replace_d3rlpy()

from scope_rl.ope import continuous, discrete  # noqa: E402

ESTIMATORS = [
    "DirectMethod",
    "TrajectoryWiseImportanceSampling",
    "PerDecisionImportanceSampling",
    "DoublyRobust",
    "SelfNormalizedTIS",
    "SelfNormalizedPDIS",
    "SelfNormalizedDR",
]
UPDATES, RESAMPLES = 10_000, 1000
FQE_SETTINGS = {"encoder_factory": d3rl.models.VectorEncoderFactory([100]), "learning_rate": 1e-4}
QUIET = {"logger_adapter": d3rl.logging.NoopAdapterFactory(), "show_progress": False}


class Lookup:
    """Acts on a logged observation as the policy did. A rule cannot read encoded rows itself."""

    def __init__(self, x, choices, is_discrete):
        self.row_of = {observation.tobytes(): row for row, observation in enumerate(x)}
        self.choices, self.is_discrete = choices, is_discrete

    def get_action_type(self):
        return ActionSpace.DISCRETE if self.is_discrete else ActionSpace.CONTINUOUS

    def predict(self, x):
        rows = [self.row_of.get(observation.tobytes(), 0) for observation in x]
        limits = self.choices.probabilities[rows].cumsum(1)
        return self.choices.actions[
            rows, (limits < np.random.rand(len(x), 1) * limits[:, -1:]).sum(1)
        ]


def inputs_for(policy, logs):
    """Return the arguments of SCOPE-RL's estimators, with all episodes padded to one length."""
    steps, x = logs.steps, logs.observations(np.arange(len(logs)))
    choices = choose(policy, logs, Options(show_progress=False), None)
    kind = d3rl.ope.DiscreteFQE if logs.discrete else d3rl.ope.FQE
    fqe = kind(Lookup(x, choices, logs.discrete), d3rl.ope.FQEConfig(gamma=1.0, **FQE_SETTINGS))
    size = logs.action_size if logs.discrete else None
    data = d3rl.dataset.MDPDataset(x, logs.actions, logs.rewards, ~steps.goes_on, action_size=size)
    fqe.fit(data, UPDATES, seed=0, **QUIET)

    def padded(values, filler=0):
        table = np.full(
            (len(steps.lengths), steps.horizon, *values.shape[1:]), filler, values.dtype
        )
        table[steps.episode, steps.t] = values
        return table.reshape(-1, *values.shape[1:])

    if logs.discrete:
        one_hot = np.eye(size)
        shares = (one_hot[choices.actions] * choices.probabilities[..., None]).sum(1)
        asked = [np.full(len(x), action) for action in range(size)]
        own = {"evaluation_policy_action_dist": padded(shares, one_hot[0])}
    else:
        asked = [logs.actions, choices.actions[:, 0]]
        own = {"evaluation_policy_action": padded(choices.actions[:, 0])}
    return own | {
        "step_per_trajectory": steps.horizon,
        "action": padded(logs.actions),
        "reward": padded(logs.rewards),
        "pscore": padded(logs.propensities if logs.discrete else logs.propensities[:, None], 1),
        "state_action_value_prediction": padded(
            np.stack([fqe.predict_value(x, a) for a in asked], 1)
        ),
    }


def judged(task, candidates, truths, logged, n_episodes, seed):
    dataset = case(task, n_episodes, seed)
    logs = logs_for(dataset, lambda: iter(candidates.values()), Options())
    earned, records = logs.steps.sums(logs.rewards).mean(), []
    for name, policy in candidates.items():
        started = time.process_time()
        inputs = inputs_for(policy, logs)
        seconds = time.process_time() - started
        for key in ESTIMATORS:
            estimator = getattr(discrete if logs.discrete else continuous, key)()
            found = estimator.estimate_interval(
                **inputs, n_bootstrap_samples=RESAMPLES, random_state=0
            )
            value, low, high = map(float, found.values())
            verdict = "better" if low > earned else "worse" if high < earned else "unknown"
            said = {"estimator": key, "value": value, "low": low, "high": high, "verdict": verdict}
            records.append(
                said
                | {"policy": name, "reliable": True, "seconds": seconds}
                | record_of(truths[name]["reward"], logged["reward"])
            )
    return records


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = {
        name: task
        for name, task in (TASKS | UNTUNED).items()
        if task.logs_propensities and not task.per
    }
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    args = parser.parse_args()
    (folder := policies.FOLDER / "scope-rl").mkdir(parents=True, exist_ok=True)

    cases, n = [], scores.DECISIVE_EPISODES
    for name in args.tasks:
        if not (path := folder / f"{name}-{n}-{SEED}.json").exists():
            task = tasks[name]()
            path.write_text(json.dumps(judged(task, *policies.prepared(task), n, SEED)))
        cases.append(
            pd.DataFrame(json.loads(path.read_text())).assign(task=name, episodes=n, seed=SEED)
        )
    records = pd.concat(cases, ignore_index=True)
    records["place"] = records.groupby(["task", "estimator"]).value.rank(
        ascending=False, na_option="bottom"
    )
    print(scores.table(records, by="estimator"))


if __name__ == "__main__":
    main()
