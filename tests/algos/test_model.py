"""Prediction, configs, copying and extension."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import d3rl
from d3rl import ActionSpace, algos
from d3rl.dataset import MDPDataset
from d3rl.models import VectorEncoderFactory
from d3rl.preprocessing import MinMaxActionScaler, StandardObservationScaler
from tests.helpers import (
    ALGORITHMS,
    QUIET,
    CountingEnv,
    dataset_for,
    is_discrete,
    random_dataset,
    small,
    state_of,
)


def trained(name, **settings):
    algo = small(name, **settings)
    algo.fit(dataset_for(name), 4, **QUIET)
    return algo


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.predict(np.array([[0, 0, 0], [0, np.nan, 0]])), "nan in row 1"),
        (lambda a: a.sample_action(np.zeros(3)), "add a batch axis"),
        (lambda a: a.predict(np.zeros((2, 4))), r"each of shape \(3,\)"),
        (lambda a: a.predict({"x": np.zeros((2, 3))}), "must be an array"),
        (lambda a: a.predict_value(np.zeros((1, 3)), [0.9]), "whole numbers"),
        (lambda a: a.predict_value(np.zeros((1, 3)), [3]), "from 0 to 2"),
        (lambda a: a.predict_value(np.zeros((2, 3)), [0]), "2 observations but 1 actions"),
        (lambda a: a.fit(random_dataset(True, "tuple"), 1), "was built for observations"),
        (lambda a: a.fit(random_dataset(True).episodes, 1), "takes a dataset"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(trained("dqn"))


def test_what_a_model_cannot_do_is_named():
    with pytest.raises(RuntimeError, match="no networks yet"):
        small("dqn").predict(np.zeros((1, 3)))
    with pytest.raises(NotImplementedError, match="BC has no Q function"):
        trained("bc").predict_value(np.zeros((1, 3)), np.zeros((1, 2)))
    with pytest.raises(NotImplementedError, match="DQN has no policy"):
        trained("dqn").copy_policy_optim_from(trained("dqn"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: algos.DQNConfig(batch_size=0), "batch_size must be a whole number"),
        (lambda: algos.SACConfig(gamma=1.5), "gamma must be a number from 0 to 1"),
        (lambda: algos.IQLConfig(actor_learning_rate="1e-3"), "actor_learning_rate"),
        (lambda: algos.BCConfig(policy_type="random"), "deterministic, stochastic"),
        (lambda: algos.BCConfig(observation_scaler=StandardObservationScaler), "an instance of"),
        (lambda: algos.BCConfig(observation_scaler=MinMaxActionScaler()), "ObservationScaler"),
        (lambda: algos.CQLConfig(soft_q_backup=True, max_q_backup=True), "exclude each other"),
        (lambda: algos.DQNConfig(action_scaler=MinMaxActionScaler()).create(), "cannot be scaled"),
        (lambda: algos.DQNConfig().create("gpu"), "not a device"),
        (lambda: algos.DQNConfig().create("cuda:99").create_impl((1,), 2), "not available"),
        (lambda: algos.BCConfig().create("cuda:99").fit(random_dataset(), 1), "not available"),
        (lambda: algos.DQNConfig.deserialize('{"lr": 1}'), "no setting 'lr'"),
        (lambda: algos.DQNConfig.deserialize('{"n_critics": 1.5}'), "n_critics"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("device", "name"),
    [
        (False, "cpu:0"),
        (True, "cuda:0"),
        (1, "cuda:1"),
        ("cuda", "cuda"),
        ("mps:0", "mps:0"),
        (torch.device("cpu"), "cpu"),
    ],
)
def test_any_torch_device_is_accepted(device, name):
    assert algos.DQNConfig().create(device)._device == name


def test_predictions_pass_through_the_scalers():
    plain = trained("td3", observation_scaler=None, action_scaler=None)
    scalers = {
        "observation_scaler": StandardObservationScaler([1, 2, 3], [2, 2, 2], 0),
        "action_scaler": MinMaxActionScaler([0, 0], [10, 10]),
    }
    scaled = small("td3", **scalers)
    scaled.create_impl((3,), 2)
    scaled.copy_policy_from(plain), scaled.copy_q_function_from(plain)
    x, a = np.random.randn(4, 3), np.random.uniform(-1, 1, (4, 2))
    raw = 2 * x + [1, 2, 3]
    np.testing.assert_allclose(scaled.predict(raw), 5 * plain.predict(x) + 5, atol=1e-5)
    np.testing.assert_allclose(
        scaled.predict_value(raw, 5 * a + 5), plain.predict_value(x, a), atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "varies"), [("sac", True), ("iql", True), ("td3", False), ("dqn", False)]
)
def test_only_stochastic_policies_sample(name, varies):
    assert (len(np.unique(trained(name).sample_action(np.zeros((9, 3))), axis=0)) > 1) == varies


def test_each_model_fits_its_own_copy_of_a_scaler():
    config = algos.DQNConfig(observation_scaler=StandardObservationScaler())
    models = [config.create(), config.create()]
    for model, rows in zip(models, ([0, 2], [100, 102]), strict=True):
        model.fit(MDPDataset(rows, [0, 1], [0, 0], [0, 1]), 1, **QUIET)
    assert [model.observation_scaler.mean.item() for model in models] == [1, 101]
    assert not config.observation_scaler.built


@pytest.mark.parametrize("name", [n for n in ALGORITHMS if not is_discrete(n) and n != "fqe"])
def test_actions_out_of_the_policys_reach_get_a_warning(name):
    with pytest.warns(UserWarning, match="50.5.*MinMaxActionScaler"):
        small(name, action_scaler=None).fit(
            MDPDataset([0, 1], [50.5, 50.5], [0, 0], [0, 1]), 2, **QUIET
        )


def test_ambiguous_actions_train_either_kind():
    with pytest.warns(UserWarning, match="both accept"):
        dataset = MDPDataset([0, 1], [20.0, 30.0], [0, 0], [0, 1])
    for algo, size in ((small("bc", action_scaler=MinMaxActionScaler()), 1), (small("dqn"), 31)):
        algo.fit(dataset, 1, **QUIET)
        assert algo.action_size == size


def test_copies_take_buffers_along_and_reach_the_targets():
    encoder = VectorEncoderFactory([8], use_batch_norm=True)
    source, copy = trained("td3", encoder=encoder), trained("td3_plus_bc", encoder=encoder)
    for part in ("policy", "policy_optim", "q_function", "q_function_optim"):
        getattr(copy, f"copy_{part}_from")(source)
    theirs = state_of(source)
    for (module, *path), tensor in state_of(copy).items():
        assert torch.equal(tensor, theirs[(module.removeprefix("targ_"), *path)])
    copy.fit(random_dataset(), 2, **QUIET)
    torch.testing.assert_close(state_of(source), theirs, rtol=0, atol=0)
    with pytest.raises(ValueError, match="networks differ"):
        copy.copy_policy_from(trained("td3", hidden=(5,)))
    copy.reset_optimizer_states()
    assert not copy.impl.policy_optim.state and not copy.impl.q_function_optim.state


def test_frozen_networks_stay_as_they_are():
    algo = trained("sac")
    algo.impl.policy.requires_grad_(False)
    before = algo.predict(np.ones((1, 3)))
    algo.fit(random_dataset(), 2, **QUIET)
    np.testing.assert_array_equal(algo.predict(np.ones((1, 3))), before)


@dataclass(frozen=True)
class OwnModules(d3rl.Modules):
    net: torch.nn.Module
    optim: torch.optim.Optimizer


class OwnImpl(algos.QLearningAlgoImplBase):
    def inner_update(self, batch, grad_step):
        self.modules.optim.zero_grad()
        loss = (self.modules.net(batch.observations) - batch.rewards).square().mean()
        loss.backward()
        self.modules.optim.step()
        return {"loss": loss.detach()}

    def inner_predict_best_action(self, x):
        return torch.zeros(len(x), dtype=torch.long)

    inner_sample_action = inner_predict_best_action

    def inner_predict_value(self, x, action):
        return self.modules.net(x)[:, 0]


class Own(algos.QLearningAlgoBase):
    def inner_create_impl(self, observation_shape, action_size):
        net = torch.nn.Linear(observation_shape[0], 1)
        modules = OwnModules(net, torch.optim.SGD(net.parameters(), 0.1, momentum=0.5))
        self._impl = OwnImpl(observation_shape, action_size, modules, self._device)

    def get_action_type(self):
        return ActionSpace.BOTH


@dataclass
class OwnConfig(d3rl.base.LearnableConfig):
    def create(self, device=False, enable_ddp=False):
        return Own(self, device, enable_ddp)

    @staticmethod
    def get_type():
        return "own"


def test_a_users_algorithm_for_both_kinds_of_action():
    d3rl.base.register_learnable(OwnConfig)
    algo = OwnConfig().create()
    algo.fit(algo.collect(CountingEnv(), n_steps=9, show_progress=False), 100, show_progress=False)
    loaded = d3rl.load_learnable(algo.log_dir / "model_100.d3")
    assert loaded.predict_value([[0.0], [2.0]], [0, 1]) == pytest.approx([1, 3], abs=0.01)
    assert loaded.predict_value([[1.0]], [[0.5, 0.5]]) == pytest.approx([2], abs=0.01)
