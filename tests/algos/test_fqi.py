"""Fitted Q-iteration: its values against those worked out by hand, and its contract as a model."""

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import d3rl
from d3rl.algos import DiscreteFQIConfig, FQIConfig
from d3rl.algos.fitted_q.ridge import Ridge, gram_of
from d3rl.dataset import MDPDataset
from tests.helpers import QUIET, random_dataset

SMALL = {"n_features": 20, "n_iterations": 8, "n_draws": 1}


def fitted(config, dataset, seed=0):
    model = config.create()
    model.fit(dataset, 1, seed=seed, **QUIET)
    return model


def test_the_values_are_those_of_the_bellman_equation():
    """The action is the next state. State 1 pays 1 a step, and going there costs 0.5."""
    actions = np.random.default_rng(0).integers(2, size=2000)
    states = np.roll(actions, 1)
    logs = MDPDataset(
        1.0 * states[:, None], actions, states - actions / 2, 0 * states, np.arange(2000) == 1999
    )
    model = fitted(DiscreteFQIConfig(gamma=0.8, caution=0, n_features=10), logs)
    # V(1) = 0.5 / 0.2 = 2.5, and V(0) = -0.5 + 0.8 * 2.5 = 1.5.
    np.testing.assert_allclose(
        model.q_values(np.array([[0.0], [1.0]])), [[1.2, 1.5], [2.2, 2.5]], atol=0.02
    )


def test_a_terminal_ends_the_return():
    t, actions = np.arange(900) % 3, np.random.default_rng(0).integers(2, size=900)
    model = fitted(
        DiscreteFQIConfig(gamma=1), MDPDataset(1.0 * t[:, None], actions, actions, t == 2)
    )
    np.testing.assert_allclose(model.q_values(np.array([[0.0], [2.0]])), [[2, 3], [0, 1]], atol=0.1)


def test_each_dimension_of_a_continuous_action_finds_its_own_optimum():
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, (3000, 1)), rng.normal([10, 0], [2, 1], (3000, 2))
    best = np.hstack([10 + 2 * x, 0 * x - 1])
    rewards = rng.normal(-((actions - best) ** 2).sum(1))
    model = fitted(FQIConfig(caution=0), MDPDataset(x, actions, rewards, np.ones(3000)))
    assert abs(model.predict(x) - best).mean() < 0.2
    assert model.predict_value(x, best).mean() == pytest.approx(0, abs=0.3)


def test_on_noise_the_actions_hardly_differ_and_caution_follows_the_logs():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 3))
    actions = (x[:, 0] > 0) ^ (rng.random(2000) < 0.25)
    model = fitted(
        DiscreteFQIConfig(caution=10), MDPDataset(x, actions, rng.normal(size=2000), np.ones(2000))
    )
    assert np.ptp(model.q_values(x), axis=1).mean() < 0.05  # plain least squares would give 0.1
    assert (model.predict(x) == (x[:, 0] > 0)).mean() > 0.9


def test_a_forbidden_action_is_neither_taken_nor_counted_on():
    """Action 2 pays 5, but only the first of two steps allows it."""
    rng, t = np.random.default_rng(0), np.arange(1200) % 2
    masks, actions = np.c_[np.ones((1200, 2)), t == 0], rng.integers(3 - t)
    logs = MDPDataset(
        1.0 * t[:, None], actions, np.array([0, 1, 5])[actions], t, extras={"action_mask": masks}
    )
    model, x = fitted(DiscreteFQIConfig(gamma=1), logs), np.array([[0.0], [1.0], [0.0]])
    assert model.predict(x, np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0]])).tolist() == [2, 1, 0]
    assert model.q_values(x)[0, 2] == pytest.approx(6, abs=0.2)


def test_the_evidence_keeps_a_real_effect_and_drops_a_chance_one():
    torch.manual_seed(0)
    x = torch.cat([torch.ones(500, 1), torch.randn(500, 21)], 1)
    y = (2 * x[:, 1] + torch.randn(500))[:, None]
    ridge = Ridge(gram_of([x], 22), torch.tensor([0, 1] + [2] * 20))
    ridge.tune(x.T @ y, y.square().sum(0), 10)
    weights = ridge.weights(x.T @ y)[:, 0]
    assert weights[1] == pytest.approx(2, abs=0.15) and weights[2:].abs().max() < 0.01


@pytest.fixture(scope="module")
def cues():
    """A table in which only the first row shows the side that the second must choose."""
    rng, t = np.random.default_rng(0), np.arange(2400) % 6
    cue = np.repeat(rng.choice([-1.0, 1.0], 400), 6) * rng.uniform(0.5, 1.5, 2400)
    side = rng.choice(["left", "right"], 2400)
    rows = {"episode": np.arange(2400) // 6, "step": t, "cue": cue * (t < 3), "action": side}
    return pd.DataFrame(rows | {"reward": 1.0 * (t == 3) * ((side == "right") == (cue > 0))})


@pytest.fixture(scope="module")
def remembering(cues):
    logs = d3rl.datasets.from_table(cues, observations=["cue", "step"], ending="terminal")
    return fitted(DiscreteFQIConfig(history="policy", caution=0, n_iterations=8), logs)


def test_a_memory_recalls_what_the_row_no_longer_shows(cues, remembering, tmp_path):
    remembering.save(tmp_path / "model.d3")
    act = d3rl.load_learnable(tmp_path / "model.d3").actor()
    for step in range(4):
        shown = [
            {"episode": id, "step": step, "cue": cue * (step < 3)} for id, cue in enumerate([1, -1])
        ]
        sides = act(shown)
    assert sides.tolist() == ["right", "left"]
    with pytest.raises(ValueError, match="remembers each episode"):
        remembering.predict(np.zeros((1, 2)))


def test_every_way_of_acting_with_a_memory_agrees(cues, remembering):
    rows, labels = cues[:60], np.array(["left", "right"])
    logged, expected = 1 * (rows.action == "right").to_numpy(), remembering.predict_table(rows)
    at_once = remembering.predict_episodes(remembering.encode_table(rows), logged, np.full(10, 6))
    assert labels[at_once].tolist() == expected.tolist()

    remembering.save_policy("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    for last in range(60):
        so_far = slice(last - last % 6, last + 1)
        inputs = {name: np.float32(rows[name][so_far]) for name in ("cue", "step")}
        inputs["history.action"] = np.float32(logged[so_far, None])
        assert session.run(["action"], inputs)[0] == expected[last]


@pytest.mark.parametrize("config", [FQIConfig, DiscreteFQIConfig])
def test_a_seed_repeats_and_the_model_saves_and_exports(config):
    logs = random_dataset(config is DiscreteFQIConfig, "tuple", n=200)
    model, x = fitted(config(**SMALL), logs), logs.episodes[0].observations
    expected = model.predict(x)
    np.testing.assert_array_equal(fitted(config(**SMALL), logs).predict(x), expected)
    model.save("model.d3")
    np.testing.assert_array_equal(d3rl.load_learnable("model.d3").predict(x), expected)
    model.save_policy("policy.pt2")
    exported = torch.export.load("policy.pt2").module()(*map(torch.tensor, x))
    np.testing.assert_allclose(exported, expected, atol=1e-5)


def test_a_continuous_memory_acts_in_an_env_as_its_exported_file_does():
    logs, env = d3rl.datasets.get_pendulum()
    model = fitted(FQIConfig(history="policy", **SMALL), logs.split(0.05)[1])
    assert np.isfinite(d3rl.metrics.EnvironmentEvaluator(env, 1)(model))
    episode, wrapper = logs.episodes[0], model.as_stateful_wrapper()
    actions = np.array([wrapper.predict(x) for x in episode.observations[:9]])
    model.save_policy("policy.pt2")
    steps = (torch.tensor(part).float() for part in (episode.observations[:9], actions))
    np.testing.assert_allclose(
        torch.export.load("policy.pt2").module()(*steps), actions[-1], atol=1e-4
    )


@pytest.mark.parametrize("n_columns, reward", [(1, 0.0), (1, 3.0), (300, 1e6)])
def test_logs_in_which_nothing_varies_give_finite_values(n_columns, reward):
    x = np.ones((6, n_columns))
    logs = MDPDataset(x, np.full((6, 1), 0.5), np.full(6, reward), np.ones(6))
    model = fitted(FQIConfig(**SMALL), logs)
    np.testing.assert_allclose(model.predict(x), 0.5, atol=1e-5)
    np.testing.assert_allclose(
        model.predict_value(x, model.predict(x)), reward, rtol=1e-2, atol=1e-3
    )


def test_what_it_cannot_do_is_refused():
    with pytest.raises(ValueError, match="fixed logs"):
        DiscreteFQIConfig().create().fit_online(gymnasium.make("CartPole-v1"), n_steps=5, **QUIET)
    with pytest.raises(ValueError, match="standardised observations"):
        fitted(
            FQIConfig(observation_scaler=None),
            MDPDataset([[38.0], [39.0]], [0.1, 0.5], [0, 1], [1, 1]),
        )
    with pytest.raises(ValueError, match="up to 4,096 numbers"):
        FQIConfig().create().create_impl((3, 64, 64), 2)
