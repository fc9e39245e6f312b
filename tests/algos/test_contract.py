"""What every registered algorithm must do. A new one is picked up by its name."""

import copy
import pickle
from dataclasses import replace
from functools import partial
from unittest import mock

import gymnasium
import numpy as np
import optree
import pytest
import torch

import d3rl
from d3rl.dataset import MDPDataset, MultiStepTransitionPicker
from d3rl.dynamics import DynamicsConfig
from d3rl.models import (
    DefaultEncoderFactory,
    IQNQFunctionFactory,
    QRQFunctionFactory,
    VectorEncoderFactory,
)
from d3rl.optimizers import AdamFactory, CosineAnnealingLRFactory
from d3rl.preprocessing import MinMaxActionScaler, StandardObservationScaler, StandardRewardScaler
from tests.algos import reference, reference_recent
from tests.algos.masked import DISCRETE, masked_dataset
from tests.algos.reference import Noise
from tests.helpers import (
    ALGORITHMS,
    KINDS,
    MODEL_BASED,
    MODELS,
    QUIET,
    RAW,
    TRANSFORMERS,
    SamplingEnv,
    all_transitions,
    assert_same_state,
    assert_trees_equal,
    dataset_for,
    greedy_actions,
    is_discrete,
    losses,
    small,
)

RANDOM = ["random_policy", "discrete_random_policy"]
FQES = ["fqe", "discrete_fqe"]
SAMPLE_IN_PREDICT = ["bcq", "bear", "crr", "flow_bc", "fql", "chunked_fql", *RANDOM]
POLICY_LEARNERS = [name for name in MODELS if name not in RANDOM + FQES]
NEED_EPISODES = [*MODEL_BASED, "chunked_fql"]  # they refuse logs of single decisions
ONLINE = [name for name in MODELS if name not in [*TRANSFORMERS, *FQES, "prdc", "flow_bc"]]

every_algorithm = pytest.mark.parametrize("name", MODELS)
VARIANTS = [
    ("flow_bc", {"history_size": 2, "noise_draws": 3}),
    ("flow_bc", {"network": "mlp"}),
    ("bc", {"policy_type": "stochastic"}),
    ("bc", {"policy_type": "stochastic", "maximum_likelihood": True}),
    *((name, {"masked": True}) for name in DISCRETE),
    ("discrete_bcq", {"masked": True, "share_encoder": False, "action_flexibility": 0.9}),
    ("discrete_bcq", {"masked": True, "action_flexibility": 0}),
    ("cql", {"soft_q_backup": True}),
    ("cql", {"max_q_backup": True}),
    ("td3", {"target_smoothing_sigma": 2.0}),
    ("iql", {"max_weight": 1.1}),
    ("discrete_sac", {"initial_temperature": 0}),
    ("discrete_bcq", {"share_encoder": False, "action_flexibility": 0.9}),
    ("crr", {"advantage_type": "max", "weight_type": "binary", "target_update_type": "soft"}),
    ("bear", {"mmd_kernel": "gaussian", "mmd_sigma": 0.5}),
    ("bear", {"warmup_steps": 1}),
    ("plas", {"warmup_steps": 1}),
    ("edac", {"n_critics": 4, "eta": 2.5}),
    ("xql", {"beta": 0.3, "max_clip": 0.5, "max_weight": 1.1}),
    ("xql", {"action_noise": 0.2}),
    ("xql", {"action_noise": 2.0}),
    ("xql", {"n_uniform_actions": 2}),
    ("xql", {"n_uniform_actions": 2, "action_noise": 0.2}),
    ("xql", {"large_rewards": True}),
    ("discrete_iql", {"expectile": 0.9, "max_weight": 1.1}),
    ("fql", {"q_aggregation": "min", "n_critics": 3}),
    ("fql", {"normalize_q": True, "flow_steps": 3}),
    ("chunked_fql", {"q_aggregation": "min", "normalize_q": True}),
    ("rlpd", {"utd_ratio": 1}),
    ("rlpd", {"soft_q_backup": False}),
    ("rlpd", {"n_critics": 4, "n_target_critics": 1}),
    ("combo", {"n_critics": 3, "real_ratio": 0.7}),
]

TOY_DYNAMICS = DynamicsConfig(2, 2, [32], learning_rate=0.02, batch_size=64, max_epochs=2)
ROLLOUTS = {"n_rollouts": 200, "rollout_interval": 50, "rollout_length": 1}
# The logs are uniform, so those that stay near them need room, or sharp weights.
TOY_SETTINGS = {
    "plas": {"warmup_steps": 100, "beta": 0.05, "critic_learning_rate": 0.03},
    "plas_with_perturbation": {"warmup_steps": 100, "beta": 0.05, "critic_learning_rate": 0.03},
    "bcq": {"beta": 0.05, "action_flexibility": 0.5},
    "awac": {"lam": 0.2},
    "rebrac": {"actor_learning_rate": 0.003},
    **{name: {"gamma": 0, "dynamics": TOY_DYNAMICS, **ROLLOUTS} for name in MODEL_BASED},
    "fql": {"alpha": 0.3, "flow_steps": 2},
    "chunked_fql": {"alpha": 0.3, "flow_steps": 2, "gamma": 0},
    "crr": {"n_action_samples": 4, "advantage_type": "max", "weight_type": "binary"},
}


def weights(algo):
    networks = algo.impl.modules.get_torch_modules().items()
    return {n: {k: v.double().numpy() for k, v in m.state_dict().items()} for n, m in networks}


def stateful(name, **options):
    """With all that can hold state: scalers, batch norm, dropout and a schedule."""
    return small(
        name,
        encoder=VectorEncoderFactory([8], use_batch_norm=True, dropout_rate=0.2),
        optim_factory=AdamFactory(1.0, CosineAnnealingLRFactory(20)),
        observation_scaler=StandardObservationScaler(),
        action_scaler=None if is_discrete(name) else MinMaxActionScaler(),
        reward_scaler=StandardRewardScaler(),
        **options,
    )


def disturbed(name, dataset, **settings):
    """Built with unusual settings, and with targets that differ from their sources."""
    unusual = {
        **{"learning_rate": 0.05, "n_critics": 2, "batch_size": 64, "real_ratio": 0.5, "lam": 0.6},
        **{"gamma": 0.9, "tau": 0.25, "alpha": 1.5, "initial_temperature": 0.5},
        **{"initial_alpha": 2.0, "actor_beta": 0.3, "critic_beta": 0.4, "warmup_steps": 0},
        **{"attn_dropout": 0, "resid_dropout": 0, "embed_dropout": 0},
        **{"observation_scaler": None, "action_scaler": None},
    }
    if name == "chunked_fql":  # few of its chunks end just at a terminal step
        unusual["batch_size"] = 256
    if name == "fqe":
        unusual["algo"] = small("td3", **RAW)
        unusual["algo"].fit(dataset, 0, seed=0, **QUIET)
    algo = small(name, **unusual | settings)
    if name in MODEL_BASED:  # their batches need a trained model
        algo.fit(dataset, 0, **QUIET)
    else:
        algo.build_with_dataset(dataset)
    if name == "flow_bc":  # past the warm-up of its average
        algo.impl.tally.count += 100
    for network in algo.impl.modules.get_torch_modules().values():
        for parameter in network.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
    return algo


def update_with(noise, algo, batch):
    """Return the metrics of one update in which torch takes its random numbers from ``noise``."""

    def in_torch(draw):
        return lambda *size, **_: torch.tensor(draw(*torch.empty(*size).shape), dtype=torch.float32)

    normal, uniform = in_torch(noise.normal), in_torch(noise.uniform)
    with mock.patch.multiple(
        torch,
        randn=normal,
        rand=uniform,
        randn_like=lambda x: normal(x.shape),
        rand_like=lambda x: uniform(x.shape),
    ):
        return algo.update(batch)


def close_to(metrics):
    return pytest.approx(metrics, rel=1e-4, abs=1e-7)


@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in MODELS] + VARIANTS)
def test_losses_and_target_syncs_follow_the_formulas(name, settings):
    settings = dict(settings)
    masked, large_rewards = (settings.pop(key, False) for key in ("masked", "large_rewards"))
    make = masked_dataset if masked else partial(dataset_for, name)
    dataset = make(transition_picker=MultiStepTransitionPicker(2, 0.9))
    algo = disturbed(name, dataset, **settings)
    batch, old = algo.sample_batch(dataset), weights(algo)

    if large_rewards:
        batch = replace(batch, rewards=30 * batch.rewards)
    assert name == "flow_bc" or batch.terminals.any()
    assert not batch.masks.all() if hasattr(batch, "masks") else (batch.intervals == 2).any()
    others = [all_transitions(dataset)] if name == "prdc" else []
    others = [weights(algo.algo)] if name in FQES else others
    others = [dataset.episodes] if name == "chunked_fql" else others
    drawn, needed = Noise(), Noise()
    metrics, new = update_with(drawn, algo, batch), weights(algo)
    formulas = getattr(reference, name, None) or getattr(reference_recent, name)
    expected = formulas(algo.config, batch, old, new, needed, *others)
    assert metrics == close_to(expected)
    assert drawn.counts == needed.counts
    assert all(type(value) is float for value in metrics.values())

    hard = getattr(algo.config, "target_update_type", "soft") == "hard"
    tau, resting = 1 if hard else getattr(algo.config, "tau", 1), reference.resting(algo.config)
    sources = old if name.endswith("fql") else new
    for network, tensors in new.items():
        moved = [not np.array_equal(value, old[network][key]) for key, value in tensors.items()]
        assert not any(moved) if network in resting else all(moved), network
        if network.startswith("targ_") and network not in resting:
            for key, value in tensors.items():
                expected = (1 - tau) * old[network][key] + tau * sources[network[5:]][key]
                np.testing.assert_allclose(value, expected, atol=1e-6)


def test_sac_n_has_a_higher_floor_on_its_spread():
    dataset = dataset_for("sac_n")
    algo, batch = disturbed("sac_n", dataset), dataset.sample_transition_batch(64)
    algo.impl.policy._logstd.bias.data -= 5
    old, metrics, new = weights(algo), update_with(Noise(), algo, batch), weights(algo)
    assert metrics == close_to(reference_recent.sac_n(algo.config, batch, old, new, Noise()))


def test_xql_takes_all_its_value_steps_before_the_others():
    dataset, algos = dataset_for("xql"), []
    for steps in (1, 2):
        d3rl.seed(0)
        algos.append(disturbed("xql", dataset, n_value_steps=steps, tau=0))
    (single, double), batch = algos, dataset.sample_transition_batch(64)
    start = weights(double)
    single.update(batch)
    halfway = start | {"value_func": weights(single)["value_func"]}
    single.update(batch)
    metrics, new = double.update(batch), weights(double)
    assert_trees_equal(new["value_func"], weights(single)["value_func"])
    assert metrics == close_to(reference_recent.xql(double.config, batch, halfway, new, Noise()))


def test_rlpd_draws_a_pair_of_targets_for_each_batch_and_delays_its_actor():
    dataset = dataset_for("rlpd")
    algo = disturbed("rlpd", dataset, n_critics=3, utd_ratio=3, learning_rate=0.01, tau=0.01)
    for step in range(15):
        batch, acts = dataset.sample_transition_batch(64), step % 3 == 2
        old, metrics, new = weights(algo), update_with(Noise(step), algo, batch), weights(algo)
        config = replace(algo.config, utd_ratio=1) if acts else algo.config
        assert metrics == close_to(reference_recent.rlpd(config, batch, old, new, Noise(step)))
        moved = {n for n in new if any((new[n][key] != old[n][key]).any() for key in new[n])}
        assert moved == (new.keys() if acts else {"q_funcs", "targ_q_funcs"})


def test_small_refuses_a_misspelt_setting():
    with pytest.raises(TypeError, match="n_critic, taus"):
        small("sac", taus=0.5, n_critic=3, expectile=0.9)


@every_algorithm
def test_targets_start_as_copies(name):
    algo = small(name)
    algo.build_with_dataset(dataset_for(name))
    networks = weights(algo)
    for target in (network for network in networks if network.startswith("targ_")):
        assert_trees_equal(networks[target], networks[target[5:]])


@pytest.mark.parametrize(
    ("name", "settings", "steps"),
    [
        ("td3", {}, [0, 2, 4, 6]),
        ("dqn", {}, [0, 3, 6]),
        ("crr", {}, [0, 3, 6]),
        ("plas", {"warmup_steps": 4}, [4, 5, 6]),
        ("bcq", {"rl_start_step": 3, "update_actor_interval": 2}, [4, 6]),
    ],
)
def test_delayed_phases_run_on_the_right_updates(name, settings, steps):
    algo, dataset, moved = small(name, tau=0.5, **settings), dataset_for(name), []
    algo.build_with_dataset(dataset)
    for step in range(7):
        before = weights(algo)["targ_q_funcs"]["0._fc.bias"]
        algo.update(dataset.sample_transition_batch(8))
        if (weights(algo)["targ_q_funcs"]["0._fc.bias"] != before).any():
            moved.append(step)
    assert moved == steps


@every_algorithm
def test_a_resumed_run_equals_one_that_never_stopped(name):
    dataset, whole, first, second = dataset_for(name), *(stateful(name) for _ in range(3))
    expected = whole.fit(dataset, 10, 5, seed=1, **QUIET)
    first.fit(dataset, 5, 5, seed=1, show_progress=False)
    d3rl.seed(99)
    ((epoch, metrics),) = second.fit(dataset, 10, 5, resume=first.log_dir, show_progress=False)
    assert_same_state(whole, second)
    assert (epoch, losses(metrics), second.grad_step) == (2, losses(expected[1][1]), 10)


@every_algorithm
@pytest.mark.parametrize("way", ["save", "save_model", "save and load_model", "pickle", "deepcopy"])
def test_a_reloaded_model_predicts_and_learns_as_the_original(name, way):
    dataset, algo = dataset_for(name), stateful(name)
    algo.fit(dataset, 5, **QUIET)
    if way == "save":
        algo.save("m.d3")
        loaded = d3rl.load_learnable("m.d3")
    elif way in ("pickle", "deepcopy"):
        loaded = pickle.loads(pickle.dumps(algo)) if way == "pickle" else copy.deepcopy(algo)
    else:
        (algo.save_model if way == "save_model" else algo.save)("m")
        loaded = stateful(name)
        loaded.build_with_dataset(dataset)
        loaded.load_model("m")
    assert (type(loaded), loaded.grad_step) == (type(algo), 5)
    assert loaded.config.serialize_to_dict() == algo.config.serialize_to_dict()
    if name == "prdc" and way not in (
        "pickle",
        "deepcopy",
    ):  # its neighbours are the dataset, which no file holds
        loaded.build_with_dataset(dataset)
    x = dataset.episodes[0].observations
    for batch in [algo.sample_batch(dataset) for _ in range(5)]:
        np.testing.assert_array_equal(greedy_actions(loaded, x), greedy_actions(algo, x))
        assert loaded.update(batch) == algo.update(batch)
    assert_same_state(algo, loaded)


@every_algorithm
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_observation(name, kind):
    dataset = dataset_for(name, kind=kind)
    scaler = StandardObservationScaler()
    algo = small(name, kind=kind, encoder=DefaultEncoderFactory(), observation_scaler=scaler)
    if name in MODEL_BASED and kind in ("image", "dict"):
        with pytest.raises(ValueError, match=r"not images of shape \(1, 8, 8\)"):
            algo.fit(dataset, 2, **QUIET)
        return
    algo.fit(dataset, 2, show_progress=False)
    steps = dataset.episodes[0]
    actions = greedy_actions(algo, steps.observations)
    assert actions.shape == ((10,) if is_discrete(name) else (10, 2))
    loaded = d3rl.load_learnable(algo.log_dir / "model_2.d3")
    np.testing.assert_array_equal(greedy_actions(loaded, steps.observations), actions)
    if name in TRANSFORMERS:
        return
    assert algo.sample_action(steps.observations).shape == actions.shape
    if name not in SAMPLE_IN_PREDICT:
        one = algo.predict(optree.tree_map(lambda x: x[3:4], steps.observations))
        np.testing.assert_allclose(one[0], actions[3], atol=1e-5)
    if name not in ("bc", "discrete_bc", "flow_bc", *RANDOM):
        valued = algo.predict_chunk(steps.observations) if name == "chunked_fql" else steps.actions
        assert loaded.predict_value(steps.observations, valued).shape == (10,)


@pytest.mark.parametrize("name", ONLINE)
def test_online_with_nested_observations(name):
    spaces = gymnasium.spaces
    seen = spaces.Dict(
        b=spaces.Tuple([spaces.Box(-5, 5, ()), spaces.MultiBinary(2)]), a=spaces.Box(0, 9, (3,))
    )
    actions = spaces.Discrete(3, start=5) if is_discrete(name) else spaces.Box(3, 7, (2,))
    scalers = {"observation_scaler": d3rl.preprocessing.MinMaxObservationScaler()}
    algo = small(name, **scalers, action_scaler=None if is_discrete(name) else MinMaxActionScaler())
    envs = [SamplingEnv(seen, actions) for _ in range(2)]
    if name in MODEL_BASED:
        with pytest.raises(ValueError, match="The dynamics need logs"):
            algo.fit_online(envs[0], n_steps=14, **QUIET)
        algo.fit(algo.collect(envs[0], n_steps=10, show_progress=False), 0, **QUIET)
    ((_, metrics),) = algo.fit_online(
        envs[0], n_steps=14, random_steps=3, eval_env=envs[1], eval_n_trials=1, **QUIET
    )
    updates = 5 * getattr(algo.config, "utd_ratio", 1)
    assert (algo.grad_step, metrics["evaluation"]) == (updates, 5)


@pytest.mark.parametrize("name", POLICY_LEARNERS)
def test_it_learns_a_toy_task(name):
    """One step pays for matching the sign of the observation. Imitators get an expert's logs."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (400, 1))
    best = (signs > 0).astype(int) if is_discrete(name) else 0.5 * signs
    explored = rng.integers(2, size=(400, 1)) if is_discrete(name) else rng.uniform(-1, 1, (400, 1))
    imitates = name in (
        "bc",
        "discrete_bc",
        "flow_bc",
        "decision_transformer",
        "discrete_decision_transformer",
    )
    actions = best if imitates else explored
    ends = np.arange(400) % 20 == 19 if name in NEED_EPISODES else np.ones(400)
    dataset = MDPDataset(signs, actions, -4.0 * (actions - best) ** 2, ends)
    settings = {
        **{"initial_temperature": 0.05, "conservative_weight": 0.1, "tau": 0.1, "context_size": 2},
        **{"alpha": 1 if is_discrete(name) else 10, "n_action_samples": 8},
        **TOY_SETTINGS.get(name, {}),
    }
    algo = small(name, hidden=(32,), learning_rate=0.01, batch_size=64, **settings)
    algo.fit(dataset, 400, seed=0, **QUIET)
    if name in TRANSFORMERS:
        found = np.array([greedy_actions(algo, x[None], 0.0)[0] for x in signs[:20]])
    else:
        found = algo.predict(signs[:20])
    errors = abs(found.ravel() - best[:20].ravel())
    assert (errors.mean() if name in SAMPLE_IN_PREDICT else errors.max()) < 0.2


@pytest.mark.parametrize(
    "name", [n for n in ALGORITHMS if hasattr(ALGORITHMS[n](), "q_func_factory")]
)
@pytest.mark.parametrize("head", [QRQFunctionFactory(True, 4), IQNQFunctionFactory(False, 8, 5, 4)])
def test_quantile_heads_learn_a_return(name, head):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=64) if is_discrete(name) else rng.uniform(-1, 1, 64)
    ends = np.arange(64) % 8 == 7 if name in NEED_EPISODES else np.ones(64)
    dataset = MDPDataset(np.ones(64), actions, np.full(64, 2.0), ends)
    settings = {"learning_rate": 0.02, "conservative_weight": 0, "max_q_backup": True}
    if name in NEED_EPISODES:
        settings |= {"gamma": 0, "lam": 0, **ROLLOUTS}
    if name in FQES:
        settings["algo"] = small("discrete_random_policy" if is_discrete(name) else "random_policy")
        settings["algo"].build_with_dataset(dataset)
    algo = small(name, q_func_factory=head, tau=0.005, **RAW, **settings)
    algo.fit(dataset, 80, seed=0, **QUIET)
    with torch.no_grad():
        rows = torch.tensor(actions, dtype=torch.float32)[:, None]
        values = algo.impl.q_funcs.eval()(torch.ones(64, 1), rows)
    assert values.mean().item() == pytest.approx(2, abs=0.3)


def test_values_are_carried_back_through_time():
    chain = MDPDataset(np.eye(3), [0, 0, 0], [0, 0, 1], [0, 0, 1])
    algo = small("dqn", hidden=(16,), gamma=0.5, learning_rate=0.01)
    algo.fit(chain, 300, **QUIET)
    assert algo.predict_value(np.eye(3), [0, 0, 0]) == pytest.approx([0.25, 0.5, 1], abs=0.02)
