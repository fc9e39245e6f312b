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
from suite import TASKS, UNTUNED, policies, scores

import d3rl

SEED = 10  # the estimator was tuned on tables from the seeds 0 to 2
MOST_ROWS = 150_000  # beyond the decisive size, a larger table is skipped


def case(task, n_episodes, seed):
    table, options = task.logs(n_episodes, np.random.default_rng([1, seed]))
    return d3rl.datasets.from_table(table, **options)


def record_of(truth, logged):
    return {
        "truth": truth.value,
        "gain": truth.value - logged.value,
        "gain_error": np.hypot(truth.error, logged.error),
        "logged_deviation": logged.deviation,
        "covered": truth.covered,
    }


def judged(task, logs, candidates, truths, logged, seed, outcome):
    """Return one record for each policy, with what d3rl said beside the truth."""
    started = time.process_time()
    options = {"outcome": outcome, "per": task.per, "seed": seed, "show_progress": False}
    ranking = d3rl.ope.rank(candidates, logs, **options)
    seconds = (time.process_time() - started) / len(ranking)
    sign = -1 if outcome == "cost" else 1  # in a record, more is always better
    records = []
    for place, candidate in enumerate(ranking):
        estimate, report = candidate.estimate, candidate.report
        low, high = sorted([sign * estimate.low, sign * estimate.high])
        said = {"value": sign * estimate.value, "low": low, "high": high, "verdict": report.verdict}
        said |= {"estimator": report.estimator, "reliable": estimate.reliable, "place": place}
        truth = record_of(truths[candidate.name][outcome], logged[outcome])
        records.append({"policy": candidate.name, "seconds": seconds} | said | truth)
    return records


def records_of(name, sizes, seeds, folder):
    """Yield a frame of records for each case of the task ``name``, and for each of its outcomes."""
    task = (TASKS | UNTUNED)[name]()
    *_, logged = prepared = policies.prepared(task)
    for n, seed, outcome in itertools.product(sizes, seeds, logged):
        if n > scores.DECISIVE_EPISODES and n * logged[outcome].length > MOST_ROWS:
            continue
        label = name if outcome == "reward" else f"{name} ({outcome})"
        if not (path := folder / f"{label}-{n}-{seed}.json").exists():
            path.write_text(json.dumps(judged(task, case(task, n, seed), *prepared, seed, outcome)))
        records = pd.DataFrame(json.loads(path.read_text()))
        yield records.assign(task=label, episodes=n, seed=seed, untuned=name in UNTUNED)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a name for the version of d3rl that is judged")
    parser.add_argument("--tasks", nargs="+", choices=TASKS | UNTUNED, default=[*TASKS, *UNTUNED])
    parser.add_argument("--episodes", type=int, nargs="+", default=[100, 500, 2000, 10_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[SEED])
    args = parser.parse_args()
    (folder := policies.FOLDER / args.name).mkdir(parents=True, exist_ok=True)

    cases = (c for name in args.tasks for c in records_of(name, args.episodes, args.seeds, folder))
    records = pd.concat(cases, ignore_index=True)
    print(scores.table(records), scores.table(records, by="episodes"), sep="\n\n")


if __name__ == "__main__":
    main()
