"""SAC learns to swing up Pendulum-v1 online. Usage: sac_pendulum.py [SEED]"""

import sys

import gymnasium

import d3rl

sac = d3rl.algos.SACConfig(action_scaler=d3rl.preprocessing.MinMaxActionScaler()).create()
history = sac.fit_online(
    gymnasium.make("Pendulum-v1"),
    eval_env=gymnasium.make("Pendulum-v1"),
    n_steps=10_000,
    n_steps_per_epoch=2000,
    random_steps=1000,
    seed=int(sys.argv[1]) if len(sys.argv) > 1 else 0,
)
for epoch, metrics in history:
    print(f"step {epoch * 2000}: return {metrics['evaluation']:.0f}")
