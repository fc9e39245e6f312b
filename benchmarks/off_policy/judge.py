"""Judges `evaluate` and `rank`, with default settings, on tasks whose true values are known.

Each case is one table of logs, on which all of a task's policies are ranked. Finished cases are
kept under build/judge/NAME, so a run can be resumed, or shared between processes by task.
"""

import argparse
import itertools
import json
import time

import numpy as np
import pandas as pd
from suite import TASKS, policies, scores

import d3rl


def judged(task, candidates, truths, logged, n_episodes, seed):
    """Return one record for each policy, with what d3rl said beside the truth."""
    table, options = task.logs(n_episodes, np.random.default_rng([1, seed]))
    if task.per:  # d3rl values whole episodes, so a user has to cut a series into periods
        table["period"] = table[options["step"]].dt.floor(task.per).astype(str)
        options["episode"] = ["episode", "period"]
    logs = d3rl.datasets.from_table(table, **options)
    started = time.process_time()
    ranking = d3rl.ope.rank(candidates, logs, seed=seed)
    seconds = (time.process_time() - started) / len(ranking)
    records = []
    for place, candidate in enumerate(ranking):
        estimate, truth = candidate.report.estimate, truths[candidate.name]
        records.append(
            {
                "policy": candidate.name,
                "place": place,
                "low": estimate.low,
                "high": estimate.high,
                "reliable": estimate.reliable,
                "verdict": candidate.report.verdict,
                "truth": truth.value,
                "gain": truth.value - logged.value,
                "gain_error": np.hypot(truth.error, logged.error),
                "logged_deviation": logged.deviation,
                "covered": truth.covered,
                "rows": len(table),
                "seconds": seconds,
            }
        )
    return records


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a name for the version of d3rl that is judged")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--episodes", type=int, nargs="+", default=[100, 500, 2000, 10_000])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    (folder := policies.FOLDER / args.name).mkdir(parents=True, exist_ok=True)

    cases = []
    for name in args.tasks:
        prepared = policies.prepared(task := TASKS[name]())
        for n, seed in itertools.product(args.episodes, range(args.seeds)):
            if not (path := folder / f"{name}-{n}-{seed}.json").exists():
                path.write_text(json.dumps(judged(task, *prepared, n, seed)))
            records = pd.DataFrame(json.loads(path.read_text()))
            cases.append(records.assign(task=name, episodes=n, seed=seed))
    print(scores.table(pd.concat(cases, ignore_index=True)))


if __name__ == "__main__":
    main()
