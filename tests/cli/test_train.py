import json
from pathlib import Path

import gymnasium
import pytest

import d3rl
from tests.helpers import assert_same_state, random_dataset


@pytest.fixture
def d3rl_train(command):
    random_dataset().dump("data.h5")
    return lambda line: command(f"train {line}")


def test_results_go_to_standard_output_and_the_model_to_the_folder(d3rl_train):
    status, out, err = d3rl_train(
        "discrete_cql cartpole --env CartPole-v1 --steps 5 --out run --json"
    )
    result, model = json.loads(out), d3rl.load_learnable("run/model.d3")
    assert (status, result["steps"], model.grad_step) == (0, 5, 5)
    assert result["return"] == d3rl.metrics.evaluate_qlearning_with_environment(
        model, gymnasium.make("CartPole-v1"), seed=0
    )
    assert "Epoch 1/1" in err


def test_each_part_gets_the_scaler_that_suits_it(d3rl_train):
    random_dataset(kind="dict").dump("mixed.h5")
    d3rl_train("bc mixed.h5 --steps 1 --out run")
    model = d3rl.load_learnable("run/model.d3")
    in_python = d3rl.algos.BCConfig().create()
    in_python.fit(d3rl.datasets.load("mixed.h5"), 1, seed=0)
    assert model.config.serialize() == in_python.config.serialize()
    assert model.observation_scaler.mean["eyes"][0] == 127.5 and model.action_scaler.built


def test_held_out_episodes_are_those_that_evaluate_then_uses(d3rl_train, command):
    random_dataset(discrete=True, n=400, extras={"propensity": [1 / 3] * 400}).dump("logs.h5")
    d3rl_train("discrete_bc logs.h5 --steps 1 --held-out 0.25 --out run")
    report = command("evaluate run/model.d3 --dataset logs.h5 --estimator wis --json")[1]
    assert json.loads(report)["n_episodes"] == 10


def test_only_methods_that_learn_values_ask_how_the_episodes_end(d3rl_train):
    Path("t.csv").write_text("episode,state,action,reward\n0,1,0,1\n0,2,1,2\n1,3,1,4\n1,1,0,3\n")
    assert d3rl_train("discrete_bc t.csv --steps 1")[0] == 0
    status, _, error = d3rl_train("discrete_cql t.csv --steps 1")
    assert status == 2 and "ending=" in error


TOML = """steps = 2
batch_size = 4
action_scaler = "none"
[encoder_factory]
hidden_units = [5]
type = "vector"
"""
ENCODER = {"type": "vector", "params": {"hidden_units": [5]}}
JSON = json.dumps({"steps": 2, "env": None, "action_scaler": None, "encoder_factory": ENCODER})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.toml", TOML.encode()),
        ("c.toml", TOML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("c.json", JSON.encode("utf-16")),
    ],
)
def test_options_beat_the_file_and_the_file_beats_the_defaults(d3rl_train, name, content):
    Path(name).write_bytes(content)
    sets = "--set batch_size=6 --set optim_factory.clip_grad_norm=.5"
    sets += " --set encoder_factory.use_layer_norm=True"
    assert d3rl_train(f"bc data.h5 --config {name} {sets} --out run")[0] == 0
    model = d3rl.load_learnable("run/model.d3")
    config = model.config
    assert (model.grad_step, config.batch_size, config.action_scaler) == (2, 6, None)
    assert config.optim_factory.clip_grad_norm == 0.5
    assert config.encoder_factory == d3rl.models.VectorEncoderFactory([5], use_layer_norm=True)


def test_resume(d3rl_train):
    random_dataset(kind="dict").dump("data.h5")
    d3rl_train("iql data.h5 --steps 6 --out whole")
    d3rl_train("iql data.h5 --steps 3 --out parts")
    assert "already holds a run" in d3rl_train("iql data.h5 --steps 6 --out parts")[2]
    for _ in range(2):
        assert "steps: 6" in d3rl_train("iql data.h5 --steps 6 --out parts --resume")[1]
    assert_same_state(*(d3rl.load_learnable(f"{run}/model.d3") for run in ("whole", "parts")))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("iqll data.h5", "Unknown algorithm"),
        ("iql absent.h5", "neither a file"),
        ("dqn data.h5", "These would fit"),
        ("iql data.h5 --env Nothing-v0", "Cannot make the env"),
        ("iql data.h5 --env Pendulum-v1", "action size 1"),
        ("iql data.h5 --set gama=1", "no setting 'gama'"),
        ("iql data.h5 --set gamma=high", "gamma"),
        ("iql data.h5 --set compile_graph=maybe", "compile_graph"),
        ("iql data.h5 --set gamma", "KEY=VALUE"),
        ("iql data.h5 --set reward_scaler.multiplier=2", "first set reward_scaler"),
        ("iql data.h5 --set reward_scaler=shift", "shift"),
        ("iql data.h5 --config data.h5", "data.h5"),
        ("iql data.h5 --steps 0", "--steps"),
        ("iql data.h5 --device tpu", "not a device"),
        ("iql data.h5 --resume", "needs --out"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(d3rl_train, line, message):
    status, out, err = d3rl_train(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not Path("d3rlpy_logs").exists()
