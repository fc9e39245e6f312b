"""What MOPO and COMBO share: the model, the rollouts in it, and the batches that hold them."""

import copy
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import d3rl
from d3rl.algos.model_based.rollouts import IMAGINED, UNCERTAINTY, imagine
from d3rl.dataset import MDPDataset, MultiStepTransitionPicker
from d3rl.dynamics import Dynamics
from d3rl.preprocessing import (
    MinMaxActionScaler,
    MultiplyRewardScaler,
    StandardObservationScaler,
)
from tests.dynamics import linear
from tests.helpers import (
    QUIET,
    SamplingEnv,
    assert_same_state,
    assert_trees_equal,
    losses,
    random_dataset,
    small,
)

X, ACTIONS = linear.inputs(200)
both = pytest.mark.parametrize("name", ["mopo", "combo"])


@cache
def logs():
    return linear.dataset(100)


def created(name="mopo", dynamics=None, termination=None, **settings):
    rounds = {"n_rollouts": 50, "rollout_length": 2, "rollout_interval": 3, "n_kept_rounds": 2}
    config = replace(small(name).config, dynamics=linear.config(), **rounds | settings)
    return config.create(dynamics=dynamics, termination=termination)


def ready(name="mopo", n_steps=0, **settings):
    """With the good model of the linear system, and batches of one logged row and 500 others."""
    algo = created(name, linear.good_model(), **{"batch_size": 501, "real_ratio": 0} | settings)
    algo.fit(logs(), n_steps, seed=0, **QUIET)
    return algo


def past_the_middle(x, action, following):
    return following[:, 0] > 0


def as_set(rows):
    return {tuple(row) for row in np.asarray(rows, np.float32).tolist()}


def logged_states():
    return as_set([episode.observations[0] for episode in logs().episodes])


@pytest.mark.parametrize(
    ("ratio", "size", "n_logged"), [(0.05, 256, 13), (0.07, 100, 7), (0, 8, 1), (1, 8, 8)]
)
def test_a_batch_has_logged_rows_and_then_imagined_ones(ratio, size, n_logged):
    batch = ready(real_ratio=ratio, batch_size=size).sample_batch(logs())
    is_imagined = np.arange(size) >= n_logged
    logged_actions = as_set([episode.actions[0] for episode in logs().episodes])
    assert [tuple(a) not in logged_actions for a in batch.actions.tolist()] == is_imagined.tolist()
    assert batch.extras[IMAGINED].ravel().tolist() == is_imagined.tolist()
    assert (batch.extras[UNCERTAINTY].ravel() > 0).tolist() == is_imagined.tolist()
    assert (batch.intervals == 1).all()
    np.testing.assert_allclose([t.reward for t in batch.transitions], batch.rewards, rtol=1e-6)


def test_imagined_steps_are_the_models_in_raw_units():
    scalers = {
        "observation_scaler": StandardObservationScaler(np.full(2, 5.0), np.full(2, 0.1)),
        "reward_scaler": MultiplyRewardScaler(multiplier=100),
    }
    batch = ready(rollout_length=1, **scalers).sample_batch(logs())
    x, actions = batch.observations[1:], batch.actions[1:]
    expected = linear.good_model().predict(x, actions)
    assert as_set(x) <= logged_states()
    assert abs(batch.next_observations[1:] - expected.next_observations).mean() < 0.1
    assert abs(batch.rewards[1:, 0] - linear.reward(x, actions)).mean() < 0.1
    np.testing.assert_allclose(batch.extras[UNCERTAINTY][1:, 0], expected.uncertainties, rtol=1e-4)


def test_imagined_actions_are_the_policys_through_the_scalers():
    algo = ready(
        rollout_length=1,
        observation_scaler=StandardObservationScaler(np.full(2, 0.5), np.full(2, 0.2)),
        action_scaler=MinMaxActionScaler(np.array([-1.0]), np.array([3.0])),
    )
    for policy in (algo.impl.policy, algo.impl.policy_of(0)):
        torch.nn.init.constant_(policy._logstd.bias, -100)  # as little noise as there can be
    batch = algo.sample_batch(logs())
    np.testing.assert_allclose(batch.actions[1:], algo.predict(batch.observations[1:]), atol=0.06)
    assert batch.actions[1:].std() > 0.2


def test_the_first_round_follows_a_policy_that_was_copied_in():
    teacher, algo = small("sac"), created(dynamics=linear.good_model(), batch_size=200)
    for model in (teacher, algo):
        model.build_with_dataset(logs())
    torch.nn.init.constant_(teacher.impl.policy._mu.bias, 10)
    algo.copy_policy_from(teacher)
    algo.fit(logs(), 0, **QUIET)
    assert np.median(algo.sample_batch(logs()).actions[100:]) > 0.99


def test_a_round_has_the_policy_of_its_start_and_only_the_latest_are_kept():
    """Before each update, the policy is made to take only the action step / 20."""
    algo, seen = ready(n_kept_rounds=2, rollout_interval=3, actor_learning_rate=0), []
    policy = algo.impl.policy
    for step in range(13):
        for layer, bias in ((policy._mu, np.arctanh(step / 20)), (policy._logstd, -100)):
            torch.nn.init.zeros_(layer.weight)
            torch.nn.init.constant_(layer.bias, bias)
        batch = algo.sample_batch(logs())
        seen.append(set(np.round(20 * batch.actions[1:, 0]).tolist()))
        algo.update(batch)
    assert seen[6:] == [{2, 5}] * 3 + [{5, 8}] * 3 + [{8, 11}]


def test_a_rollout_goes_on_from_its_own_steps_until_it_terminates():
    starts = np.array([[-0.9, 0], [-0.25, 0], [0.5, 0]], np.float32)
    steps = imagine(linear.good_model(), lambda x: np.ones((len(x), 1)), starts, 9, past_the_middle)
    # Each step moves the first number by about 0.5.
    assert steps.terminals.ravel().tolist() == [0, 1, 1, 1]
    assert_trees_equal(steps.observations, np.concatenate([starts, steps.next_observations[:1]]))


def test_a_rollout_has_its_length_and_steps_far_off_the_data_are_left_out():
    starts = np.array([[0, 0], [1e4, 0]], np.float32)
    steps = imagine(
        linear.good_model(), lambda x: 0 * x[:, :1], starts, 4, lambda x, *_: x[:, 0] * 0
    )
    assert len(steps.actions) == 4
    assert abs(steps.next_observations).max() < 1


def test_a_model_of_other_data_is_an_error():
    far = linear.dataset(20, shown=lambda x: x + 1e4)
    with pytest.raises(ValueError, match="far off the data"):
        created(dynamics=linear.good_model()).fit(far, 1, **QUIET)


def test_termination_is_learned_unless_there_is_a_rule():
    algo = ready(n_rollouts=500)
    batch = algo.sample_batch(logs())
    ends = batch.terminals[1:, 0] == 1
    assert (ends == (batch.observations[1:, 1] > linear.EDGE)).mean() > 0.93
    assert ends.mean() > 0.1

    algo.termination = past_the_middle
    batch = algo.sample_batch(logs())
    assert_trees_equal(batch.terminals[1:, 0] == 1, batch.next_observations[1:, 0] > 0)


@pytest.mark.parametrize("rule", [lambda *_: False, lambda x, *_: x > 0, lambda x, *_: x[:, 0]])
def test_a_rule_must_give_a_boolean_for_each_row(rule):
    with (
        mock.patch.object(Dynamics, "fit", side_effect=AssertionError("that is the long part")),
        pytest.raises(ValueError, match="a boolean for each of its 50 rows"),
    ):
        created(termination=rule).fit(logs(), 1, **QUIET)


def test_a_rule_that_never_ends_a_rollout_is_pointed_out():
    with pytest.warns(UserWarning, match="no rollout does"):
        created(termination=lambda x, *_: x[:, 0] > 1e6).fit(logs(), 1, **QUIET)


@pytest.mark.parametrize(
    ("seed", "rule", "message"), [(1, None, "another one"), (0, past_the_middle, "a termination")]
)
def test_a_run_resumes_only_with_its_own_model_and_rule(seed, rule, message):
    first = created(dynamics=linear.fitted(logs()))
    first.fit(logs(), 1, show_progress=False)
    other = created(dynamics=linear.fitted(logs(), seed), termination=rule)
    with pytest.raises(ValueError, match=message):
        other.fit(logs(), 2, resume=first.log_dir, show_progress=False)
    created(dynamics=linear.fitted(logs())).fit(logs(), 2, resume=first.log_dir, **QUIET)


@pytest.mark.parametrize("rule", [past_the_middle, None])
def test_a_loaded_model_acts_but_needs_its_rule_to_train(rule):
    algo = created(termination=past_the_middle)
    algo.fit(logs(), 1, **QUIET)
    algo.save("first.d3")
    d3rl.load_learnable("first.d3").save("second.d3")
    loaded = d3rl.load_learnable("second.d3")
    assert_trees_equal(loaded.predict(X), algo.predict(X))
    for train in (lambda: loaded.fit(logs(), 1, **QUIET), lambda: loaded.sample_batch(logs())):
        with pytest.raises(ValueError, match=r"Set algo\.termination"):
            train()
    loaded.termination = rule
    loaded.fit(logs(), 1, **QUIET)
    assert loaded.grad_step == 2


@both
def test_a_given_model_is_used_as_it_is(name):
    model = linear.fitted(logs(), hidden_units=[5, 5])
    before = model.predict(X, ACTIONS)
    algo = created(name, model)
    with mock.patch.object(Dynamics, "fit", side_effect=AssertionError):
        algo.fit(logs(), 4, **QUIET)
    algo.save("algo.d3")
    assert_trees_equal(model.predict(X, ACTIONS), before)
    model.fit(logs(), seed=5, show_progress=False)
    for owner in (algo, d3rl.load_learnable("algo.d3")):
        assert_trees_equal(owner.dynamics.predict(X, ACTIONS), before)


def test_a_given_model_must_fit_the_data():
    algo = created(dynamics=linear.good_model())
    with pytest.raises(ValueError, match=r"\(2,\) in the dynamics model"):
        algo.fit(random_dataset(), 1, **QUIET)
    with pytest.raises(ValueError, match="size 1, not 2"):
        algo.fit(MDPDataset(X, X, X[:, 0], np.arange(200) % 2), 1, **QUIET)
    algo.fit(logs(), 1, **QUIET)
    assert algo.grad_step == 1


def test_what_create_refuses():
    with pytest.raises(ValueError, match="Its settings go into the config"):
        created(dynamics=linear.config())
    with pytest.raises(RuntimeError, match="not trained yet"):
        created(dynamics=linear.config().create())
    with pytest.raises(ValueError, match="termination is a function"):
        created(termination="hopper")


def test_a_rule_that_is_set_later_is_checked_too():
    with pytest.raises(ValueError, match="termination is a function"):
        created().termination = "hopper"


def test_the_first_fit_trains_the_model_and_later_ones_keep_it():
    algo = created()
    algo.build_with_dataset(logs())
    with pytest.raises(RuntimeError, match="n_steps may be 0"):
        algo.dynamics.predict(X, ACTIONS)
    algo.fit(logs(), 0, **QUIET)
    before = algo.dynamics.predict(X, ACTIONS)
    algo.dynamics.save("dynamics.d3")
    with pytest.raises(RuntimeError, match="belongs to its algorithm"):
        algo.dynamics.fit(logs(), show_progress=False)
    algo.fit(linear.dataset(20, seed=5), 4, **QUIET)
    for model in (algo.dynamics, d3rl.dynamics.load("dynamics.d3")):
        assert_trees_equal(model.predict(X, ACTIONS), before)


@both
@pytest.mark.parametrize("rule", [None, past_the_middle])
def test_a_run_resumes_exactly_in_the_middle_of_a_late_round(name, rule):
    def trained(folder, n_steps):
        Path(folder).mkdir(exist_ok=True)
        algo = created(name, termination=rule, actor_learning_rate=0.05)
        history = algo.fit(logs(), n_steps, 10, seed=1, resume=folder, show_progress=False)
        return algo, losses(history[-1][1])

    whole, expected = trained("whole", 17)
    trained("parts", 10)
    resumed, found = trained("parts", 17)
    assert found == expected
    assert_same_state(resumed, whole)


def test_a_copy_trains_as_the_original_does():
    algo = ready(n_steps=7, actor_learning_rate=0.05)
    twin = copy.deepcopy(algo)
    for model in (algo, twin):
        model.fit(logs(), 3, seed=1, **QUIET)
    assert_same_state(twin, algo)


def test_the_penalty_is_larger_off_the_data():
    """On average over all directions. In some it is not, as it is mostly the learned noise."""

    def penalty(reach):
        data = linear.dataset(100, shown=lambda x: reach * x)
        settings = {"batch_size": 200, "n_rollouts": 200, "rollout_length": 1}
        algo = created(dynamics=linear.good_model(), **settings)
        return algo.fit(data, 1, seed=0, **QUIET)[0][1]["penalty"]

    assert penalty(10) > 1.1 * penalty(1)


def test_logged_rows_keep_their_several_steps_under_a_reward_scaler():
    data = random_dataset(transition_picker=MultiStepTransitionPicker(3, 0.99))
    shifted = d3rl.preprocessing.ConstantShiftRewardScaler(shift=10)
    algo = created(batch_size=40, real_ratio=0.5, reward_scaler=shifted)
    algo.fit(data, 0, **QUIET)
    batch = algo.sample_batch(data)
    assert (batch.intervals[:20].max(), batch.intervals[20:].max()) == (3, 1)
    expected = batch.rewards + 10 * (1 - 0.99**batch.intervals) / 0.01
    np.testing.assert_allclose(algo.data_interface.tensors(batch).rewards, expected, rtol=1e-4)


@both
def test_update_refuses_a_batch_without_rollouts(name):
    with pytest.raises(ValueError, match="what its sample_batch gives"):
        ready(name).update(logs().sample_transition_batch(8))


def test_online_training_needs_logs_or_a_model():
    env = SamplingEnv(Box(-1, 1, (2,)), Box(-1, 1, (1,)))
    with pytest.raises(ValueError, match="The dynamics need logs"):
        created().fit_online(env, n_steps=20, **QUIET)
    with_logs, with_model = created(), created(dynamics=linear.good_model())
    with_logs.fit_online(env, linear.dataset(20), n_steps=5, **QUIET)
    with_model.fit_online(env, n_steps=15, update_start_step=10, **QUIET)
    assert (with_logs.grad_step, with_model.grad_step) == (5, 5)
