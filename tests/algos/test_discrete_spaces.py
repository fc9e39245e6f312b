"""Observations that are categories, and actions of several discrete parts."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import d3rl
from d3rl.dataset import MDPDataset, create_fifo_replay_buffer
from d3rl.metrics import DiscreteActionMatchEvaluator, EnvironmentEvaluator, TDErrorEvaluator
from d3rl.preprocessing import OneHotObservationScaler
from tests.datasets.formats import minari_files as files
from tests.helpers import ALGORITHMS, QUIET, small

DISCRETE = [
    n for n in ALGORITHMS if n.endswith(("dqn", "nfq")) or ("discrete" in n and "fqe" not in n)
]
SHOWN = spaces.Dict(at=spaces.Discrete(3, start=1), speed=spaces.Box(0, 100, (2,)))
TAKEN = spaces.MultiDiscrete([3, 2], start=[-1, 4])
COMBINATIONS = [[-1, 4], [-1, 5], [0, 4], [0, 5], [1, 4], [1, 5]]
X = {"at": np.array([1, 2, 3]), "speed": np.float32([[0, 9], [50, 1], [99, 70]])}
pytestmark = pytest.mark.filterwarnings("ignore:.*actions have no data")


class Strict(gymnasium.Env):
    """Shows random observations, refuses actions outside its space, and ends after five steps."""

    def __init__(self, taken=TAKEN, shown=SHOWN, info=None):
        self.action_space, self.observation_space, self.info = taken, shown, info or {}
        self.actions = []
        shown.seed(0)

    def reset(self, seed=None, options=None):
        self.t = 0
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        self.t += 1
        return self.observation_space.sample(), 1.0, self.t == 5, False, self.info


def collected(env, n_steps=40, **options):
    algo = small("discrete_random_policy")
    return algo.collect(env, n_steps=n_steps, show_progress=False, seed=0, **options)


def logs_of(actions, **options):
    ones = np.ones(len(actions))
    return MDPDataset(np.arange(len(actions)) % 3, actions, ones, ones, **options)


def test_dqn_solves_the_lake_from_random_steps():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False, desc=["SFF", "FHF", "HFG"])
    dqn = small("dqn", hidden=(32,), batch_size=64, learning_rate=1e-2, gamma=0.8)
    dqn.fit(collected(lake, 600), n_steps=150, seed=0, **QUIET)
    assert dqn.predict(np.array([0, 1, 2, 5])).tolist() == [2, 2, 1, 1]  # right twice, then down
    assert (dqn.observation_shape, dqn.impl.observation_shape) == ((1,), (9,))
    with pytest.raises(ValueError, match="has 9, but .* from 0 to 8"):
        dqn.predict(np.array([9]))


def test_categories_become_flags_and_the_rest_is_scaled():
    halved = d3rl.preprocessing.TupleObservationScaler(
        [d3rl.preprocessing.StandardObservationScaler([0], [2], eps=0)] * 3
    )
    scaler = OneHotObservationScaler([3, None, [[2], [3]]], [1, None, 0], halved)
    x = (np.array([[3]]), np.array([[8.0]]), np.array([[[1], [0]]]))
    expected = [[[0, 0, 1]], [[4]], [[0, 1, 1, 0, 0]]]
    assert [part.tolist() for part in scaler.transform_numpy(x)] == expected
    assert [part.tolist() for part in scaler.transform(tuple(map(torch.tensor, x)))] == expected


@pytest.mark.parametrize("name", DISCRETE)
def test_each_discrete_algorithm_trains_and_acts(name):
    env, algo = Strict(), small(name)
    algo.fit(collected(env), n_steps=2, **QUIET)
    target = 5 if "transformer" in name else None
    assert EnvironmentEvaluator(env, 1, target_return=target)(algo) == 5
    if target:
        assert algo.as_stateful_wrapper(5).predict(SHOWN.sample(), 0) in TAKEN
        return
    algo.fit_online(env, n_steps=12, random_steps=3, **QUIET)
    assert all(action in TAKEN for action in (*algo.predict(X), *algo.sample_action(X)))


def test_a_model_speaks_in_parts_and_survives_its_files(tmp_path):
    env, dqn = Strict(), small("dqn")
    collected(env).dump(tmp_path / "logs.h5")
    logs = d3rl.datasets.load(tmp_path / "logs.h5")
    logged = np.concatenate([episode.actions[:, 0] for episode in logs.episodes])
    assert [COMBINATIONS[i] for i in logged] == np.array(env.actions).tolist()
    scores = {"td": TDErrorEvaluator(), "match": DiscreteActionMatchEvaluator()}
    dqn.fit(logs, n_steps=2, evaluators=scores, seed=0, **QUIET)
    values = dqn.q_values(X)
    best = [COMBINATIONS[i] for i in values.argmax(1)]
    assert dqn.predict(X).tolist() == best and dqn.log_prob(X, np.array(best)).tolist() == [0] * 3
    assert dqn.predict_value(X, np.array([[0, 5]] * 3)) == pytest.approx(values[:, 3])
    with pytest.raises(ValueError, match=r"\[2 4\] is not in its space"):
        dqn.predict_value(X, np.array([[2, 4]] * 3))

    dqn.save(tmp_path / "model.d3")
    fresh, built, raw = small("dqn"), small("dqn"), small("dqn")
    built.build_with_env(env)
    raw.create_impl(dqn.observation_shape, 6)
    for model in (fresh, built, raw):
        model.load_model(tmp_path / "model.d3")
    for model in (fresh, built, raw, d3rl.load_learnable(tmp_path / "model.d3")):
        assert model.predict(X).tolist() == best and (model.q_values(X) == values).all()

    dqn.save_policy(tmp_path / "policy.pt", action_mask=True)
    masks = torch.tensor([[1.0] * 6, [0, 0, 0, 1, 0, 0], [0] * 6])
    inputs = (torch.tensor(X["at"])[:, None].float(), torch.tensor(X["speed"]), masks)
    assert torch.jit.load(tmp_path / "policy.pt")(*inputs).tolist() == [best[0], [0, 5], [-2, 3]]

    fqe = small("discrete_fqe", algo=dqn)
    fqe.fit(logs, n_steps=2, **QUIET)
    assert fqe.predict_value(X, fqe.predict(X)).shape == (3,)


def test_a_transformer_takes_earlier_actions_in_parts(tmp_path):
    algo, zeros = small("discrete_decision_transformer"), np.zeros((3, 1), np.float32)
    algo.fit(collected(Strict()), n_steps=1, **QUIET)
    parts, times = np.float32([[1, 5], [0, 4], [0, 0]]), np.arange(1, 4)
    logits, expected = (
        algo.predict(d3rl.algos.TransformerInput(X, actions, zeros, zeros, times))
        for actions in (parts, np.array([[5], [2], [0]]))
    )
    assert (logits == expected).all()
    algo.save_policy(tmp_path / "policy.pt")
    inputs = map(torch.tensor, (np.float32(X["at"])[:, None], X["speed"], parts, zeros, times))
    assert torch.jit.load(tmp_path / "policy.pt")(*inputs).tolist() == COMBINATIONS[logits.argmax()]


@pytest.mark.parametrize(
    ("taken", "count"),
    [
        (spaces.MultiBinary(8), 256),
        (spaces.MultiDiscrete([4], start=[2]), 4),
        (spaces.Tuple([spaces.Discrete(2, start=7), spaces.Discrete(3)]), 6),
        (spaces.Dict(b=spaces.MultiBinary([2, 1]), a=spaces.Tuple([spaces.Discrete(3)])), 12),
    ],
)
def test_each_copy_of_an_env_gets_its_own_form(taken, count):
    envs, dqn = gymnasium.vector.SyncVectorEnv([partial(Strict, taken)] * 2), small("dqn")
    dqn.fit_online(envs, n_steps=14, random_steps=4, **QUIET)
    assert dqn.action_size == count and EnvironmentEvaluator(envs, 2, epsilon=0.5)(dqn) == 5


@pytest.mark.parametrize("mask", [([1, 0, 1], [0, 1]), [1, 0, 1, 0, 1], [0, 1, 0, 0, 0, 1]])
def test_a_mask_flags_the_parts_or_the_combinations(mask):
    env = Strict(info={"action_mask": mask})
    small("dqn").fit_online(env, n_steps=25, random_steps=20, seed=0, **QUIET)
    assert np.unique(env.actions, axis=0).tolist() == [[-1, 5], [1, 5]]


def test_a_tuple_of_numbers_is_taken_as_the_env_gives_it():
    env, dqn = gymnasium.make("Blackjack-v1"), small("dqn")
    buffer = create_fifo_replay_buffer(50, env=env)
    buffer.append((14, 3, 0), 0, 1.0)
    dqn.fit_online(env, buffer, n_steps=12, **QUIET)
    hands = [(14, 3, 0), (20, 10, 1), (5, 1, 0)]
    expected = dqn.q_values((np.array([14, 20, 5]), np.array([3, 10, 1]), np.array([0, 1, 0])))
    assert (dqn.q_values(hands) == expected).all()
    assert (dqn.q_values(np.array(hands)) == expected).all()


def test_the_width_of_the_networks():
    def width(n, picker=None, **settings):
        env, dqn = Strict(shown=spaces.Discrete(n)), small("dqn", **settings)
        buffer = create_fifo_replay_buffer(9, transition_picker=picker, env=env)
        dqn.fit(collected(Strict(shown=spaces.Box(0, 1, (1,), int)), buffer=buffer), 1, **QUIET)
        return dqn.impl.observation_shape

    assert width(5, d3rl.dataset.FrameStackTransitionPicker(3)) == (15,)
    assert width(5, observation_scaler=None) == (1,)
    assert width(5, observation_scaler=OneHotObservationScaler([7])) == (7,)
    with pytest.warns(UserWarning, match="16,385 values"):
        assert width(16_385) == (1,)


def test_several_logged_columns():
    discrete = d3rl.ActionSpace.DISCRETE
    logs = logs_of([[0, 1], [2, 0], [1, 1]], action_space=discrete)
    logs.append(np.ones(1), (2, 1), 0.0)
    logs.clip_episode(True)
    assert [episode.actions.item() for episode in logs.episodes] == [1, 4, 3, 5]
    dqn = small("dqn")
    dqn.build_with_dataset(logs)
    with pytest.raises(ValueError, match=r"\[3, 2\] values .* model, but \[2, 3\] values"):
        dqn.fit(logs_of([[1, 2]], action_space=discrete), n_steps=1)
    with pytest.raises(ValueError, match="argmax on one-hot rows"):
        logs_of(np.eye(3), action_space=discrete)
    with pytest.raises(ValueError, match="action_size is 9, but .* 6 combinations"):
        logs_of([[1, 2]], action_space=discrete, action_size=9)
    with pytest.raises(ValueError, match="is not in its space"):
        logs_of([[0, 6]], action_space=TAKEN)


def test_minari_keeps_the_spaces(tmp_path):
    files.write(tmp_path / "theirs-v0", "hdf5", files.discrete(9, 1), files.MULTI)
    with pytest.warns(UserWarning, match="action_parts=True"):
        indexed = d3rl.datasets.load(tmp_path / "theirs-v0")
    in_parts = d3rl.datasets.load(tmp_path / "theirs-v0", action_parts=True)
    env = Strict(spaces.MultiDiscrete([2, 3], start=[1, 0]), spaces.Discrete(9, start=1))
    d3rl.datasets.save(collected(env), tmp_path / "ours-v0", format="minari")
    ours = d3rl.datasets.load(tmp_path / "ours-v0")
    assert ours.dataset_info.metadata["minari"]["action_space"] == files.MULTI
    assert ours.dataset_info.metadata["minari"]["observation_space"]["n"] == 9
    for logs, shape in ((indexed, (1,)), (in_parts, (1, 2)), (ours, (1, 2))):
        dqn = small("dqn")
        dqn.fit(logs, n_steps=1, **QUIET)
        dqn.fit_online(env, n_steps=10, **QUIET)
        assert (dqn.predict(np.array([9])).shape, dqn.impl.observation_shape) == (shape, (9,))
