import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import d3rl
from d3rl.dataset import (
    EnvSpec,
    TrajectoryData,
    TransformationResultedToDifferentShapeError,
    TransitionData,
    create_infinite_replay_buffer,
)
from tests.helpers import QUIET, all_transitions, assert_trees_equal, episode, random_dataset, small

ENV = gymnasium.make("Acrobot-v1", max_episode_steps=25)
SPEC = EnvSpec(ENV.observation_space, ENV.action_space)
NAMES = ["state_set", "new_state_set", "action_set", "reward_set", "done_set"]


def filled(n=100, table=None):
    table = TransitionData(SPEC) if table is None else table
    state, _ = ENV.reset(seed=0)
    for t in range(n):
        new_state, reward, done, timeout, _ = ENV.step(t % 3)
        table.append(state, t % 3, new_state, done, reward, timeout=timeout)
        state = ENV.reset()[0] if done or timeout else new_state
    return table


def columns(table):
    return {name: table(name).copy() for name in [*table.shapes, "timeout_set"]}


@pytest.fixture
def table():
    table = filled()
    table.append_new_set("value", np.arange(100, dtype=np.float32), [])
    return table


def test_columns_have_their_shapes_and_types_also_after_a_reset(table):
    assert (len(table), table.cumulative_reward) == (100, -100.0)
    assert np.shares_memory(table("state_set"), table.state_set)
    for _ in range(2):
        shapes = zip([*NAMES, "value"], [[6], [6], [], [], [], []], strict=True)
        assert list(table.shapes.items()) == list(shapes)
        assert [table(name).dtype for name in table.shapes] == ["f4", "f4", "i8", "f8", "?", "f4"]
        table.reset()
    assert (len(table), table.cumulative_reward) == (0, 0.0)
    assert list(filled(3, table).shapes) == NAMES


def test_shapes_come_from_a_spec_or_are_given():
    spec = EnvSpec(spaces.Discrete(4), spaces.Box(-1, 1, (2, 3)))
    assert (spec.obs_shape, spec.action_shape) == ((1,), (2, 3))
    assert TransitionData(spec, [9], [9]).obs_shape == [1]
    images = TransitionData(obs_shape=(2, 2), action_shape=[])
    images.append(np.ones(4, np.uint8), [1], np.ones((2, 2), np.uint8), 0, 1)
    assert (images.state_set.dtype, images.action_set.dtype) == (np.uint8, int)
    images.append(np.full(4, 0.5), 1, np.ones(4), 1, 0.5)
    assert images.get_sum_of("state_set") == 6
    for kind in (TransitionData, TrajectoryData):
        with pytest.raises(ValueError, match="both obs_shape and action_shape"):
            kind(obs_shape=[2])
        with pytest.raises(AssertionError, match="list or tuple"):
            kind(obs_shape=2, action_shape=[])
    with pytest.raises(ValueError, match="obs_space"):
        EnvSpec(spaces.Dict(a=spaces.Discrete(2)), ENV.action_space)


def test_appending_moves_the_columns_only_now_and_then():
    table, kept = TransitionData(None, [1], []), []
    for t in range(500):
        table.append(t, 0, t, False, 0)
        kept.append(table.state_set)
    assert len({id(view.base) for view in kept}) < 12


ROW = (np.zeros(6), 1, np.zeros(6), False, 1.0)
VALUE = {"extras": {"value": 1}}


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda t: t.append(*ROW)),
        (ValueError, lambda t: t.append(*ROW[:4], [1, 2], **VALUE)),
        (ValueError, lambda t: t.append(*ROW[:3], -1.5, False, **VALUE)),
        (KeyError, lambda t: t.append(*ROW, extras={"other": 1})),
        (KeyError, lambda t: t("other")),
        (KeyError, lambda t: t.apply_op("other", np.sum)),
        (KeyError, lambda t: t.apply_transformation("other", np.abs)),
        (KeyError, lambda t: t.union(filled(2))),
        (KeyError, lambda t: next(t.return_generator(1, True, ["other"]))),
        (AssertionError, lambda t: t.union([])),
        (AssertionError, lambda t: t.union(TransitionData(None, [5], []))),
        (AssertionError, lambda t: t.append_new_set("x", np.zeros(99), [])),
        (AssertionError, lambda t: t.append_new_set("x", np.zeros((100, 1)), [])),
        (ValueError, lambda t: t.shuffle([0] * 100)),
        (ValueError, lambda t: t.shuffle([1, 0])),
        (ValueError, lambda t: next(t.return_generator(0))),
        *(
            (
                TransformationResultedToDifferentShapeError,
                lambda t, f=f: t.apply_transformation("state_set", f, True),
            )
            for f in (np.transpose, np.ravel, np.sum, lambda x: x[1:], lambda x: x[:, :5])
        ),
    ],
)
def test_a_mistake_is_a_value_error_and_changes_nothing(table, error, call):
    before = columns(table)
    with pytest.raises(error) as caught:
        call(table)
    assert isinstance(caught.value, ValueError)
    assert_trees_equal(columns(table), before)


def test_copies_and_unions_are_independent_and_keep_the_total(table):
    other, plain = table.get_copy(), filled(10)
    other.append_new_set("state_set", other.state_set * 0, (6,))
    other.append(*ROW, **VALUE)
    other.union(other)
    plain.union(other)
    assert (len(table), table.state_set.any(), len(plain)) == (100, True, 212)
    assert (list(plain.shapes), plain.cumulative_reward) == (NAMES, -208)


def test_rows_stay_together_and_draws_repeat(table):
    states, numpy_state = table.state_set, np.random.get_state()[1].copy()
    table.shuffle(np.arange(100)[::-1])
    assert table("value")[0] == 99
    table.shuffle([])
    batch = table.sample_batch(300, anything=1)
    assert list(batch) == list(table.shapes)
    np.testing.assert_array_equal(batch["state_set"], states[batch["value"].astype(int)])
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)
    assert_trees_equal(*(filled(9, TransitionData(SPEC, seed=1)).sample_batch(5) for _ in "ab"))
    with pytest.raises(NotImplementedError):
        table.sample_batch(1, shuffle_flag=False)
    with pytest.raises(ValueError, match="empty"):
        TransitionData(SPEC).sample_batch(1)


def test_a_transformation_is_stored_only_when_asked(table):
    def scale(column, by):
        column *= by
        return column[:, None]

    assert table.apply_transformation("reward_set", scale, by=2).shape == (100,)
    assert table.apply_op("reward_set", scale, by=2).shape == (100, 1)
    assert table.cumulative_reward == -100
    table.apply_transformation("reward_set", scale, direct_apply=True, by=2)
    assert (table.cumulative_reward, table.get_mean_of("reward_set")) == (-200, -2)
    assert table.get_mean_of("state_set").shape == ()


def test_the_generator_gives_rows_that_the_spaces_accept_or_batches(table):
    rows = list(table.return_generator())
    assert len(rows) == 100
    for state, new_state, action, reward, done in rows:
        assert state in SPEC.obs_space and new_state in SPEC.obs_space
        assert action in SPEC.action_space and np.isscalar(reward) and done is False
        assert not np.shares_memory(state, table.state_set)
    assert [len(batch[0]) for batch in table.return_generator(10)] == [10] * 10
    endless = table.return_generator(60, assigned_keys=("value",), infinite_run=True)
    assert [next(endless)[0][[0, -1]].tolist() for _ in "abc"] == [[0, 59], [60, 99], [0, 59]]
    assert next(table.return_generator(100, True, ["value"]))[0].tolist() != list(range(100))
    with pytest.raises(ValueError, match="empty"):
        next(TransitionData(SPEC).return_generator(infinite_run=True))


def test_a_table_goes_to_a_buffer_and_back(table):
    table.append(*ROW[:3], True, 0.0, timeout=True, **VALUE)
    dataset = table.to_replay_buffer()
    assert [(len(e), e.terminated) for e in dataset.episodes] == [(25, False)] * 4 + [(1, True)]
    assert [t.extras["value"] for t in all_transitions(dataset)] == [*range(100), 1]
    assert_trees_equal(columns(TransitionData.from_replay_buffer(dataset)), columns(table))
    assert len(small("dqn").fit(dataset, 1, 1, **QUIET)) == 1


def test_shuffled_rows_keep_their_own_new_states(table):
    table.shuffle()
    with pytest.warns(UserWarning, match="starts in another state"):
        found = [t.next_observation for t in all_transitions(table.to_replay_buffer())]
    np.testing.assert_array_equal(found, table.new_state_set)


def test_a_buffer_gives_exactly_its_transitions():
    dataset = random_dataset()
    table, expected = TransitionData.from_replay_buffer(dataset), all_transitions(dataset)
    for name, field in zip(
        NAMES, ["observation", "next_observation", "action", "reward", "terminal"], strict=True
    ):
        np.testing.assert_array_equal(table(name), np.squeeze([vars(t)[field] for t in expected]))
    assert list(map(len, TrajectoryData.from_replay_buffer(dataset).trajectories)) == [10, 9] * 3
    stub = create_infinite_replay_buffer([episode([1.0], terminated=False)])
    assert len(TransitionData.from_replay_buffer(stub)) == 0
    with pytest.raises(ValueError, match="tuples or dicts"):
        TransitionData.from_replay_buffer(random_dataset(kind="dict"))


def test_the_action_space_of_the_spec_reaches_the_buffer():
    table = TransitionData(EnvSpec(spaces.Discrete(3), spaces.Discrete(2, start=-1)))
    table.append(0, -1, 1, False, 0)
    table.append(1, 0, 2, False, 0)
    assert table.to_replay_buffer().episodes[0].actions.tolist() == [[0], [1]]
    table = TransitionData(EnvSpec(spaces.Discrete(3), spaces.Box(0, 9, (1,))))
    table.append(0, 1, 1, False, 0)
    assert table.to_replay_buffer().dataset_info.action_space == d3rl.ActionSpace.CONTINUOUS


@pytest.fixture
def trajectories():
    data, reused = TrajectoryData(SPEC), TransitionData(SPEC)
    for n in (4, 6):
        data.append(filled(n, reused))
        reused.reset()
    return data


def test_trajectories_are_copies_and_join_with_timeouts(trajectories):
    other = trajectories.get_copy()
    other.union(trajectories)
    other.apply_transformation("reward_set", np.negative, direct_apply=True)
    assert other.apply_op("reward_set", np.sum).tolist() == [4, 6, 4, 6]
    assert trajectories.get_sum_of("reward_set") == -10
    assert trajectories.get_mean_of("action_set") == 0.9
    joined = trajectories.return_as_transition_data()
    assert (joined.cumulative_reward, np.flatnonzero(joined.timeout_set).tolist()) == (-10, [3, 9])
    assert list(map(len, trajectories.to_replay_buffer().episodes)) == [4, 6]
    a, b = (trajectories.return_as_transition_data(True).state_set for _ in "ab")
    assert not np.array_equal(a, b)
    other.reset()
    assert (len(other), len(trajectories)) == (0, 2)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda d: d.union(filled(1))),
        (ValueError, lambda d: d.append(TransitionData(None, [2], []))),
        (ValueError, lambda d: d.apply_op("reward_set", np.abs)),
        (ValueError, lambda d: d.apply_transformation("reward_set", lambda x: -x[:4], True)),
        (IndexError, lambda d: TrajectoryData(SPEC).return_as_transition_data()),
        (NotImplementedError, lambda d: d("state_set")),
        (NotImplementedError, lambda d: d.sample_batch(1)),
        (NotImplementedError, lambda d: d.append_new_set("x", [], [])),
    ],
)
def test_a_mistake_leaves_the_trajectories_alone(trajectories, error, call):
    with pytest.raises(error):
        call(trajectories)
    assert trajectories.apply_op("reward_set", np.sum).tolist() == [-4, -6]


def test_what_the_source_told_holds_until_its_columns_are_replaced():
    told = {"has_rewards": False, "metadata": {"fps": 30}}
    source = d3rl.dataset.ReplayBuffer(
        d3rl.dataset.InfiniteBuffer(), episodes=[episode([0, 0])], **told
    )
    table = TransitionData.from_replay_buffer(source)
    assert told.items() <= vars(table.to_replay_buffer().dataset_info).items()
    table.append_new_set("reward_set", [0, 1], [])
    table.apply_transformation("action_set", np.negative, direct_apply=True)
    info = table.to_replay_buffer().dataset_info
    assert (info.has_rewards, info.metadata) == (True, {})
