"""The sweep files and the scripts in reproductions/scores."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from d3rl.cli import settings
from d3rl.cli.sweep import plan
from d3rl.dataset import MDPDataset
from tests.conftest import ROOT

SCORES = ROOT / "reproductions/scores"


@pytest.fixture(autouse=True)
def _stand_ins_for_the_datasets(_own_folder_and_seed):
    Path("data").mkdir()
    rng = np.random.default_rng(0)
    for name, size, actions in [
        ("halfcheetah-medium-replay.hdf5", 17, rng.uniform(-1, 1, (40, 6))),
        ("pendulum_v1.1.0.h5", 3, rng.uniform(-2, 2, (40, 1))),
        ("cartpole_v1.1.0.h5", 4, np.arange(40) % 2),
    ]:
        x, ends = rng.normal(size=(40, size)), np.arange(40) % 10 == 9
        MDPDataset(x, actions, rng.random(40), ends).dump(f"data/{name}")


def test_the_table_has_every_offline_script():
    pytest.importorskip("mujoco")
    trials = plan.read(SCORES / "scores.toml").trials
    scripts = {path.stem for path in (ROOT / "reproductions/offline").glob("*.py")}
    assert {trial.label for trial in trials} == scripts - {"common", "fqe"}
    listed = re.findall(r"^\| (\w+) \|", (ROOT / "docs/scores.md").read_text(), re.MULTILINE)
    assert {trial.label for trial in trials} <= set(listed)


@pytest.mark.parametrize(
    ("other", "expected"),
    [("longer.toml", {"compile_graph", "max_epochs", "T_max"}), ("bf16.toml", {"precision"})],
)
def test_the_other_sweeps_differ_from_the_table_only_in_what_they_study(other, expected):
    pytest.importorskip("mujoco")

    def configs(name):
        trials = (t for t in plan.read(SCORES / name).trials if t.dataset != "halfcheetah")
        made = {
            t.label: settings.make_config(t.recipe.algorithm, t.recipe.settings) for t in trials
        }
        return {k: dict(settings.flatten(c.serialize_to_dict())) for k, c in made.items()}

    table, study = configs("scores.toml"), configs(other)
    changed = {key for name in study for key in study[name] if study[name][key] != table[name][key]}
    assert {key.rpartition(".")[2] for key in changed} == expected


def test_rlpd_against_sac_counts_the_steps_to_the_goal():
    options = "--dataset data/pendulum_v1.1.0.h5 --n-steps 100 --n-trials 1 --goal -5000"
    command = [sys.executable, SCORES / "rlpd_against_sac.py", *options.split()]
    assert subprocess.check_output(command, text=True).count(": 100 env steps") == 3
