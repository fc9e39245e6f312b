"""Small inputs that describe something huge are refused before anything large is made."""

import io
import json
import pickle
import re
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

import d3rl
from d3rl.algos import BCConfig, DQNConfig, SACNConfig
from d3rl.base import LearnableConfig
from d3rl.cli import main
from d3rl.core import configs, limits
from d3rl.dynamics import DynamicsConfig
from d3rl.engine import model_file
from d3rl.models import EncoderFactory, QFunctionFactory, VectorEncoderFactory, budget
from d3rl.tune.settings import read_file
from tests.conftest import ROOT

FILES = Path(__file__).parent / "files"
DEEP = "[" * 3000 + "]" * 3000
# These count updates or tokens, so a large value allocates nothing.
DURATIONS = re.compile(r".*_interval|warmup_steps|rl_start_step|.*_tokens|patience")


def multiplying(line):
    lines = (f"a{i + 1}: &a{i + 1} " + line % ", ".join([f"*a{i}"] * 9) for i in range(12))
    return "\n".join(["a0: &a0 {x: 1}", *lines])


def with_layers(saved, widths):
    layers = {"type": "vector", "params": {"hidden_units": widths}}
    saved["config"]["params"]["encoder_factory"] = layers
    return saved


def test_the_page_states_every_limit():
    rows = re.findall(r"\| ([\d,]+)( MB)? \| `(MAX_\w+)` \|", (ROOT / "docs/limits.md").read_text())
    stated = {name: int(n.replace(",", "")) << (20 if mb else 0) for n, mb, name in rows}
    assert stated == {name: n for name, n in vars(limits).items() if name.startswith("MAX_")}


def test_every_whole_setting_is_bounded_unless_it_is_a_duration():
    families = (LearnableConfig, EncoderFactory, QFunctionFactory, DynamicsConfig)
    unbounded = {
        field.name
        for family in families
        for cls in configs.members(family).values()
        for field in fields(cls)
        if cls.__module__.startswith("d3rl.") and get_args(field.type)[:1] == (int,)
        if all(rule.holds(10**9) for rule in getattr(field.type, "__metadata__", ()))
    }
    assert {name for name in unbounded if not DURATIONS.fullmatch(name)} == set()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BCConfig(batch_size=1e9), "batch_size must be .* to 10,000,000,"),
        (lambda: SACNConfig(n_critics=10**6), "n_critics must be .* to 10,000,"),
        (lambda: VectorEncoderFactory([1] * 10**6), r"10,000 layers.* 1, \.\.\.\]\.$"),
        (lambda: d3rl.dataset.FrameStackTransitionPicker(10**6), "n_frames"),
        (lambda: d3rl.dataset.MDPDataset([0, 1], [0, 10**6], [0, 0], [0, 1]), "renumber"),
        (lambda: DQNConfig().create().create_impl((2,), 10**6), "renumber"),
        (lambda: BCConfig().create().create_impl((10**9,), 1), r"shape \(.*1000000000\)"),
        (lambda: BCConfig().create().create_impl((3, 10**5, 10**5), 1), "A layer would need"),
        (lambda: BCConfig.deserialize(DEEP), "nested more than 32"),
    ],
)
def test_oversize_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("widths", "n_critics", "message"),
    [
        ([10_000] * 100, 1, "9,900,.* weights or more"),
        ([1000, 1000], 10_000, "weights or more"),
        ([1] * 50, 10_000, "250,000 arrays"),
    ],
)
def test_oversize_networks(widths, n_critics, message):
    config = SACNConfig(critic_encoder_factory=VectorEncoderFactory(widths), n_critics=n_critics)
    with pytest.raises(ValueError, match=message):
        config.create().create_impl((2,), 1)


@pytest.mark.filterwarnings("ignore:.*have no data", "ignore:.*whole numbers stored as floats")
def test_what_users_bring_is_within_the_limits():
    tiny = VectorEncoderFactory([2])
    many = SACNConfig(critic_encoder_factory=tiny, n_critics=500).create()
    many.create_impl((2,), 1)
    many.save("a.d3")
    assert len(d3rl.load_learnable("a.d3").impl.q_funcs) == 500
    dqn = DQNConfig(encoder_factory=tiny).create()
    dqn.build_with_dataset(d3rl.dataset.MDPDataset([0, 1], [0, 99_999], [0, 0], [0, 1]))
    assert dqn.action_size == 100_000
    prices = d3rl.dataset.MDPDataset([0, 1], [0.0, 2e6], [0, 0], [0, 1])
    BCConfig().create().build_with_dataset(prices)


def test_a_limit_on_networks_can_be_changed_and_spares_a_users_own_code(monkeypatch):
    class Mine(VectorEncoderFactory):
        pass

    monkeypatch.setattr(limits, "MAX_WEIGHTS", 100)
    BCConfig(encoder_factory=Mine()).create().create_impl((2,), 1)
    with pytest.raises(ValueError, match="limit of 100"):
        BCConfig().create().create_impl((2,), 1)


def test_a_failed_allocation_is_a_refusal():
    with pytest.raises(ValueError, match="do not fit in memory"), budget.limited():
        torch.empty(1).new_empty(1 << 60)


def test_a_file_cannot_name_much_more_than_it_holds():
    saved = with_layers(model_file.read(FILES / "v1/run/model_2.d3"), [8000, 8000])
    model_file.write("ours.d3", saved)
    params = {key: saved[key] for key in ("observation_shape", "action_size", "config")}
    torch.save({"imitator": {}}, weights := io.BytesIO())
    theirs = {"config": json.dumps(params), "torch": weights.getvalue()}
    Path("theirs.d3").write_bytes(pickle.dumps(theirs))
    dynamics = model_file.read(FILES / "v1/dynamics.d3")
    dynamics["dynamics"]["hidden_units"] = [8000, 8000]
    model_file.write("dynamics.d3", dynamics)
    for name in ("ours.d3", "theirs.d3", "dynamics.d3"):
        with pytest.raises(ValueError, match="but the file holds only"):
            (d3rl.dynamics.load if name == "dynamics.d3" else d3rl.load_learnable)(name)


def test_oversize_params():
    params = with_layers(json.loads((FILES / "v1/run/params.json").read_text()), [20_000] * 2)
    for text, message in ((json.dumps(params), "weights between two"), (DEEP, "nested")):
        Path("params.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            d3rl.algos.BC.from_json("params.json")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", f'{{"a": {DEEP}}}', "nested"),
        ("a.json", f'{{"a": {DEEP[2960:-2960]}}}', "nested"),
        ("a.toml", f"a = {DEEP}", "nested"),
        ("a.toml", "a." * 1500 + "a = 1", "nested"),
        ("a.toml", f"a = {[1] * 10**6}", "limit of 1 MB"),
        ("a.yaml", f"a: {DEEP}", "nested"),
        ("a.yaml", "a: &a [*a, *a]", "nested"),
        ("a.yaml", multiplying("[%s]"), "aliases"),
        ("a.yaml", multiplying("{<<: [%s]}"), "aliases"),
    ],
    ids=range(9),
)
def test_oversize_settings_files(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}.* {message}"):
        read_file(Path(name))


def test_ordinary_aliases_work():
    Path("a.yaml").write_text("a: &a {lr: 3e-4}\non: {<<: *a, b: 1}")
    assert read_file(Path("a.yaml")) == {"a": {"lr": 3e-4}, "on": {"lr": 3e-4, "b": 1}}


def test_a_grid_is_counted_before_any_dataset_is_read():
    values = np.linspace(0.1, 0.9, 1000).tolist()
    grid = dict.fromkeys(["gamma", "tau", "expectile"], values)
    with pytest.raises(ValueError, match="3,000,000,000 trials"):
        d3rl.tune.dry_run({"algorithms": ["iql"], "datasets": ["missing.h5"], "grid": grid}, "out")


@pytest.mark.parametrize("setting", ["batch_size=1e9", f"gamma={DEEP}"], ids=["size", "depth"])
def test_the_command_line_gives_one_line(setting, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["d3rl", "train", "bc", "pendulum", "--set", setting])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert len(capsys.readouterr().err.splitlines()) == 1
