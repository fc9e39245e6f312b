"""SCOPE-RL, a library written for d3rlpy, on d3rl. `make check-scope-rl` runs this file.

Each workflow trains a behaviour policy online, logs it, trains candidates on the logs, estimates
their values and picks one. The estimates are checked against sums worked out here, and against
the returns that the candidates earn in the env.
"""

import importlib.metadata

import gym
import numpy as np
import pytest
from scipy.stats import norm

import d3rl

d3rl.compat.replace_d3rlpy()

import basicgym  # noqa: E402, F401
from d3rlpy import algos  # noqa: E402
from d3rlpy.dataset import create_fifo_replay_buffer  # noqa: E402
from d3rlpy.models.encoders import VectorEncoderFactory  # noqa: E402
from d3rlpy.preprocessing import MinMaxActionScaler  # noqa: E402
from scope_rl import ope, policy  # noqa: E402
from scope_rl.dataset import SyntheticDataset  # noqa: E402
from scope_rl.ope import continuous, discrete  # noqa: E402

GAMMA, N_EPISODES, LENGTH, N_ACTIONS = 0.5, 200, 10, 4
DISCOUNTS = GAMMA ** np.arange(LENGTH)
SMALL = VectorEncoderFactory([32])
FQE_SETTINGS = {"encoder_factory": SMALL, "learning_rate": 3e-3}


def make_env(name, **options):
    return gym.make(name, disable_env_checker=True, **options)  # the checker needs NumPy 1


def train_online(config, env, **options):
    """Train in ``env`` and evaluate in the same one, as SCOPE-RL's own examples do."""
    algo, buffer = config.create(), create_fifo_replay_buffer(limit=1000, env=env)
    algo.fit_online(env, buffer, n_steps=600, n_steps_per_epoch=300, eval_env=env, **options)
    assert algo.grad_step > 400
    assert [episode.size() for episode in buffer.episodes] == [LENGTH] * 60
    return algo


def log(env, behaviour):
    source = SyntheticDataset(env, max_episode_steps=LENGTH)
    logs = source.obtain_episodes(behaviour, n_trajectories=N_EPISODES, random_state=0)
    assert logs["state"].shape == (N_EPISODES * LENGTH, 5)
    return logs


def train_offline(logs, configs):
    trainer = policy.TrainCandidatePolicies(fitting_args={"n_steps": 600})
    models = trainer.learn_base_policy(logs, [config.create() for config in configs])
    assert [model.grad_step for model in models] == [600] * len(configs)
    return models


def mean_return(env, head, n_episodes=100):
    """SCOPE-RL's own "on_policy" value discounts the first reward too, unlike its estimates."""
    rewards = np.zeros((n_episodes, LENGTH))
    for episode in rewards:
        state, _ = env.reset()
        for step in range(LENGTH):
            state, episode[step], *_ = env.step(head.sample_action_online(state))
    return (rewards @ DISCOUNTS).mean()


def estimate(env, logs, candidates, estimators, **options):
    """Return SCOPE-RL's inputs and estimates, once FQE and the selection have been checked."""
    maker = ope.CreateOPEInput(env, {"fqe": FQE_SETTINGS}, GAMMA, device="cpu", **options)
    inputs = maker.obtain_whole_inputs(
        logs, candidates, require_value_prediction=True, n_steps=1500, random_state=0
    )
    evaluation = ope.OffPolicyEvaluation(
        logs, estimators, disable_reward_after_done=False, **options
    )
    values = evaluation.estimate_policy_value(inputs)
    assert all(np.isfinite(value) for found in values.values() for value in found.values())
    assert all(type(models[0]).__module__ == "d3rl.ope.fqe" for models in maker.fqe.values())

    # FQE's values must be close enough to tell the best candidate from the worst.
    earned = {head.name: mean_return(env, head) for head in candidates}
    spread = max(earned.values()) - min(earned.values())
    for name, found in values.items():
        assert found["dm"] == pytest.approx(earned[name], abs=spread / 3), name
    chosen = ope.OffPolicySelection(evaluation).select_by_policy_value(inputs)
    ranking = list(chosen["dm"]["estimated_ranking"])
    assert ranking == sorted(values, key=lambda name: -values[name]["dm"])
    assert ranking[-1] == min(earned, key=earned.get) == "untrained"
    return inputs, values


def test_d3rlpy_is_not_installed():
    with pytest.raises(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version("d3rlpy")
    assert issubclass(policy.BaseHead, d3rl.algos.QLearningAlgoBase)


def test_the_discrete_workflow():
    env = make_env("BasicEnv-discrete-v0", n_actions=N_ACTIONS)
    config = algos.DoubleDQNConfig(gamma=GAMMA, encoder_factory=SMALL)
    dqn = train_online(config, env, explorer=algos.ConstantEpsilonGreedy(0.5))
    logs = log(env, policy.EpsilonGreedyHead(dqn, "behaviour", N_ACTIONS, 0.6, random_state=0))

    def propensities(model, epsilon):
        is_greedy = model.predict(logs["state"]) == logs["action"]
        return (1 - epsilon) * is_greedy + epsilon / N_ACTIONS

    np.testing.assert_allclose(logs["pscore"], propensities(dqn, 0.6))

    settings = {"gamma": GAMMA, "encoder_factory": SMALL, "learning_rate": 3e-3}
    configs = [algos.DiscreteCQLConfig(**settings), algos.DiscreteBCQConfig(**settings)]
    cql, bcq = train_offline(logs, configs)
    untrained = config.create()
    untrained.build_with_env(env)
    candidates = [
        policy.EpsilonGreedyHead(cql, "cql", N_ACTIONS, 0.1, random_state=0),
        policy.SoftmaxHead(bcq, "bcq", N_ACTIONS, tau=0.05, random_state=0),
        policy.EpsilonGreedyHead(untrained, "untrained", N_ACTIONS, 0.1, random_state=0),
    ]
    estimators = [
        discrete.DirectMethod(),
        discrete.PerDecisionImportanceSampling(),
        discrete.DoublyRobust(),
    ]
    inputs, values = estimate(env, logs, candidates, estimators)

    assert inputs["cql"]["state_action_value_prediction"].shape == (N_EPISODES * LENGTH, N_ACTIONS)
    weights = (propensities(cql, 0.1) / logs["pscore"]).reshape(-1, LENGTH).cumprod(axis=1)
    weighted = weights * logs["reward"].reshape(-1, LENGTH)
    assert values["cql"]["pdis"] == pytest.approx((weighted @ DISCOUNTS).mean())


def test_the_continuous_workflow():
    env = make_env("BasicEnv-continuous-v0", action_dim=2)
    scaler = MinMaxActionScaler(minimum=env.action_space.low, maximum=env.action_space.high)
    settings = {
        "gamma": GAMMA,
        "batch_size": 64,
        "action_scaler": scaler,
        "actor_encoder_factory": SMALL,
        "critic_encoder_factory": SMALL,
        "actor_learning_rate": 3e-3,
        "critic_learning_rate": 3e-3,
    }
    sac = train_online(algos.SACConfig(**settings), env)
    logs = log(env, policy.GaussianHead(sac, "behaviour", np.full(2, 0.5), random_state=0))

    # The logs hold actions that are clipped to the env's bounds, and the densities from before.
    is_inside = (abs(logs["action"]) < 0.999).all(axis=1)
    densities = norm.pdf(logs["action"], sac.predict(logs["state"]), 0.5).prod(axis=1)
    assert is_inside.sum() > N_EPISODES
    np.testing.assert_allclose(logs["pscore"][is_inside, 0], densities[is_inside], rtol=1e-4)

    configs = [algos.CQLConfig(n_action_samples=3, **settings), algos.TD3PlusBCConfig(**settings)]
    models = dict(zip(("cql", "td3_plus_bc"), train_offline(logs, configs), strict=True))
    models["untrained"] = algos.SACConfig(**settings).create()
    models["untrained"].build_with_env(env)
    candidates = [policy.ContinuousEvalHead(model, name) for name, model in models.items()]
    estimators = [
        continuous.DirectMethod(),
        continuous.SelfNormalizedPDIS(),
        continuous.SelfNormalizedDR(),
    ]
    inputs, _ = estimate(env, logs, candidates, estimators, action_scaler=scaler)

    for name, model in models.items():
        actions = inputs[name]["evaluation_policy_action"]
        np.testing.assert_allclose(actions, model.predict(logs["state"]))
