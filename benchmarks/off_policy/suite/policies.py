"""The policies of a task with their true values, which are worked out once and kept in a folder."""

import hashlib
import inspect
import json
from functools import partial
from pathlib import Path

import numpy as np

import d3rl
from d3rl import algos
from suite import truth
from suite.task import DiscreteTask

FOLDER = Path(__file__).parents[3] / "build" / "judge"
TRAINING_EPISODES = 500
# Each config with its number of updates. The shortest run gives a poor policy. With its default
# discount, DiscreteCQL diverges on the task whose rewards are noise.
DISCRETE = {
    "DiscreteBC": (algos.DiscreteBCConfig, 1000),
    "DiscreteCQL": (partial(algos.DiscreteCQLConfig, gamma=0.9), 1000),
    "DQN": (algos.DQNConfig, 50),
}
CONTINUOUS = {
    "BC": (algos.BCConfig, 1000),
    "TD3+BC": (algos.TD3PlusBCConfig, 1000),
    "TD3": (algos.TD3Config, 50),
}


def prepared(task):
    """Return the policies for ``evaluate``, their truths, and those of the logging policy."""
    folder, rules = _folder_of(task), task.rules()
    models = dict(_trained(task, folder))
    actors = rules | {name: _acting(model) for name, model in models.items()}
    truths = {name: _truth(task, actor, folder / f"{name}.json") for name, actor in actors.items()}
    logged = _truth(task, task.behaviour(np.random.default_rng(0)), folder / "logs.json")
    return {name: d3rl.ope.Rule(rule) for name, rule in rules.items()} | models, truths, logged


def _folder_of(task):
    """Name the folder after the task's code, so that a changed task is measured again."""
    code = inspect.getsource(inspect.getmodule(task)).encode()
    folder = FOLDER / f"{type(task).__name__}-{hashlib.sha256(code).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _trained(task, folder):
    quiet = {"logger_adapter": d3rl.logging.NoopAdapterFactory(), "show_progress": False}
    recipes = DISCRETE if isinstance(task, DiscreteTask) else CONTINUOUS
    for name, (config, updates) in recipes.items():
        if not (path := folder / f"{name}.d3").exists():
            table, options = task.logs(TRAINING_EPISODES, np.random.default_rng([0, 1]))
            model = config().create()
            model.fit(d3rl.datasets.from_table(table, **options), updates, seed=0, **quiet)
            model.save(path)
        yield name, d3rl.load_learnable(path)


def _acting(model):
    return lambda rows: model.predict_table(rows, unusual="keep")


def _truth(task, policy, path):
    if not path.exists():
        path.write_text(json.dumps(truth.measure(task, policy, np.random.default_rng([0, 2]))))
    return {outcome: truth.Truth(*x) for outcome, x in json.loads(path.read_text()).items()}
