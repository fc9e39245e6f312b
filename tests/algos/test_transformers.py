from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import d3rl
from d3rl.algos import SoftmaxTransformerActionSampler, TransformerInput, relabel_returns
from d3rl.algos.transformer.tacr import _transition_weights
from d3rl.dataset import (
    FrameStackTrajectorySlicer,
    MDPDataset,
    ReplayBuffer,
    TrajectoryMiniBatch,
    create_infinite_replay_buffer,
)
from d3rl.metrics import EnvironmentEvaluator, evaluate_transformer_with_environment
from d3rl.preprocessing import (
    ClipRewardScaler,
    ConstantShiftRewardScaler,
    MultiplyRewardScaler,
    StandardObservationScaler,
    StandardRewardScaler,
)
from d3rl.torch_utility import TorchTrajectoryMiniBatch
from tests.helpers import (
    QUIET,
    RAW,
    TRANSFORMERS,
    CountingEnv,
    dataset_for,
    episode,
    is_discrete,
    small,
)

every_transformer = pytest.mark.parametrize("name", TRANSFORMERS)
STILL = {"attn_dropout": 0, "resid_dropout": 0, "embed_dropout": 0}


def window(dataset, end, size):
    one = dataset.trajectory_slicer(dataset.episodes[0], end, size)
    return TrajectoryMiniBatch.from_partial_trajectories([one])


def test_one_real_step_gives_its_own_cross_entropy():
    dataset = dataset_for("dqn")
    algo = small("discrete_decision_transformer", context_size=4, **STILL)
    algo.build_with_dataset(dataset)
    b = window(dataset, 0, 4)
    steps = (b.observations, b.actions, b.rewards, b.returns_to_go, b.timesteps)
    logits = algo.predict(TransformerInput(*(x[0, -1:] for x in steps)))
    expected = np.log(np.exp(logits).sum()) - logits[int(b.actions[0, -1, 0])]
    assert algo.update(b)["loss"] == pytest.approx(expected, rel=1e-5)


@every_transformer
def test_what_the_padding_holds_changes_nothing(name):
    dataset, results = dataset_for(name), []
    for filling in (0, 2):
        algo, b = small(name, context_size=5, **STILL), window(dataset, 1, 5)
        algo.fit(dataset, 0, seed=0, **QUIET)
        for array in (b.observations, b.actions, b.rewards, b.returns_to_go, b.timesteps):
            array[0, :3] = filling
        results.append([algo.update(b) for _ in range(2)])
    assert results[0] == results[1]


@every_transformer
def test_episodes_beyond_max_timestep_are_refused_before_training(name, tmp_path):
    with pytest.raises(ValueError, match="reaches timestep 10, but max_timestep is 5"):
        small(name, max_timestep=5).fit(dataset_for(name), 1)
    assert list(tmp_path.iterdir()) == []


def test_returns_to_go_are_scaled_as_one_reward_and_clipping_gets_a_warning():
    dataset = create_infinite_replay_buffer([episode([0.0, 0.0, 0.0])])
    scaler = ConstantShiftRewardScaler(-1)
    tensors = TorchTrajectoryMiniBatch.from_batch(window(dataset, 2, 3), "cpu", None, None, scaler)
    assert tensors.returns_to_go.flatten().tolist() == [-1, -1, -1]
    with pytest.warns(UserWarning, match="clips whole returns"):
        small("tacr", reward_scaler=ClipRewardScaler(-1, 1)).fit(dataset, 1, **QUIET)


def test_windows_become_transitions():
    dataset = create_infinite_replay_buffer([episode([5.0, 6.0, 7.0])])
    tensors = TorchTrajectoryMiniBatch.from_batch(window(dataset, 2, 4), "cpu")
    b, masks = tensors.to_transition_batch()
    columns = [b.observations, b.next_observations, b.rewards, b.returns_to_go, masks]
    assert torch.cat(columns, 1).tolist() == [[0, 1, 0, 0, 0], [1, 2, 5, 18, 1], [2, 3, 6, 13, 1]]


def test_scalers_and_shapes_come_from_the_slicer():
    episodes = [episode([1.0, 2.0]), episode([3.0, 4.0, 10.0], terminated=False)]
    dataset = create_infinite_replay_buffer(episodes, None, FrameStackTrajectorySlicer(2))
    scalers = {"observation_scaler": StandardObservationScaler()}
    algo = small("decision_transformer", reward_scaler=StandardRewardScaler(), **scalers)
    algo.fit(dataset, 1, **QUIET)
    assert (algo.observation_shape, algo.reward_scaler.mean) == ((2,), 4)
    assert algo.observation_scaler.mean == pytest.approx([0.8, 1.8])


def test_the_wrapper_keeps_the_window_the_return_and_the_time():
    algo, seen = small("discrete_decision_transformer", max_timestep=4), []
    algo.build_with_env(env := CountingEnv(length=5))
    algo.predict = lambda inpt: seen.append(inpt) or np.array([len(seen) % 2, 0.5])
    actor = algo.as_stateful_wrapper(np.array([100.0]), d3rl.algos.GreedyTransformerActionSampler())
    assert evaluate_transformer_with_environment(actor, env, n_trials=2) == 15
    assert [inpt.length for inpt in seen] == [1, 2, 3, 3, 3] * 2
    assert {key: value.ravel().tolist() for key, value in vars(seen[4]).items()} == {
        "observations": [2, 3, 4],
        "actions": [0, 1, 0],
        "rewards": [2, 3, 4],
        "returns_to_go": [97, 94, 90],
        "timesteps": [3, 4, 4],
    }
    assert seen[5].returns_to_go.tolist() == [[100]]


def test_softmax_sampling():
    sample = SoftmaxTransformerActionSampler(temperature=2)
    draws = [sample(1e4 + 2 * np.log([1, 3])) for _ in range(2000)]
    assert np.mean(draws) == pytest.approx(0.75, abs=0.03)


@every_transformer
def test_it_is_evaluated_and_the_best_epoch_is_kept(name):
    space = gymnasium.spaces.Discrete(2) if is_discrete(name) else gymnasium.spaces.Box(-1, 1, (1,))
    env, actions = CountingEnv(action_space=space), [0, 1] if is_discrete(name) else [0.1, 0.2]
    dataset, algo = MDPDataset([0, 1], actions, [1, 2], [0, 1]), small(name)
    history = algo.fit(
        dataset,
        3,
        2,
        eval_env=env,
        eval_target_return=6,
        evaluators={"steps": lambda model, _: -model.grad_step},
        keep_best="steps",
    )
    assert [(m["environment"], m["steps"]) for _, m in history] == [(6, -2), (6, -3)]
    assert d3rl.load_learnable(algo.log_dir / "best.d3").grad_step == 2
    for options in ({"eval_env": env}, {"evaluators": {"return": EnvironmentEvaluator(env)}}):
        with pytest.raises(ValueError, match="target_return"):
            algo.fit(dataset, 1, **options)
    assert algo.grad_step == 3


def test_bad_input_is_named():
    algo, ones = small("decision_transformer"), np.ones((2, 1))
    algo.build_with_dataset(dataset_for("bc"))
    good = TransformerInput(np.ones((2, 3)), np.ones((2, 2)), ones, ones, np.array([1, 2]))
    for inpt, message in [
        (np.ones((2, 3)), "as_stateful_wrapper"),
        (replace(good, returns_to_go=ones[:1]), "2 observations but 1 returns_to_go"),
        (replace(good, returns_to_go=ones * np.nan), "returns_to_go"),
        (replace(good, timesteps=np.array([1, 12])), "max_timestep is 10"),
    ]:
        with pytest.raises(ValueError, match=message):
            algo.predict(inpt)
    with pytest.raises(ValueError, match="num_heads is 3, which does not divide"):
        small("decision_transformer", num_heads=3).build_with_dataset(dataset_for("bc"))


def test_tacrs_critics_carry_a_terminal_reward_back():
    chain = MDPDataset(np.eye(3), np.full(3, 0.5), [0, 0, 1], [0, 0, 1])
    settings = {"gamma": 0.5, "tau": 0.5, "alpha": 0, "target_smoothing_sigma": 0, **STILL}
    algo = small("tacr", hidden=(16,), learning_rate=0.01, **RAW, **settings)
    algo.fit(chain, 150, **QUIET)
    values = algo.impl.q_funcs(torch.eye(3), torch.full((3, 1), 0.5)).mean(0).flatten()
    assert values.tolist() == pytest.approx([0.25, 0.5, 1], abs=0.03)


@pytest.mark.parametrize("length", [1, 3, 9])
def test_tacr_weighs_every_transition_of_a_terminated_episode_alike(length):
    dataset, totals = create_infinite_replay_buffer([episode(np.ones(length))]), np.zeros(10)
    for end in range(length):
        w = TorchTrajectoryMiniBatch.from_batch(window(dataset, end, 5), "cpu")
        np.add.at(totals, w.timesteps[0].numpy(), _transition_weights(w).flatten().numpy())
    assert totals.tolist() == [0] + [5] * length + [0] * (9 - length)


def critic_with_values(dataset, values, **settings):
    algo = small("iql", **settings)
    algo.fit(dataset, 0, **QUIET)
    algo.predict_value = lambda x, _: np.array(values)[x[:, 0].astype(int) - 1]
    return algo


@pytest.mark.parametrize("terminated", [True, False])
def test_relabelling_takes_the_better_of_the_logs_and_the_policy(terminated):
    """V is 99, 0, 10, 1 in reward units, so R is 1 + 12, 2 + 10, 3 + 4, 4."""
    dataset = create_infinite_replay_buffer([episode([1.0, 2.0, 3.0, 4.0], terminated)])
    critic = critic_with_values(dataset, [198, 0, 20, 2], reward_scaler=MultiplyRewardScaler(2))
    relabel_returns(dataset, critic).dump("relabelled.h5")
    relabelled = ReplayBuffer.load("relabelled.h5", d3rl.dataset.InfiniteBuffer())
    found = [window(relabelled, end, 2).returns_to_go.ravel().tolist() for end in range(4)]
    assert found == [[0, 13], [13, 12], [9, 7], [7, 4]]
    assert relabelled.transition_count == dataset.transition_count
    assert window(dataset, 0, 1).returns_to_go.item() == 10
    batch = relabelled.sample_trajectory_batch(50, 1)
    pairs = np.hstack([batch.timesteps, batch.returns_to_go[..., 0]]).tolist()
    assert dict(pairs).items() <= {1: 13, 2: 12, 3: 7, 4: 4}.items()


def test_relabelling_refuses_values_that_cannot_be_scaled_back():
    dataset = create_infinite_replay_buffer([episode([1.0, 2.0])])
    critic = critic_with_values(dataset, [0, 0], reward_scaler=ConstantShiftRewardScaler(-1))
    with pytest.raises(ValueError, match="only multiplies"):
        relabel_returns(dataset, critic)
