"""Tests of how flat logs are validated and cut into episodes."""

import numpy as np
import pandas as pd
import pytest

from d3rl import ActionSpace
from d3rl.dataset import (
    Episode,
    EpisodeGenerator,
    InfiniteBuffer,
    MDPDataset,
    ReplayBuffer,
    Signature,
    create_infinite_replay_buffer,
)
from tests.helpers import CountingEnv, all_transitions, assert_trees_equal, episode, random_dataset


def logs(n=4, **changes):
    rows = {
        "observations": np.arange(2.0 * n).reshape(n, 2),
        "actions": np.linspace(0.1, 0.9, n),
        "rewards": np.arange(float(n)),
        "terminals": np.arange(n) == n - 1,
    }
    return rows | changes


def shape(dataset):
    return [(e.size(), e.terminated) for e in dataset.episodes]


def test_rows_after_the_last_flag_are_kept_with_a_notice():
    with pytest.warns(UserWarning, match="last 3 rows"):
        dataset = MDPDataset(**logs(5, terminals=[0, 1, 0, 0, 0]))
    assert shape(dataset) == [(2, True), (3, False)]
    assert dataset.transition_count == 4


@pytest.mark.parametrize(
    ("terminals", "timeouts", "terminated"),
    [
        ([0, 1, 1, 1], [0, 1, 0, 1], [False, True, False]),  # Stable-Baselines3's dones
        ([0, 1, 1, 0], [0, 1, 0, 1], [True, True, False]),  # gymnasium: a pure timeout exists
    ],
)
def test_a_row_with_both_flags(terminals, timeouts, terminated):
    flags = {"terminals": np.array(terminals, bool), "timeouts": np.array(timeouts, bool)}
    for episodes in (MDPDataset(**logs(**flags)).episodes, EpisodeGenerator(**logs(**flags))()):
        assert [e.terminated for e in episodes] == terminated
    assert [flag.tolist() for flag in flags.values()] == [terminals, timeouts]


def test_flags_may_be_column_vectors():
    flags = {
        "terminals": np.array([[0], [0], [0], [1]]),
        "timeouts": np.array([[0], [1], [0], [0]]),
    }
    assert shape(MDPDataset(**logs(**flags))) == [(2, False), (2, True)]


def test_a_truncated_single_step_is_kept_though_it_has_no_transition():
    dataset = MDPDataset(**logs(timeouts=[1, 0, 0, 0]))
    assert shape(dataset) == [(1, False), (3, True)]
    assert [t.reward.item() for t in all_transitions(dataset)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((6, 2))}, "observations has 6, actions has 4"),
        ({"rewards": np.zeros(3)}, "rewards has 3"),
        ({"terminals": [0, 1]}, "terminals has 2"),
        ({"extras": {"p": np.ones(2)}}, r"extras\['p'\] has 2"),
        ({"observations": [0, np.nan, 2, 3]}, "observations has nan in row 1"),
        ({"observations": {"a": np.array([0, 1, np.inf, 3])}}, r"\['a'\] has inf in row 2"),
        ({"actions": [0.5, 0.5, 0.5, np.nan]}, "actions has nan in row 3"),
        ({"rewards": [1e39, 0, 0, 0]}, "rewards has 1e.39 in row 0"),
        ({"terminals": [0, np.nan, 0, 1]}, "terminals must be 0 or 1, but row 1"),
        ({"timeouts": [0, 0, 2, 0]}, "timeouts must be 0 or 1, but row 2"),
        ({"actions": ["a", "b", "a", "b"]}, "actions must be numbers"),
        ({"rewards": np.zeros((4, 2))}, "one column"),
        ({"actions": [-1, 0, 1, 0]}, "has -1 in row 0"),
        ({"actions": [0, 1, 4, 0], "action_size": 2}, "0 to 1, but actions has 4 in row 2"),
        ({"action_space": ActionSpace.DISCRETE}, "whole numbers"),
        ({"action_size": 3}, "have 1 dimensions"),
    ],
)
def test_bad_data_is_refused_by_array_and_row(changes, message):
    with pytest.raises(ValueError, match=message):
        MDPDataset(**logs(**changes))


def test_bad_episodes_are_refused_by_number():
    with pytest.raises(ValueError, match="Episode 1: rewards has nan in row 1"):
        create_infinite_replay_buffer([episode([1.0]), episode([1, np.nan])])
    with pytest.raises(ValueError, match="Episode 1: a step has the shapes"):
        create_infinite_replay_buffer([episode([1.0]), episode([1], observations=np.ones((1, 2)))])


def space_of(*actions, **options):
    episodes = [Episode(np.zeros((len(a), 1)), a, np.zeros(len(a)), True) for a in actions]
    info = ReplayBuffer(InfiniteBuffer(), episodes=episodes, **options).dataset_info
    return info.action_space.name, info.action_size


def test_the_action_space_is_guessed_from_all_the_actions():
    assert space_of([0.0, 1.0], [0.3, -0.7]) == ("CONTINUOUS", 1)
    assert space_of([[14.0, 6.0], [10.0, 8.0]]) == ("CONTINUOUS", 2)
    assert space_of([0.0, 1.0], [2.0]) == ("DISCRETE", 3)


def test_a_later_episode_never_loses_digits_to_the_first_ones_dtype():
    dataset = create_infinite_replay_buffer([episode([1, 2]), episode([0.5])])
    assert dataset.episodes[1].rewards.item() == 0.5
    dataset = create_infinite_replay_buffer([episode([1, 2])])
    dataset.append_episode(episode([0.25]))
    assert [e.compute_return() for e in dataset.episodes] == [3, 0.25]


def test_doubts_about_the_actions_are_reported():
    with pytest.warns(UserWarning, match="both accept"):
        assert space_of([20.0, 30.0]) == ("DISCRETE", 31)
    with pytest.warns(UserWarning, match="1 of the 4 actions have no data, such as 1"):
        assert space_of([0, 2, 3]) == ("DISCRETE", 4)
    with pytest.warns(UserWarning, match="taken as continuous"):
        assert space_of([-1.0, 0.0, 1.0]) == ("CONTINUOUS", 1)


def test_a_stated_space_beats_a_guess():
    import gymnasium

    with pytest.warns(UserWarning, match="such as 2, 3"):
        env = CountingEnv(action_space=gymnasium.spaces.Discrete(4))
        assert space_of([0, 1], env=env) == ("DISCRETE", 4)
    assert space_of([0.0, 1.0], action_space=ActionSpace.CONTINUOUS) == ("CONTINUOUS", 1)


def test_array_likes_are_read_by_position():
    frame = pd.DataFrame({"a": [1, 2], "b": [True, False]}, index=[8, 7])
    dataset = MDPDataset(frame, [[0.5], [0.25]], [1, 2], pd.Series([0, 1], index=[7, 8]))
    assert dataset.episodes[0].observations.tolist() == [[1, 1], [2, 0]]
    assert shape(dataset) == [(2, True)]


def test_lists_of_arrays_are_tuples_unless_they_have_one_array_per_step():
    assert MDPDataset(**logs(observations=np.arange(4))).episodes[0].observations.shape == (4, 1)
    rows = MDPDataset(**logs(observations=[np.full(3, i) for i in range(4)]))
    assert rows.episodes[0].observations[:, 0].tolist() == [0, 1, 2, 3]
    parts = MDPDataset(**logs(observations=[np.zeros((4, 2)), np.ones((4, 3))]))
    assert parts.sample_transition_batch(5).observation_shape == ((2,), (3,))


def test_dicts_go_by_sorted_key():
    dataset = MDPDataset(**logs(observations={"z": np.zeros((4, 2)), "a": np.ones((4, 3))}))
    assert dataset.dataset_info.observation_signature.shape == [(3,), (2,)]


def test_the_dataset_does_not_change_with_the_callers_arrays():
    rows = logs()
    dataset = MDPDataset(**rows)
    rows["observations"][:] = -1
    assert dataset.episodes[0].observations.min() == 0


def test_memory_mapped_observations_are_never_copied():
    mapped = np.lib.format.open_memmap("o.npy", "w+", np.uint8, (6, 1, 2, 2))
    mapped[:] = np.arange(6).reshape(6, 1, 1, 1)
    dataset = MDPDataset(**logs(6, observations=mapped, terminals=[0, 1, 0, 1, 0, 1]))
    again = create_infinite_replay_buffer(dataset.episodes[::-2])
    for derived in (dataset, again, *dataset.split(0.3)):
        assert all(np.shares_memory(e.observations, mapped) for e in derived.episodes)
    batch = again.sample_transition_batch(50)
    assert set(batch.rewards.ravel()) == {0, 1, 4, 5}
    np.testing.assert_array_equal(batch.observations[:, 0, 0, :1], batch.rewards)


def test_images_stay_uint8_and_episodes_are_views_of_one_column():
    first, second = random_dataset(kind="image").episodes[:2]
    assert first.observations.dtype == np.uint8
    assert first.observations.base is second.observations.base is not None


def test_extras_travel_with_their_rows():
    dataset = MDPDataset(**logs(terminals=[0, 1, 0, 1]), extras={"double": np.arange(4) * 2})
    for part in (dataset, *dataset.split(0.5), create_infinite_replay_buffer(dataset.episodes)):
        batch = part.sample_transition_batch(20)
        np.testing.assert_array_equal(batch.extras["double"], 2 * batch.rewards[:, 0])
    with pytest.raises(ValueError, match="double"):
        dataset.append(np.zeros(2), 0.5, 9)
    dataset.append(np.zeros(2), 0.5, 9, extras={"double": 18})
    dataset.clip_episode(True)
    assert dataset.episodes[-1].extras["double"].tolist() == [18]


def test_split_divides_whole_episodes_and_keeps_the_settings():
    dataset = random_dataset(discrete=True, n=100)
    train, valid = dataset.split(0.2, seed=3)
    assert (train.size(), valid.size()) == (8, 2)
    returns = [sorted(e.compute_return() for e in d.episodes) for d in (dataset, train, valid)]
    assert returns[0] == sorted(returns[1] + returns[2])
    assert valid.dataset_info == dataset.dataset_info
    assert valid.transition_picker is dataset.transition_picker
    assert_trees_equal(dataset.split(0.2, seed=3)[1].episodes[0].rewards, valid.episodes[0].rewards)
    with pytest.raises(ValueError, match="between 0 and 1"):
        dataset.split(20)


def test_datasets_that_share_columns_do_not_see_each_others_appends():
    dataset = create_infinite_replay_buffer([episode([1.0]), episode([2.0])])
    dataset.append_episode(episode([3.0]))
    parts = [dataset, *dataset.split(0.3)]
    for i, part in enumerate(parts):
        part.append_episode(episode([10.0 + i]))
    assert [part.episodes[-1].compute_return() for part in parts] == [10, 11, 12]


def test_the_generator_and_bare_signatures_make_buffers_too():
    generator = EpisodeGenerator(**logs(terminals=[0, 1, 0, 1]))
    assert ReplayBuffer.from_episode_generator(generator, InfiniteBuffer()).size() == 2
    one = Signature([np.dtype("float32")], [(1,)])
    signatures = {f"{name}_signature": one for name in ("observation", "action", "reward")}
    buffer = ReplayBuffer(
        InfiniteBuffer(), **signatures, action_space=ActionSpace.DISCRETE, action_size=2
    )
    buffer.append(one.sample()[0], 1, 2.0)
    buffer.clip_episode(True)
    assert buffer.sample_transition().action.tolist() == [1]
    with pytest.raises(ValueError, match="episodes, env or signatures"):
        ReplayBuffer(InfiniteBuffer())
