"""The program of each rank in test_distributed.py. It pickles what the scenes it is given show."""

import os
import pickle
import signal
import sys
import warnings
from pathlib import Path
from runpy import run_path

import numpy as np
import torch

import d3rl
from d3rl.algos import EarlyStopping, StopTraining
from d3rl.dataset import create_infinite_replay_buffer
from d3rl.models import VectorEncoderFactory
from d3rl.optimizers import SGDFactory
from d3rl.preprocessing import StandardObservationScaler
from tests.helpers import LEARNERS, QUIET, CountingEnv, dataset_for, small, state_of

PLAIN_MEANS = ["bc", "dqn", "discrete_cql", "iql"]
# Adam would hide a sum that should be a mean.
PLAIN = {"optim_factory": SGDFactory(clip_grad_norm=5.0), "learning_rate": 0.1}
NORMED = {"encoder": VectorEncoderFactory([8], use_batch_norm=True)}


def parallel(name, **settings):
    algo = small(name, **settings)
    if name.endswith("fqe"):
        return type(algo)(algo.algo, algo.config, enable_ddp=True)
    return algo.config.create(f"cpu:{RANK}", enable_ddp=True)


def shard(name):
    return create_infinite_replay_buffer(dataset_for(name).episodes[RANK::2])


def every_algorithm():
    found = {}
    for name in LEARNERS:
        algo = parallel(name, observation_scaler=StandardObservationScaler(), **NORMED)
        algo.fit(shard(name), 4, **QUIET)
        found[name] = state_of(algo), algo.observation_scaler.mean
    return found


def batches():
    def record(name):
        algo, seen = parallel(name, **PLAIN), []
        update = algo.update
        algo.update = lambda batch: seen.append(batch) or update(batch)
        algo.fit(dataset_for(name), 5, seed=3, **QUIET)
        return seen, state_of(algo)

    return {name: record(name) for name in PLAIN_MEANS}


def own_loop():
    algo, dataset = parallel("bc"), dataset_for("bc")
    algo.build_with_dataset(dataset)
    for _ in range(3):
        algo.update(algo.sample_batch(dataset))
    return state_of(algo)


def own_algorithm():
    example = run_path(Path(__file__).parents[2] / "examples/custom_algorithm.py")
    built = next(x for x in example.values() if isinstance(x, d3rl.base.LearnableBase))
    algo = built.config.create(enable_ddp=True)
    algo.fit(example["dataset"], 3, **QUIET)
    return state_of(algo)


def files_and_stopping():
    algo = parallel("dqn")
    history = algo.fit(
        dataset_for("dqn"),
        100,
        2,
        logger_adapter=d3rl.logging.FileAdapterFactory("logs"),
        evaluators={"flat": lambda *_: 1.0} if RANK == 0 else None,
        early_stopping=EarlyStopping("flat", patience=2),
    )
    return len(history), algo.log_dir


def a_callback_on_one_rank():
    def stop(algo, epoch, step):
        if step == 3:
            raise StopTraining

    algo = parallel("dqn")
    algo.fit(dataset_for("dqn"), 100, callback=stop if RANK == 1 else None, **QUIET)
    return algo.grad_step


def online():
    algo, env = parallel("dqn"), CountingEnv(1 + 20 * RANK, terminates=True)
    algo.fit_online(env, n_steps=20, random_steps=20, seed=0, **QUIET)
    return state_of(algo), algo.grad_step, env.actions


def mistakes():
    def hurry(algo, *_):
        algo.impl.policy_optim.param_groups[0]["lr"] = 0.1

    def error_of(algo, dataset, n_steps, **options):
        try:
            algo.fit(dataset, n_steps, **QUIET, **options)
        except ValueError as error:
            return str(error)

    return [
        error_of(parallel("bc"), dataset_for("bc"), 2 + RANK),
        error_of(parallel("bc", gamma=0.5 * RANK), dataset_for("bc"), 2),
        error_of(parallel("bc"), dataset_for("dqn" if RANK else "bc"), 2),
        error_of(parallel("bc", compile_graph=[None, False][RANK]), dataset_for("bc"), 2),
        error_of(parallel("bc"), dataset_for("bc"), 4, callback=hurry if RANK == 0 else None),
    ]


def compiled():
    algos = [parallel("iql", compile_graph=c, **PLAIN) for c in (False, True)]
    for algo in algos:
        algo.fit(dataset_for("iql"), 5, seed=0, **QUIET)
    return algos[1].compiled, *map(state_of, algos)


def long_run(folder, callback=None):
    Path(folder).mkdir(exist_ok=True)
    algo = parallel("sac", **NORMED)
    options = {"seed": 0, "resume": folder, "callback": callback, "show_progress": False}
    return len(algo.fit(dataset_for("sac"), 12, 3, **options)), state_of(algo)


def whole():
    return long_run("whole")


def killed():
    def die(algo, epoch, step):
        if (RANK, step) == (1, 7):
            os.kill(os.getpid(), signal.SIGKILL)

    long_run("parts", die)


def resumed():
    return long_run("parts")


if __name__ == "__main__":
    warnings.filterwarnings("error", category=UserWarning, module="__main__")
    RANK = d3rl.distributed.init_process_group("gloo")
    for scene in sys.argv[1:]:
        torch.manual_seed(RANK)
        np.random.seed(RANK)
        Path(f"{scene}.{RANK}").write_bytes(pickle.dumps(globals()[scene]()))
    d3rl.distributed.destroy_process_group()
