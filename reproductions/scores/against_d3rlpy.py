"""Repeat a finished trial of a sweep in d3rlpy, with its settings, scalers, steps and seed."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import gymnasium

import d3rl
from d3rl.logging.run_folder import checkpoints

command = common.Parser(description=__doc__)
command.add_argument("trial", type=Path, help="a folder such as scores/pendulum/bear-*/seed0")
command.add_argument("--dataset", required=True)
command.add_argument("--d3rlpy-python", required=True, help="a Python that has d3rlpy 2.8.1")
command.add_argument("--n-trials", type=common.count, default=20, help="episodes for a score")
options = command.parse_args()

ours = d3rl.load_learnable(checkpoints(options.trial)[-1])
dataset, task = d3rl.datasets.load(options.dataset), common.identify(options.dataset)
seed = int(options.trial.name.removeprefix("seed"))
with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    shutil.copy(options.trial / "params.json", folder)
    dataset.dump(folder / "data.h5")
    script = Path(__file__).with_name("train_d3rlpy.py")
    arguments = [script, folder, str(ours.grad_step), str(seed)]
    subprocess.run([options.d3rlpy_python, *arguments], check=True, stdout=sys.stderr)
    theirs = d3rl.load_learnable(folder / "model.d3")

target = None
if isinstance(ours, d3rl.algos.TransformerAlgoBase):
    best = max(episode.compute_return() for episode in dataset.episodes)
    target = common.TARGET_RETURNS.get(task.name, best)
env = gymnasium.make(task.env_id)
score = d3rl.metrics.EnvironmentEvaluator(env, options.n_trials, seed=0, target_return=target)
for name, model in {"d3rl": ours, "d3rlpy": theirs}.items():
    d3rl.seed(seed)
    print(f"{name}: {score(model):.0f}")
