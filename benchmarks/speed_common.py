"""What the workers of speed.py share. It needs only NumPy, so it runs in each environment."""

import json
import sys
import time

import numpy as np

N_ROWS, N_OBSERVATIONS, N_ACTIONS, EPISODE_LENGTH = 1_000_000, 17, 6, 1000


def logs(n_rows=N_ROWS, episode_length=EPISODE_LENGTH):
    """Random observations, actions, rewards and terminals."""
    rng = np.random.default_rng(0)
    observations = rng.standard_normal((n_rows, N_OBSERVATIONS), dtype=np.float32)
    rewards = rng.standard_normal(n_rows, dtype=np.float32)
    terminals = (np.arange(1, n_rows + 1) % episode_length == 0).astype(np.float32)
    actions = rng.uniform(-1, 1, (n_rows, N_ACTIONS)).astype(np.float32)
    return observations, actions, rewards, terminals


def seconds(function, repeats=1):
    started = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - started) / repeats


def serve(make_worker):
    """Each line of input names a method of the worker, with its arguments, and gets its result."""
    answers, sys.stdout = sys.stdout, sys.stderr
    worker = make_worker()
    print(json.dumps("ready"), file=answers, flush=True)
    for line in sys.stdin:
        task, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, task)(*arguments)), file=answers, flush=True)
