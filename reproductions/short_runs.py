"""Short runs on real data whose scores under d3rlpy are known.

Each run has d3rlpy's defaults and a standard observation scaler, and is compiled. Its score is
the mean return of 10 episodes, from reset(seed=0) to reset(seed=9).
"""

import argparse
from pathlib import Path

import common
import gymnasium

import d3rl


def score(name, dataset, env, seed, n_steps):
    scaler = d3rl.preprocessing.StandardObservationScaler()
    config = getattr(d3rl.algos, f"{name}Config")(observation_scaler=scaler, compile_graph=True)
    algo = config.with_d3rlpy_defaults().create()
    quiet = {"logger_adapter": d3rl.logging.NoopAdapterFactory(), "show_progress": False}
    algo.fit(dataset, n_steps, seed=seed, **quiet)
    if not algo.compiled:
        raise RuntimeError(f"{name} did not compile.")
    return d3rl.metrics.evaluate_qlearning_with_environment(algo, env, n_trials=10, seed=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, help="files such as hopper-medium.hdf5")
    parser.add_argument("--algorithms", nargs="+", default=["BC", "TD3PlusBC", "IQL"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--n-steps", type=int, default=10_000)
    options = parser.parse_args()
    env_ids = {path: common.identify(path).env_id for path in options.datasets}
    if unknown := [path for path, env_id in env_ids.items() if env_id is None]:
        parser.error(f"no env is known for {unknown[0]}; name it like hopper-medium.hdf5")

    for path, env_id in env_ids.items():
        dataset, env = d3rl.datasets.load(path), gymnasium.make(env_id)
        for name in options.algorithms:
            scores = [score(name, dataset, env, seed, options.n_steps) for seed in options.seeds]
            print(path.stem, name, ", ".join(f"{value:.0f}" for value in scores), flush=True)


if __name__ == "__main__":
    main()
