"""What programs for d3rlpy do to a model between ``create`` and ``fit``, and to its parts."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch import nn

import d3rl
from d3rl.algos.iql import IQLImpl
from d3rl.dataset import BasicTransitionPicker
from d3rl.engine.plan import Loss
from tests.helpers import (
    QUIET,
    CountingEnv,
    assert_same_state,
    dataset_for,
    random_dataset,
    small,
    state_of,
)


def test_create_impl_builds_for_the_new_shapes():
    algo = small("dqn")
    algo.create_impl((3,), 2)
    algo.create_impl((5,), 4)
    assert algo.q_values(np.zeros((1, 5))).shape == (1, 4)


@pytest.mark.parametrize("name", ["dqn", "prdc", "flow_bc", "mopo", "decision_transformer"])
def test_building_again_carries_nothing_over_to_the_next_fold(name):
    algo, (first, second) = small(name), dataset_for(name).split(0.5)
    algo.fit(first, 3, **QUIET)
    trained, mean = algo.impl, algo.observation_scaler.mean
    algo.build_with_dataset(second)
    assert algo.impl is not trained and algo.grad_step == 0
    algo.fit(second, 1, **QUIET)
    assert not np.array_equal(algo.observation_scaler.mean, mean)
    assert len(algo.seen_data.episodes) == second.size()


def test_building_with_an_env_gives_new_weights_too():
    algo = small("dqn")
    algo.fit_online(CountingEnv(), n_steps=12, **QUIET)
    trained = algo.impl
    algo.build_with_env(CountingEnv())
    assert algo.impl is not trained and algo.grad_step == 0


def test_a_model_that_was_just_loaded_is_not_thrown_away():
    algo, dataset = small("dqn"), dataset_for("dqn")
    algo.fit(dataset, 2, **QUIET)
    algo.save("m.d3")
    loaded = d3rl.load_learnable("m.d3")
    loaded.build_with_dataset(dataset)
    assert_same_state(loaded, algo)


def test_a_change_to_the_config_reaches_its_model_while_it_can_apply():
    config, sizes = d3rl.algos.BCConfig(encoder_factory=d3rl.models.VectorEncoderFactory([4])), []
    algo = config.create()
    config.batch_size, config.learning_rate, config.observation_scaler = 7, 0.25, None
    update = algo.update
    algo.update = lambda batch: sizes.append(len(batch)) or update(batch)
    algo.fit(random_dataset(), 2, callback=lambda *_: setattr(config, "batch_size", 5), **QUIET)
    assert sizes == [7, 5] and algo.observation_scaler is None
    assert algo.impl.optim.optim.param_groups[0]["lr"] == 0.25

    config.action_scaler, config.policy_type = None, "stochastic"  # for the next model
    assert algo.action_scaler.built and algo.config.policy_type == "deterministic"


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("iql", "compute_critic_loss", "critic_loss"),
        ("sac", "compute_actor_loss", "actor_loss"),
        ("bc", "compute_loss", "loss"),
        ("dqn", "compute_target", "target"),
        ("cql", "compute_target", "next_value"),
        ("td3", "update_critic", "build"),
    ],
)
def test_a_patch_of_d3rlpys_method_is_refused_with_the_name_of_ours(name, theirs, ours):
    algo, dataset = small(name), dataset_for(name)
    algo.build_with_dataset(dataset)
    setattr(algo.impl, theirs, lambda *_: None)
    for train in (algo.fit, lambda data, *_, **__: algo.update(algo.sample_batch(data))):
        with pytest.raises(ValueError, match=f"{theirs} .* Override {ours} "):
            train(dataset, 2, **QUIET)


def test_an_override_is_refused_unless_the_subclass_calls_it_itself():
    class Ignored(IQLImpl):
        def compute_actor_loss(self, b):
            return 0 * self.log_prob(b).sum()

    class Called(Ignored):
        def actor_loss(self, b):
            return Loss(self.compute_actor_loss(b))

    ignored, called = small("iql"), small("iql")
    ignored.learner_class, called.learner_class = Ignored, Called
    with pytest.raises(ValueError, match=r"Ignored\.compute_actor_loss"):
        ignored.fit(random_dataset(), 2, **QUIET)
    assert called.fit(random_dataset(), 2, **QUIET)[0][1]["actor_loss"] == 0


@pytest.mark.parametrize("name", ["iql", "prdc", "fqe"])
def test_extra_columns_reach_inner_update(name):
    extras = {"id": 2**40 + np.arange(60), "weight": np.arange(60) / 4}
    algo, dataset, seen = small(name), random_dataset(extras=extras), []
    algo.fit(dataset, 0, **QUIET)
    algo.impl.inner_update = lambda batch, _: seen.append(batch.extras) or {}
    algo.fit(dataset, 3, **QUIET)
    assert len(seen) == 3
    for extras in seen:
        assert (extras["id"] - 2**40).tolist() == (4 * extras["weight"]).tolist()


@pytest.mark.parametrize("draw", [np.random.random, lambda shape: torch.rand(shape).numpy()])
def test_a_picker_that_draws_repeats_under_a_seed(draw):
    class Noisy(BasicTransitionPicker):
        def gather(self, steps):
            batch = super().gather(steps)
            return replace(batch, observations=batch.observations + draw((len(batch), 3)))

    first, second = small("bc"), small("bc")
    for algo in (first, second):
        algo.fit(random_dataset(transition_picker=Noisy()), 5, seed=1, **QUIET)
    assert_same_state(first, second)


class Backbone(nn.Module):
    def __init__(self, action_size):
        super().__init__()
        self.frozen = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.frozen.requires_grad_(False).eval()
        self.head = nn.Sequential(nn.Linear(4 + action_size, 4), nn.BatchNorm1d(4))

    def forward(self, x, *action):
        return self.head(torch.cat([self.frozen(x), *action], 1))


@dataclass
class BackboneFactory(d3rl.models.EncoderFactory):
    def create(self, observation_shape):
        return Backbone(0)

    def create_with_action(self, observation_shape, action_size, discrete_action=False):
        return Backbone(action_size)


@pytest.mark.parametrize("name", ["bc", "sac", "prdc", "dqn"])
def test_a_frozen_encoder_keeps_its_statistics_while_the_rest_learns(name):
    algo, dataset = small(name, encoder=BackboneFactory()), dataset_for(name)
    algo.build_with_dataset(dataset)
    before = state_of(algo)
    algo.fit(dataset, 6, 3, epoch_callback=lambda *_: algo.predict(np.zeros((2, 3))), **QUIET)
    after = state_of(algo)
    changed = {path for path in before if not torch.equal(before[path], after[path])}
    assert not any("frozen" in path[1] for path in changed)
    assert {path for path in before if "head.1.running_mean" in path[1]} <= changed


def test_a_runs_params_and_saved_weights_give_the_model_again():
    algo, x = small("iql"), np.ones((2, 3))
    algo.fit(random_dataset(), 2, show_progress=False)
    algo.save_model("weights.pt")
    again = d3rl.algos.IQL.from_json(algo.log_dir / "params.json")
    assert again.config.serialize() == algo.config.serialize()
    again.load_model("weights.pt")
    np.testing.assert_array_equal(again.predict(x), algo.predict(x))


def test_a_subclass_may_use_everyday_names_and_d3rlpys_step_count():
    class Mine(d3rl.algos.BC):
        def state_dict(self):
            return {}

    algo = Mine(d3rl.algos.BCConfig(batch_size=2), False, False)
    for name in ("sampler", "settings", "learner", "interface", "replay_buffer", "warm_up"):
        setattr(algo, name, "mine")
    algo.fit(random_dataset(), 2, **QUIET)
    algo._grad_step += 5
    algo.save("m.d3")
    assert d3rl.load_learnable("m.d3").grad_step == 7
