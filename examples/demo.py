"""Learn to balance a pole from logs of mostly random play. Usage: demo.py [SEED]"""

import sys

import numpy as np

import d3rl

seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
dataset, env = d3rl.datasets.get_cartpole()

n_steps = 5000
# A rate that falls to zero lets the policy settle, whatever the seed.
schedule = d3rl.optimizers.CosineAnnealingLRFactory(n_steps)
cql = d3rl.algos.DiscreteCQLConfig(
    observation_scaler=d3rl.preprocessing.StandardObservationScaler(),
    encoder_factory=d3rl.models.VectorEncoderFactory([64, 64]),
    optim_factory=d3rl.optimizers.AdamFactory(lr_scheduler_factory=schedule),
    learning_rate=1e-3,
    batch_size=256,
    target_update_interval=100,
).create()
cql.fit(dataset, n_steps, seed=seed)

logged = np.mean([episode.compute_return() for episode in dataset.episodes])
learned = d3rl.metrics.evaluate_qlearning_with_environment(cql, env, seed=seed)
print(f"logged return:  {logged:.0f}")
print(f"learned return: {learned:.0f}")
print(f"model and logs: {cql.log_dir}")
