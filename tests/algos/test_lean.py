"""``predict`` on one row, in NumPy, against the same row in a batch, which torch works out."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch

from d3rl.models import IQNQFunctionFactory, VectorEncoderFactory
from d3rl.preprocessing import MinMaxActionScaler, StandardObservationScaler
from tests.algos.test_contract import SAMPLE_IN_PREDICT
from tests.helpers import (
    MODELS,
    QUIET,
    TRANSFORMERS,
    dataset_for,
    is_discrete,
    needs_torchscript,
    small,
)

X = 3 * np.random.default_rng(0).normal(size=(30, 3))
REPEATABLE = [
    n for n in MODELS if n not in (*SAMPLE_IN_PREDICT, *TRANSFORMERS) and "random" not in n
]


def trained(name, **settings):
    scalers = {"observation_scaler": StandardObservationScaler(np.ones(3), np.arange(1.0, 4))}
    if not is_discrete(name):
        scalers["action_scaler"] = MinMaxActionScaler(np.array([-1.0, -2]), np.array([5.0, 3]))
    algo = small(name, **scalers | {"n_critics": 2} | settings)
    algo.fit(dataset_for(name), 3, seed=0, **QUIET)
    return algo


def assert_rows_agree(algo):
    one_by_one, together = np.concatenate([algo.predict(x[None]) for x in X]), algo.predict(X)
    assert (one_by_one.dtype, one_by_one.shape) == (together.dtype, together.shape)
    np.testing.assert_allclose(one_by_one, together, atol=1e-5)


@pytest.mark.parametrize("name", REPEATABLE)
def test_one_row_is_as_in_a_batch(name):
    assert_rows_agree(trained(name))


@pytest.mark.parametrize("name", ["bc", "dqn", "discrete_cql", "discrete_bc", "td3", "iql", "sac"])
def test_the_usual_policies_need_no_torch(name):
    algo = trained(name)
    with mock.patch.object(torch.nn.Linear, "forward", side_effect=AssertionError):
        assert len(algo.predict(X[:1])) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": VectorEncoderFactory([8, 8], "tanh", dropout_rate=0.5)},
        {"encoder": VectorEncoderFactory([8], use_batch_norm=True)},
        {"encoder": VectorEncoderFactory([8], "swish", use_layer_norm=True)},
        {"q_func_factory": IQNQFunctionFactory(n_quantiles=4, n_greedy_quantiles=4)},
    ],
)
@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_other_networks(name, settings):
    assert_rows_agree(trained(name, **settings))


def replace_the_weights(algo):
    weights = list(algo.impl.policy.parameters())
    torch.nn.utils.vector_to_parameters(torch.randn(sum(w.numel() for w in weights)), weights)


@pytest.mark.parametrize(
    "change",
    [
        replace_the_weights,
        lambda algo: algo.fit(dataset_for("td3"), 20, **QUIET),
        lambda algo: setattr(algo.impl.policy, "_fc", torch.nn.Linear(8, 2)),
        lambda algo: algo.impl.policy._encoder.register_forward_hook(lambda _, x, y: -y),
        lambda algo: setattr(algo.impl.policy._fc, "forward", lambda x: x[:, :2]),
        lambda algo: setattr(algo.impl, "inner_predict_best_action", lambda x: x[:, :2]),
        lambda algo: algo.observation_scaler.mean.fill(5),
    ],
)
def test_it_follows_every_change_to_the_model(change):
    algo = trained("td3")
    before, twin = algo.predict(X[:1]), copy.deepcopy(algo)
    change(algo)
    assert not np.allclose(algo.predict(X[:1]), before)
    assert_rows_agree(algo)
    np.testing.assert_array_equal(twin.predict(X[:1]), before)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_a_row_that_is_not_finite_is_refused(value):
    with pytest.raises(ValueError, match="not finite"):
        trained("td3").predict(np.array([[0, value, 0]]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("scripted", [pytest.param(True, marks=needs_torchscript), False])
def test_dropout_that_is_added_after_the_build_is_off_in_predict(scripted):
    wrap = torch.jit.script if scripted else lambda layer: layer
    algo = trained("td3")
    algo.impl.policy._encoder._layers.append(wrap(torch.nn.Dropout(0.5)))
    assert_rows_agree(algo)
