"""The scripts of OGBench's table."""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest

import d3rl
from tests.conftest import ROOT


@pytest.fixture
def table(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "reproductions" / "goals")
    return importlib.import_module("table")


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("gcbc", "pointmaze-large-stitch", {"actor_goals": [0, 1, 0]}),
        ("gcivl", "pointmaze-giant-stitch", {"actor_goals": [0, 0.5, 0.5], "gamma": 0.995}),
        ("gciql", "pointmaze-medium-navigate", {"alpha": 0.003, "gamma": 0.99}),
        ("gciql", "cube-single-noisy", {"alpha": 0.03}),
        ("crl", "antmaze-medium-explore", {"alpha": 0.003, "actor_goals": [0, 0, 1]}),
        ("crl", "puzzle-3x3-play", {"alpha": 3, "observation_scaler": None}),
        ("hiql", "humanoidmaze-medium-navigate", {"subgoal_steps": 100, "gamma": 0.995}),
    ],
)
def test_the_settings_are_the_papers(table, name, data, expected):
    config = table.config_of(name, table.Task(data), SimpleNamespace(**table.FULL))
    assert {key: getattr(config, key) for key in expected} == expected


def test_the_table_trains_scores_each_task_and_says_that_it_is_reduced(table, monkeypatch, capsys):
    pytest.importorskip("ogbench")
    make = gymnasium.make_vec
    monkeypatch.setattr(gymnasium, "make_vec", lambda *a, **k: make(*a, **k, max_episode_steps=3))
    line = "table --reduced --seeds 1 --n-steps 2 --n-rows 1000 --n-trials 1"
    monkeypatch.setattr(sys, "argv", line.split())
    table.main(["gcivl"])
    out = capsys.readouterr().out
    assert "regenerated 1000 rows reduced 128 wide 256 batch 2 updates" in out
    assert "| pointmaze-medium-navigate | gcivl | 63 ± 6 | 0 | 0 | 0, 0, 0, 0, 0 |" in out
    (result,), (model,) = Path("ogbench_results").glob("*/*"), Path().rglob("model_2.d3")
    assert "mean of x" in json.loads(result.read_text())
    assert d3rl.load_learnable(model).config.value_encoder_factory.hidden_units == [128] * 3
