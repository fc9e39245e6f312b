"""What ``fit`` chooses for a user who sets nothing, and that the user's own values win."""

import copy
import dataclasses
import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import d3rl
from d3rl import algos
from d3rl.dataset import MDPDataset
from d3rl.engine.plan import Track
from d3rl.models import VectorEncoderFactory
from d3rl.preprocessing import (
    AutoObservationScaler,
    MinMaxActionScaler,
    MinMaxObservationScaler,
    StandardObservationScaler,
)
from d3rl.tune import settings
from tests.helpers import (
    LEARNERS,
    QUIET,
    CountingEnv,
    SamplingEnv,
    assert_same_state,
    dataset_for,
    is_discrete,
    random_dataset,
    small,
)

NET = VectorEncoderFactory([32])
AUTO = {"target_update_interval": "auto", "warmup_steps": "auto"}


def stop(*_):
    raise algos.StopTraining


def one_step_logs(observations, actions, rewards=0.0):
    ones = np.ones(len(actions))
    return MDPDataset(observations, actions, rewards * ones, ones)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_algorithm_scales_its_inputs_and_stores_all_that_was_chosen(name):
    algo, dataset = small(name, **AUTO), dataset_for(name)
    algo.fit(dataset, 2, **QUIET)
    algo.save("m.d3")
    for model in (algo, d3rl.load_learnable("m.d3")):
        assert type(model.observation_scaler) is AutoObservationScaler
        assert type(model.action_scaler) is (
            type(None) if is_discrete(name) else MinMaxActionScaler
        )
        assert model.config.serialize() == algo.config.serialize()


@pytest.mark.parametrize(
    ("name", "setting", "n_steps", "expected"),
    [
        ("discrete_cql", "target_update_interval", 5000, 50),
        ("dqn", "target_update_interval", 200, 20),
        ("discrete_bcq", "learning_rate", 2000, 3e-4),
        ("nfq", "learning_rate", 10**5, 6.25e-5),
        ("bear", "initial_temperature", 10, 0),
        ("discrete_sac", "target_update_interval", 10**7, 8000),
        ("discrete_fqe", "target_update_interval", 2000, 20),
        ("crr", "target_update_interval", 10**6, 100),
        ("td3_plus_bc", "tau", 5000, 0.02),
        ("sac", "tau", 100, 0.05),
        ("iql", "tau", 10**6, 0.005),
        ("plas", "warmup_steps", 3000, 1500),
        ("plas", "warmup_steps", 10**7, 500_000),
        ("bear", "warmup_steps", 3000, 120),
        ("discrete_decision_transformer", "final_tokens", 1000, 1000 * 8 * 3),
    ],
)
def test_schedules_fit_the_length_of_the_run(name, setting, n_steps, expected):
    algo = small(name, compile_graph=False, **AUTO)
    algo.fit(dataset_for(name), n_steps, callback=stop, **QUIET)
    assert getattr(algo.config, setting) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["dqn", "discrete_bcq", "plas", "bear", "fql"])
def test_a_model_that_was_built_before_fit_follows_the_chosen_schedule(name):
    cosine = d3rl.optimizers.CosineAnnealingLRFactory(30) if name == "dqn" else None
    given = AUTO | {"optim_factory": d3rl.optimizers.AdamFactory(lr_scheduler_factory=cosine)}
    early, late = small(name, **given), small(name, **given)
    early.engine_state.streams.reseed(0)
    early.build_with_dataset(dataset_for(name))
    for algo in (early, late):
        algo.fit(dataset_for(name), 30, seed=0, **QUIET)
    assert_same_state(early, late)


def test_the_choices_are_logged_and_leave_the_users_config_open(capsys):
    config = algos.DQNConfig(encoder_factory=NET)
    config.create().fit(random_dataset(discrete=True), 2, **QUIET)
    said = capsys.readouterr().err
    assert "target_update_interval" in said and "observation_scaler" in said
    assert config.serialize_to_dict()["target_update_interval"] == "auto"


@pytest.mark.parametrize(
    "through",
    [
        copy.deepcopy,
        dataclasses.replace,
        lambda config: pickle.loads(pickle.dumps(config)),
        lambda config: type(config).deserialize(config.serialize()),
    ],
)
def test_a_copy_of_a_config_is_as_open_as_the_original(through):
    config = algos.DQNConfig(encoder_factory=NET, reward_scaler=None)
    kept = config.create()
    algo = through(config).create()
    algo.fit(random_dataset(discrete=True), 2, **QUIET)
    assert (algo.config.target_update_interval, algo.config.td_loss) == (20, "squared")
    assert algo.observation_scaler.built and kept.observation_scaler is None


def test_explicit_values_win_even_if_they_are_d3rlpys_defaults():
    given = {"observation_scaler": None, "action_scaler": None, "tau": 0.005, "warmup_steps": 0}
    algo = small("plas", **given)
    algo.fit(random_dataset(), 2, **QUIET)
    assert {name: getattr(algo.config, name) for name in given} == given

    built = small("dqn", **AUTO)
    built.build_with_dataset(random_dataset(discrete=True))
    built.config.target_update_interval = 8000
    built.fit(random_dataset(discrete=True), 2, **QUIET)
    assert [p.every for p in built.impl.runner.plan if isinstance(p, Track)] == [8000]


def test_the_command_line_leaves_the_same_settings_open():
    assert settings.make_config("iql", []).serialize() == algos.IQLConfig().serialize()
    given = [("observation_scaler", None), ("action_scaler.minimum", [0]), ("tau", "auto")]
    config = settings.make_config("iql", [*given, ("action_scaler.maximum", [4])])
    assert (config.observation_scaler, config.action_scaler.maximum.tolist()) == (None, [4])
    assert repr(config.tau) == "'auto'"


@pytest.mark.parametrize("name", ["discrete_cql", "plas"])
def test_a_resumed_run_keeps_its_choices_although_it_is_made_longer(name):
    first, second = (small(name, compile_graph=False, **AUTO) for _ in range(2))
    first.fit(dataset_for(name), 4, show_progress=False)
    second.fit(dataset_for(name), 20_000, resume=first.log_dir, callback=stop, show_progress=False)
    assert second.config.serialize() == first.config.serialize()


def test_a_run_of_no_steps_fits_the_scalers_and_leaves_the_schedules_open():
    algo = small("dqn", **AUTO)
    algo.fit(dataset_for("dqn"), 0, **QUIET)
    assert algo.observation_scaler.built
    algo.fit(dataset_for("dqn"), 3000, callback=stop, **QUIET)
    assert algo.config.target_update_interval == 30


def test_weights_that_were_trained_on_raw_values_never_get_a_scaler():
    dataset, by_hand, loaded = random_dataset(), small("bc"), small("bc")
    by_hand.build_with_dataset(dataset)
    by_hand.update(by_hand.sample_batch(dataset))
    by_hand.save_model("m.pt")
    loaded.fit(dataset, 0, **QUIET)
    loaded.load_model("m.pt")
    for algo in (by_hand, loaded):
        algo.fit(dataset, 1, **QUIET)
        assert (algo.observation_scaler, algo.action_scaler) == (None, None)


def test_a_loop_of_ones_own_is_told_of_actions_out_of_reach():
    algo, dataset = small("bc"), one_step_logs(np.arange(9), np.full(9, 50.5))
    algo.build_with_dataset(dataset)
    with pytest.warns(UserWarning, match="reach 50.5"):
        algo.update(algo.sample_batch(dataset))


def test_copied_networks_bring_their_scaling():
    rng = np.random.default_rng(0)
    x, actions = rng.normal(500, 9, (50, 1)), rng.uniform(10, 50, (50, 1))
    source, target = small("cql"), small("sac", action_scaler=MinMaxActionScaler())
    source.fit(one_step_logs(x, actions, rewards=900), 2, **QUIET)
    target.create_impl((1,), 1)
    target.copy_policy_from(source), target.copy_q_function_from(source)
    target.fit(one_step_logs(-x, actions / 2), 0, **QUIET)
    np.testing.assert_array_equal(target.predict(x), source.predict(x))
    np.testing.assert_array_equal(
        target.predict_value(x, actions), source.predict_value(x, actions)
    )


@pytest.mark.parametrize(("low", "high"), [(10, 50), (-0.002, 0.002)])
def test_a_clone_acts_in_the_logged_units_beside_a_huge_irrelevant_column(low, high):
    rng = np.random.default_rng(0)
    x = np.c_[rng.uniform(0, 1e-5, 500), rng.normal(50_000, 900, 500)]
    wanted = low + (high - low) * 1e5 * x[:, :1]
    bc = algos.BCConfig(encoder_factory=NET, learning_rate=0.01).create()
    bc.fit(one_step_logs(x, wanted), 200, **QUIET)
    assert np.abs(bc.predict(x) - wanted).mean() < 0.03 * (high - low)


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e5])
def test_a_rare_prize_counts_by_its_mean_in_any_unit(unit):
    """Action 0 pays 1. Action 1 pays 20 in one case of ten, so 2 on average."""
    row = np.arange(1000)
    rewards = unit * np.where(row % 2, 20.0 * (row % 20 == 1), 1.0)
    dqn = algos.DQNConfig(encoder_factory=NET, learning_rate=0.01, batch_size=1024).create()
    dqn.fit(one_step_logs(np.zeros(1000), row % 2, rewards), 150, **QUIET)
    assert dqn.q_values([[0.0]])[0] / unit == pytest.approx([1, 2], rel=0.15)
    assert dqn.predict_value([[0.0]], [1]) == pytest.approx(dqn.q_values([[0.0]])[0, 1])
    assert (dqn.config.reward_unit == 1) == (unit == 1)


def test_a_reward_scaler_or_none_leaves_the_unit_alone():
    dataset = one_step_logs([0, 1], [0, 1], rewards=1e5)
    for scaler in (None, d3rl.preprocessing.MultiplyRewardScaler(0.5)):
        algo = small("dqn", reward_scaler=scaler)
        algo.fit(dataset, 1, **QUIET)
        assert algo.config.reward_unit == 1
    assert (
        dataclasses.replace(algos.DQNConfig(reward_unit=2), reward_scaler=scaler).reward_unit == 1
    )


def test_a_transformer_sees_returns_within_one():
    algo = small("decision_transformer")
    algo.fit(MDPDataset([0, 1, 2], [0.5, 0.1, 0.3], [-100, -300, 50], [0, 1, 1]), 1, **QUIET)
    assert algo.config.reward_unit == 400


@pytest.mark.parametrize(
    "scaler", [MinMaxObservationScaler, StandardObservationScaler, AutoObservationScaler]
)
def test_a_feature_that_was_constant_has_no_effect(scaler):
    x = np.c_[np.linspace(-1, 1, 50), np.full(50, 1.5), np.zeros(50)]
    bc = small("bc", observation_scaler=scaler())
    bc.fit(one_step_logs(x, x[:, :1] / 2), 2, **QUIET)
    bc.save("m.d3"), bc.save_policy("p.pt2")
    changed, program = x + np.array([0, 0.01, 1]), torch.export.load("p.pt2").module()
    for model in (bc, d3rl.load_learnable("m.d3")):
        np.testing.assert_array_equal(model.predict(changed), bc.predict(x))
        np.testing.assert_array_equal(model.predict(changed[:1]), bc.predict(x[:1]))
    np.testing.assert_allclose(program(torch.tensor(changed).float()), bc.predict(x), atol=1e-6)


def test_a_constant_feature_counts_once_it_varies_in_training():
    x, bc = np.c_[np.arange(4.0), np.full(4, 20.0), np.zeros(4)], small("bc")
    bc.fit(one_step_logs(x, x[:, :1] + 0.5), 1, **QUIET)
    before = bc.observation_scaler
    bc.fit(one_step_logs(x + np.array([0, 10, 0]), x[:, :1] + 0.5), 1, **QUIET)
    row = np.array([[1.5, 30, 7]])
    assert bc.observation_scaler.transform_numpy(row).tolist() == [[0, 0.5, 0]]
    assert before.transform_numpy(row).tolist() == [[0, 0, 0]]

    bc.fit_online(SamplingEnv(spaces.Box(0, 1, (3,)), spaces.Box(1, 3, (1,))), n_steps=1, **QUIET)
    assert bc.observation_scaler.transform_numpy(row).tolist() == [[0, 0.5, 7]]


def test_a_rare_flag_stays_small():
    x, algo = (np.arange(10_000) == 0)[:, None], small("discrete_bc")
    algo.fit(MDPDataset(x, np.arange(10_000) % 2, np.zeros(10_000), x[::-1, 0]), 0, **QUIET)
    assert algo.observation_scaler.transform_numpy(np.ones((1, 1))) == pytest.approx(2, abs=1e-3)


def test_an_online_run_takes_the_envs_actions_and_shrinks_large_observations():
    bounds = np.float32([-0.1, 49_000]), np.float32([0.1, 51_000])
    seen = spaces.Dict(x=spaces.Box(*bounds), image=spaces.Box(0, 255, (1, 4, 4), np.uint8))
    algo = small("sac")
    algo.fit_online(SamplingEnv(seen, spaces.Box(10, 50, (1,))), n_steps=20, **QUIET)
    scaled = algo.observation_scaler.transform_numpy(
        {"x": np.array([[0.1, 50_000]]), "image": np.full((1, 1, 4, 4), 255)}
    )
    assert scaled["x"][0] == pytest.approx([0.1, 1], rel=0.02) and (scaled["image"] == 1).all()
    assert [algo.action_scaler.minimum.item(), algo.action_scaler.maximum.item()] == [10, 50]


def test_an_online_run_that_stopped_before_its_first_update_still_gets_its_scaler():
    first, second = small("dqn"), small("dqn")
    first.fit_online(CountingEnv(), n_steps=4, show_progress=False)
    second.fit_online(CountingEnv(), n_steps=20, resume=first.log_dir, show_progress=False)
    assert first.observation_scaler is None and second.observation_scaler.built


def test_random_actions_cover_the_envs_range():
    env = gymnasium.make("Pendulum-v1")
    logs = algos.RandomPolicyConfig().create().collect(env, n_steps=200, show_progress=False)
    assert 1.9 < np.abs(logs.episodes[0].actions).max() <= 2


def exploding(name="dqn", **options):
    """A model, and a run in which its values jump to a million at step 150."""
    algo = small(name, learning_rate=0.01, **options)
    algo.build_with_dataset(dataset := dataset_for(name))

    def inflate(algo, _, step):
        for critic in algo.impl.q_funcs if step == 150 else ():
            critic._fc.bias.data.fill_(1e6)

    return algo, lambda: algo.fit(dataset, 300, 100, callback=inflate, show_progress=False)


@pytest.mark.parametrize("name", ["dqn", "nfq", "td3_plus_bc", "tacr", "chunked_fql", "fqe"])
def test_values_far_beyond_the_rewards_stop_the_run_before_they_are_saved(name):
    algo, run = exploding(name)
    with pytest.raises(algos.NonFiniteLossError, match=r"step 200 .*\de\+0[56].*/model_100\.d3"):
        run()
    assert [path.name for path in Path(algo.log_dir).glob("*.d3")] == ["model_100.d3"]


def test_large_values_that_large_rewards_allow_stop_nothing():
    algo, run = exploding(reward_scaler=d3rl.preprocessing.MultiplyRewardScaler(1e4))
    run()
    assert algo.grad_step == 300


def test_a_reward_that_no_transition_holds_is_refused_where_it_is_needed():
    last = np.arange(20) % 5 == 4
    logs = MDPDataset(np.arange(20), np.arange(20) % 2, 1.0 * last, 0 * last, timeouts=last)
    small("discrete_bc").fit(logs, 1, **QUIET)
    for name in ("discrete_cql", "discrete_iql"):
        with pytest.raises(ValueError, match="only reward on their last row"):
            small(name).fit(logs, 1, **QUIET)


@pytest.mark.parametrize(
    ("name", "factor", "unit"),
    [("iql", 1, 4.035), ("fql", 1, 1), ("fql", 10, 4.035), ("cql", 0.1, 1), ("td3", 1e-3, 0.01345)],
)
def test_the_reward_unit_goes_by_the_span_of_the_discounted_returns(name, factor, unit):
    """The returns go from -7 on the last step, to 400 - 7 / 2 on the one before it."""
    rewards = factor * np.array([0, 400, -7])
    algo = small(name, gamma=0.5)
    algo.fit(MDPDataset([0, 1, 2], [0.1, 0.2, 0.3], rewards, [0, 0, 1]), 0, **QUIET)
    assert algo.config.reward_unit == pytest.approx(unit)


def test_d3rlpys_defaults_can_be_had_in_one_call():
    algo = algos.DiscreteBCQConfig(encoder_factory=NET, gamma=0.5).with_d3rlpy_defaults().create()
    algo.fit(one_step_logs([0, 1], [0, 1], rewards=1e5), 2, **QUIET)
    c = algo.config
    assert (c.observation_scaler, c.reward_unit, c.gamma) == (None, 1, 0.5)
    assert (c.target_update_interval, c.td_loss, c.beta) == (8000, "huber", 0.5)


def test_cal_ql_online_learns_only_from_episodes_whose_returns_are_known():
    algo, returns = small("cal_ql", gamma=1.0), set()
    env = CountingEnv(4, terminates=True, action_space=spaces.Box(-1, 1, (1,)))
    algo.build_with_env(env)
    algo.impl.inner_update = lambda b, _: returns.update(b.returns_to_go.flatten().tolist()) or {}
    algo.fit_online(env, n_steps=30, **QUIET)
    assert returns == {10, 9, 7, 4}


@pytest.mark.parametrize("name", ["dqn", "double_dqn", "nfq", "ddpg", "td3"])
def test_online_methods_explore_unless_they_are_told_not_to(name):
    actions = spaces.Discrete(2) if is_discrete(name) else spaces.Box(-50, 50, (1,))
    env = SamplingEnv(spaces.Box(-1, 1, (3,)), actions)

    def deviations(**options):
        algo, buffer = small(name), d3rl.dataset.create_infinite_replay_buffer(env=env)
        algo.fit_online(env, buffer, n_steps=400, update_start_step=400, seed=0, **options, **QUIET)
        taken = [e.actions.ravel() - algo.predict(e.observations).ravel() for e in buffer.episodes]
        return np.concatenate(taken)

    np.testing.assert_allclose(deviations(explorer=None), 0, atol=1e-4)
    # A tenth of the actions is random, and half of those differ. The noise is a tenth of 50.
    expected = 0.05 if is_discrete(name) else 5**2
    assert np.mean(deviations() ** 2) == pytest.approx(expected, rel=0.5)


def test_a_discrete_clone_gives_the_logged_frequencies():
    logs = one_step_logs(np.ones((100, 1)), np.arange(100) < 10)
    bc = algos.DiscreteBCConfig(encoder_factory=NET, learning_rate=3e-3).create()
    bc.fit(logs, 300, seed=0, **QUIET)
    np.testing.assert_allclose(bc.action_probabilities(np.ones((1, 1))), [[0.9, 0.1]], atol=0.02)


def test_a_config_with_open_settings_can_be_written_as_json():
    assert json.loads(json.dumps(dataclasses.asdict(algos.DQNConfig())))["action_scaler"] == "auto"


@pytest.mark.parametrize("through", ["save", "save_model", "config"])
def test_a_model_that_has_learned_nothing_stays_open_in_a_file(through):
    logs = one_step_logs(np.arange(8.0)[:, None], np.linspace(10, 50, 8)[:, None], 1000.0)
    built, again = small("iql"), small("iql")
    built.build_with_dataset(logs)
    built.save("m.d3"), built.save_model("m.pt")
    if through == "save_model":
        again.load_model("m.pt")
    else:
        again = d3rl.load_learnable("m.d3") if through == "save" else built.config.create()
    again.fit(logs, 1, **QUIET)
    assert again.observation_scaler.mean == 3.5 and again.action_scaler.maximum == 50
    assert again.config.reward_unit == 10


def test_settings_that_are_assigned_after_the_build_win():
    config = algos.DQNConfig(encoder_factory=NET)
    dqn = config.create()
    dqn.build_with_dataset(dataset_for("dqn"))
    config.observation_scaler, config.learning_rate = None, 1e-5
    dqn.config.target_update_interval = 7
    dqn.fit(dataset_for("dqn"), 1, **QUIET)
    assert dqn.observation_scaler is None
    assert dqn.impl.optim.optim.param_groups[0]["lr"] == pytest.approx(1e-5)
    assert [p.every for p in dqn.impl.runner.plan if isinstance(p, Track)] == [7]


def test_a_resumed_run_keeps_the_eps_of_its_scaler():
    first = small("bc", observation_scaler=AutoObservationScaler(eps=1e-3))
    first.fit(dataset_for("bc"), 1, show_progress=False)
    again = small("bc", observation_scaler=AutoObservationScaler())
    again.fit(dataset_for("bc"), 2, resume=first.log_dir, show_progress=False)
    assert again.observation_scaler.eps == 1e-3


def test_fine_tuning_tells_of_actions_that_the_logs_put_out_of_reach():
    sac = small("sac")
    sac.fit(one_step_logs(np.eye(3), np.array([[-0.3], [0], [0.3]])), 1, **QUIET)
    with pytest.warns(UserWarning, match="only a part of the env's range"):
        sac.fit_online(gymnasium.make("Pendulum-v1"), n_steps=1, **QUIET)


def test_values_that_earlier_rewards_taught_are_no_divergence():
    x, actions = np.eye(2), np.arange(2)
    dqn = small("dqn", gamma=0, reward_scaler=None, learning_rate=0.1)
    dqn.fit(one_step_logs(x, actions, 20.0), 200, seed=0, **QUIET)
    dqn.save("m.d3")
    again = d3rl.load_learnable("m.d3")
    again.fit(one_step_logs(x, actions, 1.0), 1, **QUIET)
    assert again.predict_value(x, actions).min() > 10
