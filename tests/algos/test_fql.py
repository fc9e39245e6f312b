"""FQL's policy between two modes, and its chunks."""

from dataclasses import replace
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import d3rl
from d3rl.dataset import (
    BasicTransitionPicker,
    FrameStackTransitionPicker,
    InfiniteBuffer,
    MDPDataset,
    MixedReplayBuffer,
    MultiStepTransitionPicker,
    ReplayBuffer,
    create_infinite_replay_buffer,
)
from d3rl.dataset.samplers.chunks import CHUNK, chunk_transitions
from d3rl.models import MLPEncoderFactory
from d3rl.preprocessing import ConstantShiftRewardScaler, MinMaxActionScaler
from tests.helpers import QUIET, RAW, CountingEnv, episode, random_dataset, small

X = np.random.default_rng(0).normal(size=(5, 3))
# For chunks of 3 and a gamma of 0.5, by the observation:
# the reward, the next observation, the terminal flag, the steps, and 100 times their actions.
CHUNKS = {
    1: (1 + 1 + 1, 4, 0, 3, [1, 2, 3]),
    2: (2 + 2 + 2, 0, 1, 3, [2, 3, 4]),
    3: (4 + 4, 0, 1, 2, [3, 4]),
    4: (8, 0, 1, 1, [4]),
    11: (16 + 16, 13, 0, 2, [1, 2]),
    12: (32, 13, 0, 1, [2]),
}
WITH_FINAL = CHUNKS | {21: (3 + 3, 23, 0, 2, [1, 2]), 22: (6, 23, 0, 1, [2])}
WITHOUT_FINAL = CHUNKS | {21: (3, 22, 0, 1, [1])}  # a user's picker knows of none


class ListBuffer:
    def __init__(self):
        self.steps, self.episodes = [], []

    def append(self, episode, index):
        self.steps.append((episode, index))
        self.episodes += [episode] * (index == 0)

    def __getitem__(self, index):
        return self.steps[index]

    @property
    def transition_count(self):
        return len(self.steps)


def episodes():
    return [
        episode([1, 2, 4, 8]),
        episode([16, 32, 64], False, np.array([[11.0], [12], [13]])),
        episode([3, 6], False, np.array([[21.0], [22]]), final_observation=np.array([23.0])),
    ]


def own_picker(episode, index):
    return BasicTransitionPicker()(episode, index)


def dataset_on(path):
    if path == "mixed":
        first, *rest = episodes()
        return MixedReplayBuffer(*map(create_infinite_replay_buffer, ([first], rest)), 0.5)
    picker = {"own picker": own_picker, "multi-step": MultiStepTransitionPicker(2, 0.9)}.get(path)
    buffer = ListBuffer() if path == "own buffer" else InfiniteBuffer()
    return ReplayBuffer(buffer, picker, episodes=episodes())


def expected_on(path):
    return WITHOUT_FINAL if path == "own picker" else WITH_FINAL


def chunked(dataset=None, **settings):
    algo = small("fql", **{"chunk_size": 3} | RAW | settings)
    algo.fit(dataset or random_dataset(), 0, seed=0, **QUIET)
    return algo


paths = pytest.mark.parametrize(
    "path", ["columns", "multi-step", "own buffer", "own picker", "mixed"]
)


def test_it_keeps_to_the_logged_modes_and_prefers_the_better():
    """The logs take -0.6 or 0.6 equally often. The reward is the action."""
    rng = np.random.default_rng(0)
    actions = rng.choice([-0.6, 0.6], 400) + rng.normal(0, 0.02, 400)
    dataset = MDPDataset(np.zeros(400), actions, actions, np.ones(400))

    def taken(alpha, n_steps):
        settings = {"batch_size": 128, "learning_rate": 1e-2, "flow_steps": 5, "chunk_size": 1}
        algo = small("fql", encoder=MLPEncoderFactory([32, 32]), alpha=alpha, **RAW, **settings)
        algo.fit(dataset, n_steps, seed=0, **QUIET)
        return algo.predict(np.zeros((2000, 1)))

    cautious, bold = taken(100, 400), taken(0.3, 150)
    assert (abs(abs(cautious) - 0.6) < 0.25).mean() > 0.8
    assert 0.35 < (cautious > 0).mean() < 0.65
    assert (bold > 0.35).mean() > 0.9


@paths
def test_chunk_transitions_by_hand(path):
    batch, found = chunk_transitions(dataset_on(path), 3, 0.5).sample(200), {}
    columns = (batch.rewards, batch.next_observations, batch.terminals, batch.intervals)
    rows = zip(batch.observations, np.hstack(columns), batch.extras[CHUNK], strict=True)
    for x, numbers, chunk in rows:
        actions = np.round(100 * chunk[: int(numbers[-1]), 0]).tolist()
        found[x.item()] = (*numbers.tolist(), actions)
    assert found == expected_on(path)
    assert batch.extras[CHUNK].shape == (200, 3, 1)
    np.testing.assert_allclose(batch.extras[CHUNK][:, 0], batch.actions)
    np.testing.assert_allclose([t.reward for t in batch.transitions], batch.rewards)


@paths
def test_each_reward_and_action_of_a_chunk_is_scaled_by_itself(path):
    scalers = {
        "reward_scaler": ConstantShiftRewardScaler(shift=-10),
        "action_scaler": MinMaxActionScaler(np.array([0.0]), np.array([0.04])),
    }
    algo = chunked(dataset_on(path), gamma=0.5, batch_size=100, **scalers)
    with mock.patch.object(algo.impl, "update", return_value={}) as update:
        algo.fit(dataset_on(path), 1, **QUIET)

    batch = update.call_args.args[0]
    for x, reward, chunk in zip(batch.observations, batch.rewards, batch.actions, strict=True):
        raw, _, _, steps, actions = expected_on(path)[x.item()]
        assert reward.item() == pytest.approx(raw - {1: 10, 2: 15, 3: 17.5}[steps])
        assert chunk[:steps].tolist() == pytest.approx([a / 2 - 1 for a in actions], abs=1e-6)


def test_chunks_have_the_pickers_stacked_frames():
    dataset = create_infinite_replay_buffer([episode([0] * 5)], FrameStackTransitionPicker(2))
    batch = chunk_transitions(dataset, 3, 0.5).sample(50)
    ends = np.unique(np.hstack([batch.observations, batch.next_observations]), axis=0)
    assert ends.tolist()[:3] == [[0, 1, 3, 4], [1, 2, 4, 5], [2, 3, 0, 0]]


def test_a_users_picker_must_give_single_steps():
    two_steps = MultiStepTransitionPicker(2, 0.9)
    dataset = create_infinite_replay_buffer(episodes(), lambda *step: two_steps(*step))
    with pytest.raises(ValueError, match="interval=1"):
        chunk_transitions(dataset, 3, 0.5).sample(20)


@pytest.mark.parametrize("terminal", [0, 1])
def test_a_chunk_that_is_cut_short_teaches_the_critics_only_if_it_terminates(terminal):
    def update_with(reward):
        algo = chunked(dataset_on("columns"), batch_size=30)
        d3rl.seed(0)
        batch = algo.sample_batch(dataset_on("columns"))
        changed = (batch.intervals < 3) & (batch.terminals == terminal)
        assert changed.any()
        rewards = np.where(changed, reward, batch.rewards).astype(np.float32)
        return algo.update(replace(batch, rewards=rewards))

    assert (update_with(0) != update_with(1000)) == terminal


def test_the_wrapper_and_the_evaluator_take_whole_chunks():
    algo, env = chunked(dataset_on("columns")), CountingEnv(7, action_space=Box(-99, 99, (1,)))

    def plan(x):
        return 10 * x[:, None] + np.arange(3)[:, None]

    with mock.patch.object(algo, "predict_chunk", plan):
        d3rl.metrics.EnvironmentEvaluator(env, 2)(algo)
        hasty = algo.as_stateful_wrapper(replan_every=2)
        assert [hasty.predict(np.array([t])).item() for t in range(4)] == [0, 1, 20, 21]
    assert np.ravel(env.actions).tolist() == [0, 1, 2, 30, 31, 32, 60] * 2


def test_predict_is_the_first_action_of_a_chunk_in_raw_units():
    algo = chunked(action_scaler=MinMaxActionScaler(np.array([-1.0, -50]), np.array([3.0, 50])))
    found = []
    for predict in (algo.predict, algo.predict_chunk, algo.impl.predict_best_action):
        torch.manual_seed(0)
        found.append(predict(torch.tensor(X, dtype=torch.float32)))
    first, chunk, scaled = found
    expected = scaled.detach().numpy().reshape(5, 3, 2) * [2, 50] + [1, 0]
    np.testing.assert_allclose(chunk, expected, atol=1e-4)
    np.testing.assert_array_equal(first, chunk[:, 0])
    assert not np.array_equal(algo.predict(X), first)


def test_predict_value_takes_raw_chunks():
    algo = chunked(action_scaler=MinMaxActionScaler(np.array([-1.0, -50]), np.array([3.0, 50])))
    scaled = torch.rand(5, 6)
    expected = algo.impl.q_function(torch.tensor(X, dtype=torch.float32), scaled).mean(0)
    found = algo.predict_value(X, scaled.numpy().reshape(5, 3, 2) * [2, 50] + [1, 0])
    np.testing.assert_allclose(found, expected.detach()[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        (np.zeros((5, 2)), r"chunks \(B, 3, A\)"),
        (np.zeros((5, 2, 2)), r"chunks \(B, 3, A\)"),
        (np.zeros((5, 3, 1)), r"each of shape \(2,\)"),
        (np.zeros((4, 3, 2)), "5 observations but 4 actions"),
        (np.full((5, 3, 2), np.inf), "inf"),
    ],
)
def test_predict_value_refuses_what_is_no_chunk(chunks, message):
    with pytest.raises(ValueError, match=message):
        chunked().predict_value(X, chunks)


def test_mistakes_in_training_with_chunks():
    with pytest.raises(ValueError, match="no episode has more than 10 transitions"):
        chunked(chunk_size=11)
    with pytest.raises(ValueError, match="no episode has more than 2 transitions"):
        chunked().fit_online(gymnasium.make("Pendulum-v1", max_episode_steps=2), **QUIET)
    with pytest.raises(ValueError, match="what its sample_batch gives"):
        chunked().update(random_dataset().sample_transition_batch(8))
    with pytest.raises(ValueError, match="only 3 actions"):
        chunked().as_stateful_wrapper(replan_every=4)


def test_an_evaluator_of_single_actions_is_refused_before_any_training():
    algo, evaluators = chunked(), {"td_error": d3rl.metrics.TDErrorEvaluator()}
    with pytest.raises(ValueError, match="chunk"):
        algo.fit(random_dataset(), 2, evaluators=evaluators, **QUIET)
    assert algo.grad_step == 0


def test_a_loaded_model_still_has_chunks_and_learns_online():
    chunked(dataset_on("columns")).save("fql.d3")
    algo, env = d3rl.load_learnable("fql.d3"), CountingEnv(5, action_space=Box(-1, 1, (1,)))
    algo.fit_online(env, n_steps=14, update_start_step=10, **QUIET)
    assert algo.grad_step == 4
    assert np.shape(env.actions) == (14, 1)
    assert algo.predict_chunk([[1.0]]).shape == (1, 3, 1)
