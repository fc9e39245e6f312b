"""Judges `d3rl.learn` on tasks whose true values are known, by playing the policy that it returns.

Finished runs are kept under build/judge/NAME, so the benchmark can be resumed, or shared between
processes by task.
"""

import argparse
import json
import time

import numpy as np
import pandas as pd
from suite import TASKS, UNTUNED, policies, scores, truth
from suite.coupons import Coupons

import d3rl
from d3rl.learning.candidates import candidates_for
from d3rl.learning.problem import Problem

SEEDS = [10, 11, 12, 13, 14]  # `learn` was tuned on tables from the seeds 0 to 4
MOST_EPISODES, MOST_ROWS = 2000, 30_000
PLAYED_ROWS, FEWEST_PLAYED = 100_000, 400
ALL = TASKS | {"coupons": Coupons} | UNTUNED
BUDGETS = {"cooling": 1.0, "coupons": 0.5, "servers": None}  # None is the cost of the logs


def acting(task, model):
    """Return a policy for `task.play`. It keeps the memory of all episodes in one array."""
    if not hasattr(model, "memory_size"):
        return lambda rows: model.predict_table(rows, unusual="keep")
    table, memories = model.data_schema.table, {}

    def policy(rows):
        memory = memories.setdefault("all", np.zeros((rows.index.max() + 1, model.memory_size)))
        x = model.encode_table(rows, unusual="keep")
        actions = model.predict(x, memory=memory[rows.index])
        memory[rows.index] = model.next_memory(memory[rows.index], x, actions)
        return table.decode(actions)

    return policy


def played(task, model, length):
    """Return the model's truths, from one batch of episodes."""
    n = np.clip(PLAYED_ROWS // (length + task.warm_up), FEWEST_PLAYED, truth.EPISODES_AT_ONCE)
    return truth.measure(task, acting(task, model), np.random.default_rng([0, 3]), int(n))


def case(task, length, seed):
    n = min(MOST_EPISODES, int(MOST_ROWS / length))
    table, columns = task.logs(n, np.random.default_rng([1, seed]))
    return d3rl.datasets.from_table(table, **columns)


def record_of(name, seed, effort):
    task = ALL[name]()
    _, known, logged = policies.prepared(task)
    length, budget = logged["reward"].length, None
    if name in BUDGETS:
        budget = BUDGETS[name] or -logged["cost"].value
        known = {policy: t for policy, t in known.items() if -t["cost"].value <= budget}
    logs, started = case(task, length, seed), time.process_time()
    options = {"per": task.per, "budget": budget, "effort": effort, "seed": seed}
    result = d3rl.learn(logs, **options, jobs=1, work_dir=policies.FOLDER, show_progress=False)
    seconds, problem = time.process_time() - started, Problem(logs, **options)
    own = played(task, result.policy, length)
    clone = played(task, candidates_for(problem)[0].trained(problem, logs), length)["reward"]
    return {
        "chosen": result.report.policy,
        "verdict": result.verdict,
        "estimate": result.report.estimate.to_dict(),
        "leaderboard": result.to_dict()["leaderboard"],
        "failures": result.failures,
        "seconds": seconds,
        "logged": logged["reward"].value,
        "best_known": max(t["reward"].value for t in [logged, *known.values()]),
        "truth": own["reward"].value,
        "error": np.hypot(own["reward"].error, logged["reward"].error),
        "cloning": clone.value,
        "cloning_error": np.hypot(own["reward"].error, clone.error),
        "budget": budget,
        "cost": None if budget is None else -own["cost"].value,
    }


def table(records):
    """Return the measures of each task, and of all tasks, in Markdown."""
    r = records.assign(within=~(records.cost.astype(float) > records.budget.astype(float)))
    # A policy that was learned here is known too. One that breaks its budget gains nothing.
    best = np.fmax(r.best_known, r.truth.where(r.within).groupby(r.task).transform("max"))
    share = (r.truth - r.logged) / (best - r.logged)
    r["share"] = share.where(r.within, share.clip(upper=0)).where(r.task != "noise")
    r["false"] = (r.verdict == "better") & ((r.truth < r.logged + r.error) | (r.task == "noise"))
    r["beaten"] = r.truth < r.cloning - scores.TIE * r.cloning_error
    lines = [
        '| Task | Share of the gain | "Better" | Wrongly "better" | Within budget '
        "| Worse than cloning | CPU s |",
        "|---" * 7 + "|",
    ]
    free = r[r.budget.isna()]
    groups = [*r.groupby("task", sort=False), ("median, no budget", free)]
    groups += [("untuned", free[free.task.isin(UNTUNED)]), ("with a budget", r[r.budget.notna()])]
    for name, some in (group for group in groups if len(group[1])):
        flags = some.verdict == "better", some.false, some.within[some.budget.notna()], some.beaten
        counts = " | ".join(f"{f.sum()} of {len(f)}" if len(f) else "" for f in flags)
        median = some.groupby("task").share.mean().median()
        lines.append(f"| {name} | {median:.0%} | {counts} | {some.seconds.mean():.0f} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a name for the version of d3rl that is judged")
    parser.add_argument("--tasks", nargs="+", choices=ALL, default=list(ALL))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--effort", default="normal")
    args = parser.parse_args()
    (folder := policies.FOLDER / args.name).mkdir(parents=True, exist_ok=True)

    records = []
    for seed in args.seeds:
        for name in args.tasks:
            if not (path := folder / f"{name}-{args.effort}-{seed}.json").exists():
                path.write_text(json.dumps(record_of(name, seed, args.effort)))
            records.append(json.loads(path.read_text()) | {"task": name})
    print(table(pd.DataFrame(records)))


if __name__ == "__main__":
    main()
