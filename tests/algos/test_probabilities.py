"""What a policy tells: ``q_values``, ``action_probabilities`` and ``log_prob``."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

import d3rl
from d3rl.dataset import MDPDataset
from d3rl.models import IQNQFunctionFactory, VectorEncoderFactory
from d3rl.preprocessing import MinMaxActionScaler
from tests.helpers import QUIET, small

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
GREEDY = ["dqn", "double_dqn", "nfq", "discrete_cql", "discrete_bcq"]


def built(name, size=3, **settings):
    algo = small(name, **settings)
    algo.create_impl((3,), size)
    return algo


def with_output(layer, values):
    layer.weight.data.zero_()
    layer.bias.data.copy_(torch.tensor(values))


def gaussian(name, mu, std, **settings):
    algo = built(name, len(mu), **settings)
    with_output(algo.impl.policy._mu, mu)
    with_output(algo.impl.policy._logstd, np.log(std))
    return algo


def log_prob(algo, actions):
    return algo.log_prob(np.zeros((len(actions), 3)), np.array(actions))


@dataclass
class ExponentialScaler(MinMaxActionScaler):
    """Raw actions are exp(a0) and exp(a0) + 2 * a1."""

    def transform(self, x):
        return torch.stack([x[:, 0].log(), (x[:, 1] - x[:, 0]) / 2], dim=1)

    def reverse_transform(self, x):
        return torch.stack([x[:, 0].exp(), x[:, 0].exp() + 2 * x[:, 1]], dim=1)


@pytest.mark.parametrize("name", [*GREEDY, "discrete_sac", "discrete_fqe"])
def test_q_values_are_predict_value_at_each_action(name):
    encoder = VectorEncoderFactory([8], dropout_rate=0.5)
    algo = built(name, n_critics=2, q_func_factory=IQNQFunctionFactory(), encoder=encoder)
    found = algo.q_values(X)
    each = [algo.predict_value(X, np.full(len(X), action)) for action in range(3)]
    np.testing.assert_allclose(found, np.stack(each, axis=1), atol=1e-6)


@pytest.mark.parametrize("name", [*GREEDY, "discrete_fqe"])
def test_a_greedy_policy_is_sure_of_its_prediction(name):
    algo = built(name)
    best = algo.predict(X)
    np.testing.assert_array_equal(algo.action_probabilities(X), np.eye(3)[best])
    assert (algo.log_prob(X, best) == 0).all()
    assert (algo.log_prob(X, (best + 1) % 3) == -np.inf).all()


@pytest.mark.parametrize("name", ["discrete_sac", "discrete_bc"])
def test_probabilities_are_the_policy_networks(name):
    algo, logits = built(name), [1.0, 2.0, -900.0]
    with_output(algo.impl.policy._fc, logits)
    np.testing.assert_allclose(algo.action_probabilities(X)[0], special.softmax(logits), 1e-6)
    np.testing.assert_allclose(algo.action_probabilities(X).sum(1), 1, rtol=1e-14)
    np.testing.assert_allclose(log_prob(algo, [0, 1, 2]), special.log_softmax(logits), 1e-6)
    masks = [[1, 0, 1], [0, 0, 1]]
    assert algo.action_probabilities(X[:2], masks).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert algo.log_prob(X[:2], [1, 2], masks).tolist() == [-np.inf, 0]


def test_the_random_policy_is_uniform_over_what_is_allowed():
    algo = built("discrete_random_policy")
    found = algo.action_probabilities(X[:2], [[1, 1, 1], [1, 0, 1]])
    np.testing.assert_allclose(found, [[1 / 3] * 3, [0.5, 0, 0.5]], rtol=1e-14)
    drawn = algo.predict(np.zeros((4000, 3)), np.tile([1, 0, 1], (4000, 1)))
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.5, 0, 0.5], atol=0.03)


@pytest.mark.parametrize("name", ["crr", "bc"])
def test_a_gaussians_density_is_in_raw_units_and_ignores_clamping(name):
    scaler = MinMaxActionScaler(minimum=[0, -1], maximum=[10, 0])
    algo = gaussian(name, [0.3, -1.0], [0.5, 0.2], action_scaler=scaler, policy_type="stochastic")
    actions = [[4, -0.7], [0, 0], [10, -1], [12, -0.5]]
    truth = stats.norm([5, -0.5] + np.tanh([0.3, -1.0]) * [5, 0.5], [2.5, 0.1])
    np.testing.assert_allclose(log_prob(algo, actions), truth.logpdf(actions).sum(1), 1e-5)


@pytest.mark.parametrize("name", ["sac", "cql", "bear"])
def test_a_squashed_density_integrates_to_the_chance_of_its_samples(name):
    algo = gaussian(name, [0.4], [0.6], action_scaler=MinMaxActionScaler([2], [8]))
    grid = np.linspace(2, 8, 2001)
    mass = integrate.cumulative_trapezoid(np.exp(log_prob(algo, grid)), grid, initial=0)
    with np.errstate(divide="ignore"):
        truth = stats.norm(0.4, 0.6).cdf(np.arctanh((grid - 5) / 3))
    np.testing.assert_allclose(mass, truth, atol=1e-4)
    drawn = algo.sample_action(np.zeros((4000, 3)))[:, 0]
    assert stats.kstest(drawn, lambda a: np.interp(a, grid, mass)).pvalue > 0.01


def test_a_squashed_density_on_and_beyond_the_bounds():
    edge = np.arctanh(1 - 1e-5)
    truth = np.array([stats.norm(1, 2).logsf(edge), stats.norm(1, 2).logcdf(-edge)]) - np.log(1e-5)
    found = log_prob(gaussian("sac", [1.0], [2.0]), [1, -1, 1.1])
    np.testing.assert_allclose(found, [*truth, -np.inf], atol=0.01)
    # A saturated policy finds its own action likely.
    saturated = gaussian("sac", [12.0], [0.01])
    assert saturated.log_prob(X, saturated.sample_action(X)) == pytest.approx(np.log(1e5))
    assert -np.inf < log_prob(saturated, [-1]) < -1000


def test_the_random_policys_densities():
    scaler = MinMaxActionScaler(minimum=[0, 7, -1], maximum=[10, 7, 3])  # one dimension is constant
    actions = np.array([[3, 7, 0], [0, 7, 3], [11, 7, 0]])
    uniform = built("random_policy", action_scaler=scaler)
    np.testing.assert_allclose(np.exp(log_prob(uniform, actions)), [1 / 40, 1 / 40, 0], 1e-5)
    normal = built("random_policy", action_scaler=scaler, distribution="normal", normal_std=0.5)
    truth = stats.norm([5, 1], [2.5, 1]).logpdf(actions[:, ::2]).sum(1)
    np.testing.assert_allclose(log_prob(normal, actions), truth, 1e-5)


def test_a_users_scaler_may_bend_and_mix_the_dimensions():
    algo = gaussian("crr", [0.0, 0.0], [0.3, 0.4], action_scaler=ExponentialScaler([0], [1]))
    first, second = np.array([0.5, 1.0, 2.0]), np.array([1.0, 0.2, 2.5])
    truth = stats.lognorm(0.3).logpdf(first) + stats.norm(first, 0.8).logpdf(second)
    np.testing.assert_allclose(log_prob(algo, np.c_[first, second]), truth, 1e-5)

    algo.action_scaler.reverse_transform = lambda x: torch.tensor(x.detach().numpy())
    with pytest.raises(NotImplementedError, match="slope of ExponentialScaler"):
        log_prob(algo, [[1, 1]])


@pytest.mark.parametrize("name", ["td3", "bc", "bcq", "plas", "fqe"])
def test_a_policy_without_a_density_says_so(name):
    with pytest.raises(NotImplementedError, match="no density.*Use predict"):
        log_prob(built(name, 2), [[0, 0]])


def test_calls_that_have_no_meaning():
    with pytest.raises(NotImplementedError, match="continuous. Use predict_value"):
        built("sac").q_values(X)
    with pytest.raises(NotImplementedError, match="continuous. Use log_prob"):
        built("sac").action_probabilities(X)
    with pytest.raises(NotImplementedError, match="no Q function. Use action_probabilities"):
        built("discrete_bc").q_values(X)
    with pytest.raises(ValueError, match="from 0 to 2"):
        log_prob(built("discrete_bc"), [-1])
    with pytest.raises(ValueError, match='need policy_type="stochastic"'):
        d3rl.algos.BCConfig(maximum_likelihood=True)


def cloned(name, states, actions, **settings):
    n = len(states)
    algo = small(name, (16,), batch_size=512, learning_rate=0.01, **settings)
    dataset = MDPDataset(states, actions, np.zeros(n), np.arange(n) % 100 == 99)
    algo.fit(dataset, 250, seed=0, **QUIET)
    algo.save("model.d3")
    return d3rl.load_learnable("model.d3")


def test_discrete_bc_recovers_known_probabilities():
    truth = np.array([[0.8, 0.15, 0.05], [0.1, 0.3, 0.6]])
    actions = np.concatenate([np.repeat(range(3), (1000 * row).astype(int)) for row in truth])
    states, both = np.repeat([0.0, 1.0], 1000), np.array([0.0, 1.0])
    algo = cloned("discrete_bc", states, actions, maximum_likelihood=True, sample_actions=True)
    np.testing.assert_allclose(algo.action_probabilities(both), truth, atol=0.04)
    drawn = algo.sample_action(np.ones(4000))
    np.testing.assert_allclose(np.bincount(drawn) / 4000, truth[1], atol=0.05)
    algo.config.sample_actions = False
    assert set(algo.sample_action(np.ones(100))) == {2}


def test_bc_recovers_a_known_spread():
    states = np.repeat([0, 1], 1000)
    means, spreads = np.array([20.0, 26.0]), np.array([0.5, 2.0])
    actions = np.random.default_rng(0).normal(means[states], spreads[states])
    options = {"policy_type": "stochastic", "maximum_likelihood": True, "sample_actions": True}
    algo = cloned("bc", states * 1.0, actions, action_scaler=MinMaxActionScaler(), **options)
    drawn = algo.sample_action(np.repeat([0.0, 1.0], 4000)).reshape(2, -1)
    np.testing.assert_allclose(drawn.mean(1), means, atol=0.25)
    np.testing.assert_allclose(drawn.std(1), spreads, rtol=0.12)
    algo.config.sample_actions = False
    np.testing.assert_array_equal(algo.sample_action(states), algo.predict(states))
