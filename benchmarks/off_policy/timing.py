"""The CPU time of one call of `evaluate`, with default settings, on 35,000 rows of each task."""

import time

import torch
from judge import SEED, case
from suite import TASKS, UNTUNED, policies

import d3rl

ROWS = 35_000


def seconds(task):
    candidates, _, logged = policies.prepared(task)
    logs = case(task, round(ROWS / logged["reward"].length), SEED)
    started = time.process_time()
    d3rl.ope.evaluate(next(iter(candidates.values())), logs, per=task.per, show_progress=False)
    return time.process_time() - started


def main():
    torch.set_num_threads(1)  # idle threads spin, and that would count as CPU time
    print(f"The first call, with PyTorch's late imports: {seconds(TASKS['level']()):.1f}")
    for name, task in (TASKS | UNTUNED).items():
        print(f"{name}: {seconds(task()):.1f}", flush=True)


if __name__ == "__main__":
    main()
