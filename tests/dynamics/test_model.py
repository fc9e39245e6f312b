"""A dynamics model as its user sees it."""

from pathlib import Path

import numpy as np
import pytest
import torch

import d3rl
from d3rl.dataset import MDPDataset, create_infinite_replay_buffer
from d3rl.dynamics import DynamicsConfig
from tests.dynamics import linear
from tests.helpers import QUIET, assert_close, assert_trees_equal, episode, random_dataset, small

X, ACTIONS = linear.inputs(200)
MEMBERS = {
    "means": [[1, 10], [3, -10], [100, 100]],
    "stds": [[0.1, 0.5], [0.2, 1], [3, 4]],
    "chances": [0.1, 0.5, 0.99],
}


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def with_outputs(means, stds, chances):
    """A model of one number, whose three members say this everywhere. The last is no elite."""
    data = create_infinite_replay_buffer([episode([1, 2, 3])])
    model = linear.fitted(data, standardize_targets=False)
    ensemble, last = model.ensemble, model.ensemble.layers[-1]
    ensemble.highest.fill_(30)
    ensemble.lowest.fill_(-30)
    ensemble.elites.copy_(torch.tensor([1, 0]))
    last.weight.zero_()
    parts = (means, 2 * np.log(stds), np.log(chances) - np.log1p(-np.array(chances)))
    last.bias[:, 0] = torch.tensor(np.column_stack(parts))
    return model


def test_it_learns_the_change_the_reward_and_the_termination():
    found, goes_on = linear.good_model().predict(X, ACTIONS), X[:, 1] < linear.EDGE
    assert rms((found.next_observations - X - linear.change(X, ACTIONS))[goes_on]) < 0.025
    assert rms(found.rewards - linear.reward(X, ACTIONS)) < 0.04
    assert found.terminals[X[:, 1] < linear.EDGE - 0.15].max() < 0.2
    assert found.terminals[X[:, 1] > linear.EDGE + 0.15].min() > 0.8


def test_it_learns_the_noise_of_each_number():
    drawn = linear.good_model().sample(np.zeros((5000, 2)), np.zeros((5000, 1)))
    assert drawn.next_observations.std(0) == pytest.approx(linear.NOISE, abs=0.012)
    assert drawn.rewards.std() < 0.08


@pytest.mark.parametrize("terminated", [True, False])
def test_a_last_step_teaches_the_reward_and_the_termination_but_not_the_change(terminated):
    """Two steps look the same. One moves by 1 or 2 and pays 0; the last pays 10."""
    rng, x = np.random.default_rng(0), np.zeros((400, 1))
    x[1::2] = rng.choice([1.0, 2.0], (200, 1))
    moves = [episode([0, 0], False, pair) for pair in x.reshape(-1, 2, 1)]
    stops = [episode([10], terminated, x[:1])] * 200
    budget = {"learning_rate": 0.02, "batch_size": 128, "n_steps_per_epoch": 150}
    model = linear.fitted(create_infinite_replay_buffer(moves + stops), **budget)

    found = model.predict([[0.0]], [[0.01]])
    assert found.next_observations.item() == pytest.approx(1.5, abs=0.15)
    assert found.rewards.item() == pytest.approx(5, abs=1)
    assert found.terminals.item() == (pytest.approx(0.5, abs=0.1) if terminated else 0)


def test_predict_is_the_elites_mean_and_the_uncertainty_is_the_largest_of_all():
    found = with_outputs(**MEMBERS).predict([[5.0], [7.0]], [[0.0], [0.0]])
    expected = ([[7], [9]], [0, 0], [0.3, 0.3], [5, 5])
    for column, values in zip(found, expected, strict=True):
        assert_close(column, np.array(values, np.float32), atol=1e-4)


def test_each_row_is_drawn_from_one_elite():
    zeros = np.zeros((10_000, 1))  # more than one pass takes
    following, rewards, terminals, _ = with_outputs(**MEMBERS).sample(zeros, zeros)
    assert set(terminals.tolist()) == {0, 1}
    for m, own in enumerate([rewards > 0, rewards < 0]):
        outcomes = np.column_stack([following, rewards])[own]
        assert own.mean() == pytest.approx(0.5, abs=0.02)
        assert outcomes.mean(0) == pytest.approx(MEMBERS["means"][m], abs=0.05)
        assert outcomes.std(0) == pytest.approx(MEMBERS["stds"][m], rel=0.05)
        assert terminals[own].mean() == pytest.approx(MEMBERS["chances"][m], abs=0.03)


def test_the_score_by_hand():
    """The model says that each step moves by 2, pays 0, and terminates with the chance 0.3."""
    ended = episode([1, 2, 2], True, np.array([[0.0], [1], [5]]))
    cut_off = episode([4], False, np.array([[9.0]]))
    assert with_outputs(**MEMBERS).score(create_infinite_replay_buffer([ended, cut_off])) == (
        pytest.approx(
            {
                "observation_rmse": rms([1, 2]),
                "unchanged_rmse": rms([1, 4]),
                "reward_rmse": 2.5,
                "termination_brier": (3 * 0.3**2 + 0.7**2) / 4,
                "uncertainty": 5,
            },
            rel=1e-4,
        )
    )


def test_a_constant_column_stays_as_it_is():
    def shown(x):
        return np.column_stack([x, np.full(len(x), 0.1)])

    model = linear.fitted(linear.dataset(50, shown=shown, reward_unit=0))
    drawn = model.sample(shown(X), ACTIONS)
    assert (drawn.next_observations[:, 2] == np.float32(0.1)).all()
    assert not drawn.rewards.any()
    assert np.isfinite(drawn.next_observations).all()


@pytest.mark.parametrize("unit", [2.0**-40, 2.0**40, 2.0**70])
def test_units_change_nothing(unit):
    plain = linear.fitted(linear.dataset(50)).predict(X, ACTIONS)
    data = linear.dataset(50, shown=lambda x: x * [unit, 1], reward_unit=unit)
    found = linear.fitted(data).predict(X * [unit, 1], ACTIONS)
    np.testing.assert_allclose(found.next_observations / [unit, 1], plain[0], atol=1e-5)
    np.testing.assert_allclose(found.rewards / unit, plain.rewards, atol=1e-5)
    np.testing.assert_allclose(found.uncertainties, plain.uncertainties, atol=1e-5)


def test_nested_observations_come_back_in_their_form():
    def shown(x):
        return {"arm": x[:, :1, None], "grip": x[:, 1:]}

    plain = linear.fitted(linear.dataset(50)).predict(X, ACTIONS)
    linear.fitted(linear.dataset(50, shown=shown)).save("nested.d3")
    reordered = dict(reversed(shown(X).items()))
    found = d3rl.dynamics.load("nested.d3").predict(reordered, ACTIONS)
    assert_trees_equal(found, plain._replace(next_observations=shown(plain.next_observations)))


def test_the_seed_decides_the_model_and_leaves_the_callers_generator():
    data, before = linear.dataset(30), torch.get_rng_state()
    first, again, other = (linear.fitted(data, s).predict(X, ACTIONS) for s in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), before)
    assert_trees_equal(first, again)
    assert not np.allclose(first.rewards, other.rewards)


def test_without_a_seed_the_global_one_decides_the_model_and_its_samples():
    def drawn(seed):
        d3rl.seed(seed)
        return linear.fitted(linear.dataset(30), None).sample(X, ACTIONS).rewards.tolist()

    assert drawn(1) == drawn(1) != drawn(2)


def test_a_saved_model_is_the_same_and_loading_draws_nothing():
    model = linear.good_model()
    model.save("model.d3")
    before = torch.get_rng_state()
    loaded = d3rl.dynamics.load("model.d3")
    assert torch.equal(torch.get_rng_state(), before)
    assert loaded.config == model.config
    assert_trees_equal(loaded.predict(X, ACTIONS), model.predict(X, ACTIONS))


def test_a_file_of_the_wrong_kind_names_the_way_to_open_it():
    linear.fitted(random_dataset()).save("dynamics.d3")
    algo = small("mopo")
    algo.fit(random_dataset(), 0, **QUIET)
    algo.save("mopo.d3")
    Path("notes.txt").write_text("These are no weights.")
    for load in (d3rl.load_learnable, algo.load_model):
        with pytest.raises(ValueError, match=r"Use d3rl\.dynamics\.load"):
            load("dynamics.d3")
    with pytest.raises(ValueError, match=r"d3rl\.load_learnable"):
        d3rl.dynamics.load("mopo.d3")
    with pytest.raises(ValueError, match="not a model"):
        d3rl.dynamics.load("notes.txt")


def test_an_untrained_model_says_so():
    model = linear.config().create()
    calls = [("predict", X, ACTIONS), ("sample", X, ACTIONS), ("score", random_dataset())]
    for method, *arguments in [*calls, ("save", "model.d3")]:
        with pytest.raises(RuntimeError, match="Call its fit"):
            getattr(model, method)(*arguments)
    assert not Path("model.d3").exists()


@pytest.mark.parametrize(
    "settings",
    [{"n_elites": 8}, {"n_members": 0}, {"max_epochs": 0}, {"patience": 0}, {"hidden_units": [0]}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        DynamicsConfig(**settings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: random_dataset(discrete=True), "continuous actions"),
        (lambda: random_dataset(kind="image"), "not images"),
        (lambda: random_dataset(kind="dict"), "not images"),
        (lambda: MDPDataset(X, ACTIONS, X[:, 0], np.ones(200)), "No step .* next observation"),
        (lambda: random_dataset().episodes, "takes a dataset, not a list"),
    ],
)
def test_data_that_it_cannot_learn(make, message):
    with pytest.raises(ValueError, match=message):
        linear.fitted(make())


@pytest.mark.parametrize(
    ("x", "actions", "message"),
    [
        (X[0], ACTIONS[0], "add a batch axis"),
        (X[:, :1], ACTIONS, r"each of shape \(2,\)"),
        (X, X, r"actions, each of shape \(1,\)"),
        (X, ACTIONS[:3], "200 observations but 3 actions"),
        (X * np.nan, ACTIONS, "nan|NaN"),
        (X, ACTIONS * np.inf, "inf"),
    ],
)
def test_bad_inputs_of_a_prediction(x, actions, message):
    with pytest.raises(ValueError, match=message):
        linear.good_model().predict(x, actions)


def test_other_data_cannot_be_scored():
    with pytest.raises(ValueError, match=r"\(2,\) in the dynamics model but \(3,\) in the dataset"):
        linear.good_model().score(random_dataset())
    with pytest.raises(ValueError, match="size 1, not 2"):
        linear.good_model().score(MDPDataset(X, X, X[:, 0], np.arange(200) % 2))


def test_the_rounding_of_a_clock_is_not_taken_for_noise():
    clock = (0.1 * np.arange(300, dtype=np.float32))[:, None]
    data = d3rl.dataset.MDPDataset(clock, np.cos(clock), np.sin(clock), np.arange(300) == 299)
    drawn = linear.fitted(data).sample(np.zeros((50, 1)), np.zeros((50, 1)))
    assert np.unique(drawn.next_observations) == pytest.approx([0.1])
