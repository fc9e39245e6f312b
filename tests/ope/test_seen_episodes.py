"""A policy is never judged on the episodes that it was trained on."""

import numpy as np
import pytest

import d3rl
from d3rl.dataset import MDPDataset
from d3rl.dataset.fingerprints import merged, seen_in_training
from tests.helpers import QUIET, CountingEnv, small

QUICK = {"estimators": ["wis"]}


@pytest.fixture(scope="module")
def noise():
    rng, n = np.random.default_rng(0), 400
    rows = rng.normal(size=(n, 5)), rng.integers(2, size=n), rng.normal(size=n), np.ones(n)
    return MDPDataset(*rows, extras={"propensity": np.full(n, 0.5)})


def trained_on(dataset, n_steps=1):
    algo = small("dqn", hidden=[64], learning_rate=0.02, batch_size=256)
    algo.fit(dataset, n_steps, **QUIET)
    return algo


def test_luck_that_was_learned_by_heart_gives_no_verdict(noise):
    trained_on(noise, 200).save("m.d3")
    report = d3rl.ope.evaluate("m.d3", noise, **QUICK)
    assert report["wis"].difference.low > 0 and not report["wis"].reliable
    assert "was trained on these episodes" in str(report) and "looks better" not in str(report)


def test_a_loop_of_ones_own_has_seen_the_dataset_of_its_build(noise):
    algo = small("dqn")
    algo.build_with_dataset(noise)
    algo.update(noise.sample_transition_batch(4))
    assert "was trained on these episodes" in str(d3rl.ope.evaluate(algo, noise, **QUICK))


def test_a_fit_has_seen_only_its_own_dataset(noise):
    train, held_out = noise.split(0.5)
    algo = small("dqn")
    algo.build_with_dataset(noise)
    algo.fit(train, 1, **QUIET)
    assert "train" not in str(d3rl.ope.evaluate(algo, held_out, **QUICK))


def test_a_report_tells_of_a_model_without_a_record(noise):
    algo = small("dqn")
    algo.create_impl((5,), 2)
    algo.update(noise.sample_transition_batch(4))
    assert "no record of its training episodes" in str(d3rl.ope.evaluate(algo, noise, **QUICK))


def test_the_episodes_that_were_seen_are_left_out(noise):
    train, held_out = noise.split(0.5)
    algo = trained_on(train)
    whole, apart = (d3rl.ope.evaluate(algo, logs, **QUICK) for logs in (noise, held_out))
    assert (whole.n_episodes, whole["wis"], whole["wis"].reliable) == (200, apart["wis"], True)
    assert "The 200 episodes that were used in training are left out." in whole.warnings


def test_a_ranking_uses_the_episodes_that_none_has_seen(noise):
    first, rest = noise.split(0.75)
    policies = [trained_on(first), trained_on(rest.split(0.5)[0])]
    ranking = d3rl.ope.rank(policies, noise, estimator="wis")
    assert [candidate.report.n_episodes for candidate in ranking] == [150, 150]


def test_an_evaluator_that_is_given_the_training_data_says_so(noise):
    evaluators = {"score": d3rl.ope.OffPolicyEvaluator(noise, "wis")}
    with pytest.warns(UserWarning, match="trained on these episodes"):
        small("dqn").fit(noise, 1, evaluators=evaluators, **QUIET)


def test_what_was_seen_follows_the_weights(noise):
    first, second = noise.split(0.5)
    trained_on(first).save_model("m.pt")
    loaded, copied = small("dqn", hidden=[64]), small("dqn", hidden=[64])
    loaded.load_model("m.pt")
    loaded.fit(second, 1, **QUIET)
    copied.build_with_dataset(noise)
    copied.copy_q_function_from(loaded)
    assert not d3rl.ope.evaluate(copied, noise, **QUICK)["wis"].reliable


def test_an_online_run_has_seen_its_buffer():
    algo, buffer = small("dqn"), d3rl.dataset.create_infinite_replay_buffer(env=CountingEnv())
    algo.fit_online(CountingEnv(), buffer, n_steps=30, **QUIET)
    assert "was trained on" in d3rl.ope.evaluate(algo, buffer, **QUICK)["wis"].reason


@pytest.mark.parametrize("n_kinds", [12, 300, 5000, 10**5])
def test_episodes_that_are_equal_by_chance_are_not_taken_for_seen(n_kinds):
    rng = np.random.default_rng(0)
    for _ in range(20):
        trained, fresh = rng.integers(n_kinds, size=(2, 2000))
        assert not seen_in_training(fresh, trained).any()
        assert seen_in_training(trained[::-1], trained).all()
        if n_kinds >= 5000:
            assert seen_in_training(np.r_[fresh, trained], trained).sum() == 2000


def test_an_episode_that_two_datasets_share_counts_once():
    assert merged(np.array([5, 7, 7]), np.array([7, 1, 5, 5])).tolist() == [5, 7, 7, 1, 5]
