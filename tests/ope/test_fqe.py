import numpy as np
import pytest

import d3rl
from d3rl.dataset import MDPDataset
from d3rl.metrics import InitialStateValueEstimationEvaluator
from d3rl.ope import FQE, DiscreteFQE, FQEConfig
from d3rl.preprocessing import (
    MinMaxActionScaler,
    MinMaxObservationScaler,
    StandardObservationScaler,
    StandardRewardScaler,
)
from tests.helpers import QUIET, assert_same_state, dataset_for, small

FAST = {"hidden": (32,), "learning_rate": 0.01, "batch_size": 64, "gamma": 1.0}


def two_steps(actions, pay):
    """From x = 100 to 99 or 101, where the episode pays and ends."""
    second = np.tile([99.0, 101.0], len(actions) // 4)
    x = np.stack([np.full_like(second, 100), second], axis=1).ravel()
    last = np.arange(len(x)) % 2
    return MDPDataset(x, actions, last * pay(x, actions), last)


@pytest.mark.parametrize(
    "scaler", [StandardObservationScaler([100], [-1]), MinMaxObservationScaler([99], [102])]
)
def test_the_policy_sees_raw_observations_through_its_own_scaler(scaler):
    """It picks 1 at 99 and 0 at 101, which is worth 1."""
    expert = MDPDataset([99.0, 101.0], [1, 0], [0, 0], [1, 1])
    policy = small("discrete_bc", observation_scaler=StandardObservationScaler(), **FAST)
    policy.fit(expert, 50, **QUIET)
    logs = two_steps(np.random.randint(2, size=400), lambda x, a: a == (x < 100))
    fqe = small("discrete_fqe", algo=policy, observation_scaler=scaler, **FAST)
    fqe.fit(logs, 400, **QUIET)
    assert InitialStateValueEstimationEvaluator()(fqe, logs) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("scaler", [None, MinMaxActionScaler([-20], [10])])
def test_the_policys_actions_are_in_the_units_of_the_logs(scaler):
    """It always plays 6, and an action pays a tenth of itself."""
    inputs = {"observation_scaler": StandardObservationScaler(), **FAST}
    policy = small("bc", action_scaler=MinMaxActionScaler([-10], [10]), **inputs)
    policy.fit(MDPDataset([99.0, 100, 101], [6.001] * 3, [0] * 3, [1] * 3), 100, **QUIET)
    logs = two_steps(np.random.uniform(-10, 10, 400), lambda x, a: a / 10)
    fqe = small("fqe", algo=policy, action_scaler=scaler, **inputs)
    fqe.fit(logs, 500, **QUIET)
    assert InitialStateValueEstimationEvaluator()(fqe, logs) == pytest.approx(0.6, abs=0.08)
    np.testing.assert_array_equal(fqe.predict([99.0]), policy.predict([99.0]))


def test_values_stay_in_the_units_of_the_scaled_rewards():
    logs, policy = MDPDataset([0, 1], [0, 0], [-1, -3], [1, 1]), small("discrete_random_policy")
    policy.build_with_dataset(logs)
    fqe = small("discrete_fqe", algo=policy, reward_scaler=StandardRewardScaler(), **FAST)
    fqe.fit(logs, 150, **QUIET)
    assert fqe.predict_value([0, 1], [0, 0]) == pytest.approx([1, -1], abs=0.02)


def rows_asked(name, n_steps, **options):
    """Of a policy with 57 rows of logs, in batches of 8. Two first calls test whether it draws."""
    dataset, policy, asked = dataset_for(name), small(name), []
    policy.build_with_dataset(dataset)
    predict = policy.predict
    policy.predict = lambda x: asked.append(len(x)) or predict(x)
    small("fqe", algo=policy).fit(dataset, n_steps, **options, **QUIET)
    return sum(asked[2:])


@pytest.mark.parametrize(
    ("name", "n_steps", "rows"),
    [("td3", 2, 2 * 8), ("td3", 40, 8 * 8 + 57), ("random_policy", 40, 40 * 8)],
)
def test_only_a_long_run_remembers_a_policy_that_draws_nothing(name, n_steps, rows):
    assert rows_asked(name, n_steps) == rows


def test_a_policy_that_keeps_changing_is_asked_for_its_batches_alone():
    def nudge(fqe, epoch, step):
        fqe.algo.copy_policy_from(fqe.algo)

    assert rows_asked("td3", 40, callback=nudge) == 40 * 8


def test_remembered_actions_train_as_fresh_ones_do():
    dataset, remembering, asking = dataset_for("fqe"), small("fqe"), small("fqe")
    asking.sample_batch = lambda data: data.sample_transition_batch(8)
    for fqe in (remembering, asking):
        fqe.fit(dataset, 20, seed=0, **QUIET)
    assert_same_state(remembering, asking, tolerance=1e-6)


def test_a_policy_that_changes_during_the_run_is_asked_again():
    dataset, fqe, other = dataset_for("fqe"), small("fqe"), small("td3")
    other.fit(dataset, 0, seed=5, **QUIET)
    fqe.fit(dataset, 20, **QUIET)
    fqe.algo.copy_policy_from(other)
    for _ in range(10):  # until it is remembered again
        fqe.update(fqe.sampler_for(dataset).sample(8))
    batch = fqe.sampler_for(dataset).sample(8)
    expected = other.predict(batch.next_observations)
    np.testing.assert_allclose(batch.extras["policy_next_actions"], expected, atol=1e-6)


def test_a_run_that_remembers_resumes_exactly():
    dataset, whole = dataset_for("fqe"), small("fqe")
    first, second = (small("fqe", algo=whole.algo) for _ in range(2))
    whole.fit(dataset, 20, seed=0, **QUIET)
    first.fit(dataset, 12, seed=0, show_progress=False)
    second.fit(dataset, 20, resume=first.log_dir, show_progress=False)
    assert_same_state(whole, second)


def test_a_run_resumes_only_with_its_own_policy():
    dataset, first, second = dataset_for("fqe"), small("fqe"), small("fqe")
    first.fit(dataset, 2, show_progress=False)
    second.algo.fit(dataset, 1, **QUIET)
    with pytest.raises(ValueError, match="the evaluated policy is another one"):
        second.fit(dataset, 4, resume=first.log_dir)


def test_logs_that_lack_the_policys_last_action_get_a_value_for_it():
    fqe = small("discrete_fqe")
    fqe.fit(MDPDataset(np.ones((4, 3)), [0, 1, 0, 1], np.ones(4), [0, 0, 0, 1]), 2, **QUIET)
    assert fqe.action_size == 3


def test_what_cannot_be_evaluated_is_refused():
    with pytest.raises(ValueError, match="DecisionTransformer is unsupported"):
        FQE(small("decision_transformer"), FQEConfig())
    with pytest.raises(ValueError, match="DiscreteFQE for discrete"):
        FQE(small("dqn"), FQEConfig())
    with pytest.raises(RuntimeError, match="DQN has no networks yet"):
        DiscreteFQE(small("dqn"), FQEConfig()).fit(dataset_for("dqn"), 1, **QUIET)
    with pytest.raises(ValueError, match=r"built for observations of shape \(3,\)"):
        small("fqe").fit(dataset_for("fqe", kind="tuple"), 1, **QUIET)
    assert d3rl.ope.DiscreteFQE(small("dqn"), FQEConfig()).impl is None


def test_a_batch_that_another_fqe_has_sampled_gets_this_policys_actions():
    dataset, policies = dataset_for("fqe"), [small("td3"), small("td3")]
    for seed, policy in enumerate(policies):
        policy.fit(dataset, 0, seed=seed, **QUIET)
    first, second, twin = (small("fqe", algo=policies[i]) for i in (0, 1, 1))
    for fqe in (first, second, twin):
        fqe.fit(dataset, 0, seed=0, **QUIET)
    batch = first.sample_batch(dataset)
    plain = d3rl.dataset.TransitionMiniBatch.from_transitions(list(batch.transitions))
    assert second.update(batch) == twin.update(plain) != first.update(batch)
