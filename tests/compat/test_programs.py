"""Things that programs written for d3rlpy do, and that d3rl's own manual would not suggest."""

# ruff: noqa: RUF009

import dataclasses
import json
import math

import gym
import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import d3rl
from d3rl.dataset import BasicTransitionPicker, MDPDataset, create_infinite_replay_buffer
from d3rl.models import DefaultEncoderFactory, MeanQFunctionFactory, VectorEncoderFactory
from d3rl.optimizers import AdamFactory
from tests.helpers import (
    QUIET,
    CountingEnv,
    assert_same_state,
    episode,
    needs_torchscript,
    random_dataset,
    small,
)


class Head(d3rl.algos.QLearningAlgoBase):
    """Holds a model, and never calls the base's ``__init__``."""

    def __init__(self, base_policy):
        self.base_policy = base_policy

    def predict(self, x):
        return self.base_policy.predict(x)

    def get_action_type(self):
        return self.base_policy.get_action_type()


@pytest.mark.parametrize(("name", "fqe"), [("dqn", "discrete_fqe"), ("td3", "fqe")])
def test_fqe_of_a_wrapper_is_fqe_of_the_model_in_it(name, fqe):
    dataset, policy = random_dataset(discrete=name == "dqn"), small(name)
    policy.fit(dataset, 3, seed=0, **QUIET)
    wrapped, plain = small(fqe, algo=Head(policy)), small(fqe, algo=policy)
    wrapped.fit(dataset, 5, seed=0, show_progress=False)  # this also saves the model
    plain.fit(dataset, 5, seed=0, **QUIET)
    assert_same_state(wrapped, plain, tolerance=1e-6)
    x = dataset.episodes[0].observations
    np.testing.assert_array_equal(wrapped.predict(x), policy.predict(x))


def test_evaluating_in_the_training_env_spoils_no_training_episode():
    env = CountingEnv(length=5, terminates=True)
    buffer = create_infinite_replay_buffer(env=env)
    history = small("dqn").fit_online(env, buffer, None, 35, 7, eval_env=env, **QUIET)
    assert [metrics["evaluation"] for _, metrics in history] == [15] * 5
    assert len(buffer.episodes) == 7
    for played in buffer.episodes:
        assert played.terminated
        assert played.observations.ravel().tolist() == [0, 1, 2, 3, 4]
        assert played.rewards.ravel().tolist() == [1, 2, 3, 4, 5]


def test_a_run_shorter_than_an_epoch_gives_up_on_an_endless_eval_env():
    endless, algo = CountingEnv(length=-1), small("dqn")
    with pytest.warns(UserWarning, match="last epoch is not evaluated.*time limit"):
        history = algo.fit_online(CountingEnv(), n_steps=20, eval_env=endless, **QUIET)
    assert len(endless.actions) == pytest.approx(10_000, abs=1)
    assert math.isnan(history[-1][1]["evaluation"])
    assert algo.grad_step > 0


@pytest.mark.parametrize("compiled", [False, True])
def test_zero_grad_leaves_zeros_unless_the_optimiser_is_compiled(compiled):
    layer = nn.Linear(2, 1)
    optim = AdamFactory().create(layer.named_modules(), 0.1, compiled)
    layer(torch.ones(2)).backward()
    optim.zero_grad()
    assert layer.weight.grad is None if compiled else layer.weight.grad.tolist() == [[0, 0]]


@needs_torchscript
def test_a_policy_whose_modules_have_a_field_named_values_is_exported():
    @dataclasses.dataclass(frozen=True)
    class Networks(d3rl.Modules):
        values: nn.Module

    class Impl(d3rl.algos.QLearningAlgoImplBase):
        def inner_predict_best_action(self, x):
            return self.modules.values(x).argmax(1)

        inner_update = inner_sample_action = inner_predict_value = None

    class Algo(d3rl.algos.QLearningAlgoBase):
        def inner_create_impl(self, observation_shape, action_size):
            self._impl = Impl(observation_shape, action_size, Networks(layer), self._device)

        def get_action_type(self):
            return d3rl.ActionSpace.DISCRETE

    layer, x = nn.Linear(3, 4), torch.randn(50, 3)
    algo = Algo(d3rl.base.LearnableConfig(), "cpu", False)
    algo.create_impl((3,), 4)
    algo.save_policy("policy.pt")
    assert torch.jit.load("policy.pt")(x).tolist() == layer(x).argmax(1).tolist()


@pytest.mark.parametrize("library", [gym, gymnasium])
def test_a_dataset_takes_a_space_as_its_action_space(library):
    def info(space):  # left to itself, d3rl would take these for two discrete actions
        rows = (np.ones((4, 2)), np.array([0.0, 1, 0, 1]), np.ones(4), np.array([0, 0, 0, 1]))
        found = MDPDataset(*rows, action_space=space).dataset_info
        return found.action_space, found.action_size

    assert info(library.spaces.Box(0, 1, (1,))) == (d3rl.ActionSpace.CONTINUOUS, 1)
    with pytest.warns(UserWarning, match="1 of the 3 actions have no data"):
        assert info(library.spaces.Discrete(3)) == (d3rl.ActionSpace.DISCRETE, 3)
    with pytest.raises(ValueError, match="action_size is 2, but the actions have 1"):
        info(library.spaces.Box(0, 1, (2,)))
    with pytest.raises(ValueError, match="only discrete parts, not Tuple"):
        info(library.spaces.Tuple([library.spaces.Box(0, 1, (1,))]))


@dataclasses.dataclass
class OneLayerFactory(d3rl.models.EncoderFactory):
    width: int = 4

    def create(self, observation_shape):
        return nn.Linear(observation_shape[0], self.width)

    def get_type(self):
        return "one_layer"


def test_a_factory_whose_get_type_takes_self_is_saved_and_loaded():
    algo = small("dqn", encoder=OneLayerFactory(5))
    with pytest.warns(UserWarning, match="register_encoder_factory"):
        algo.fit(random_dataset(discrete=True), 2, show_progress=False)
    assert algo.config.to_dict()["encoder_factory"] == {"type": "one_layer", "params": {"width": 5}}
    d3rl.models.register_encoder_factory(OneLayerFactory)
    algo.save("model.d3")
    assert d3rl.load_learnable("model.d3").config.encoder_factory == OneLayerFactory(5)


def test_a_config_made_with_d3rlpys_field_helpers_goes_to_json_and_back():
    models, optimizers, scalers = d3rl.models, d3rl.optimizers, d3rl.preprocessing

    @dataclasses.dataclass
    class Config(d3rl.base.LearnableConfig):
        encoder: models.EncoderFactory = models.encoders.make_encoder_field()
        head: models.QFunctionFactory = models.make_q_func_field()
        optim: optimizers.OptimizerFactory = optimizers.optimizers.make_optimizer_field()
        schedule: optimizers.LRSchedulerFactory | None = optimizers.make_lr_scheduler_field()
        goals: scalers.ObservationScaler | None = scalers.make_observation_scaler_field()
        moves: scalers.ActionScaler | None = scalers.make_action_scaler_field()
        costs: scalers.RewardScaler | None = scalers.make_reward_scaler_field()

    defaults = [DefaultEncoderFactory(), MeanQFunctionFactory(), AdamFactory(), *[None] * 4]
    assert list(vars(Config()).values())[-7:] == defaults
    assert Config().encoder is not Config().encoder
    config = Config(encoder=VectorEncoderFactory([3]), costs=scalers.MultiplyRewardScaler(2))
    assert config.to_dict()["costs"] == {"type": "multiply", "params": {"multiplier": 2}}
    assert config.to_json(indent=1) == json.dumps(config.to_dict(), indent=1)
    assert Config.from_json(config.to_json()) == Config.from_dict(config.to_dict()) == config


def test_to_dict_and_from_dict_use_a_class_s_own_serialisation():
    scaler = d3rl.preprocessing.MinMaxObservationScaler(*[(np.ones(1), np.ones(2))] * 2)
    for copy in (scaler.from_dict(scaler.to_dict()), scaler.from_json(scaler.to_json())):
        assert [part.shape for part in copy.minimum] == [(1,), (2,)]


def test_make_batches_gives_each_transition_once_and_in_order():
    from d3rl.metrics.evaluators import WINDOW_SIZE, make_batches

    def rewards(steps, window_size=2, picker=BasicTransitionPicker()):  # noqa: B008
        return [b.rewards.ravel().tolist() for b in make_batches(steps, window_size, picker)]

    assert rewards(episode([1, 2, 3])) == [[1, 2], [3]]
    assert rewards(episode([1, 2, 3]), WINDOW_SIZE) == [[1, 2, 3]]
    assert rewards(episode([1, 2, 3], terminated=False)) == [[1, 2]]
    with_final = episode([1, 2, 3], terminated=False, final_observation=np.ones(1))
    assert rewards(with_final) == [[1, 2], [3]]
    assert rewards(with_final, picker=lambda *step: BasicTransitionPicker()(*step)) == [[1, 2]]
    with pytest.raises(ValueError, match="window_size"):
        rewards(with_final, 0)
