"""The sweep files and the scripts in reproductions/scores."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from d3rl.dataset import MDPDataset
from d3rl.tune import plan, settings
from tests.conftest import ROOT

SCORES = ROOT / "reproductions/scores"


@pytest.fixture(autouse=True)
def _stand_ins_for_the_datasets(_own_folder_and_seed):
    Path("data").mkdir()
    rng = np.random.default_rng(0)
    for name, size, actions in [
        ("pendulum_v1.1.0.h5", 3, rng.uniform(-2, 2, (40, 1))),
        ("cartpole_v1.1.0.h5", 4, np.arange(40) % 2),
    ]:
        x, ends = rng.normal(size=(40, size)), np.arange(40) % 10 == 9
        MDPDataset(x, actions, rng.random(40), ends).dump(f"data/{name}")


def test_the_page_has_a_row_for_each_algorithm_of_the_sweep():
    trials = plan.read(SCORES / "scores.toml").trials
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/scores.md").read_text(), re.MULTILINE)
    assert set(listed) == {trial.label for trial in trials}


def test_the_scores_are_of_default_settings_but_for_the_networks_sizes():
    sizes = {"hidden_units", "num_layers", "context_size", "max_epochs", "compile_graph"}
    for trial in plan.read(SCORES / "scores.toml").trials:
        names = {key.rpartition(".")[2] for key, _ in trial.recipe.settings}
        assert {name for name in names if not name.endswith("encoder_factory")} <= sizes


def test_every_trial_of_the_bf16_sweep_runs_in_bf16():
    recipes = [trial.recipe for trial in plan.read(SCORES / "bf16.toml").trials]
    assert [settings.make_config(r.algorithm, r.settings).precision for r in recipes] == [
        "bf16"
    ] * 9


def test_rlpd_against_sac_counts_the_steps_to_the_goal():
    options = "--dataset data/pendulum_v1.1.0.h5 --n-steps 100 --n-trials 1 --goal -5000"
    command = [sys.executable, SCORES / "rlpd_against_sac.py", *options.split()]
    assert subprocess.check_output(command, text=True).count(": 100 env steps") == 3
