"""Learn to balance a pole from logs of mostly random play. Usage: demo.py [SEED]"""

import sys

import numpy as np

import d3rl

seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
dataset, env = d3rl.datasets.get_cartpole()

cql = d3rl.algos.DiscreteCQLConfig().create()
cql.fit(dataset, n_steps=5000, seed=seed)

logged = np.mean([episode.compute_return() for episode in dataset.episodes])
learned = d3rl.metrics.evaluate_qlearning_with_environment(cql, env, seed=seed)
print(f"logged return:  {logged:.0f}")
print(f"learned return: {learned:.0f}")
print(f"model and logs: {cql.log_dir}")
