import dataclasses

import gym
import gymnasium
import numpy as np
import optree
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from d3rl import TorchMiniBatch
from d3rl import preprocessing as p
from d3rl.dataset import (
    BasicTrajectorySlicer,
    BasicTransitionPicker,
    Episode,
    FrameStackTrajectorySlicer,
    FrameStackTransitionPicker,
    MultiStepTransitionPicker,
    TransitionMiniBatch,
    create_infinite_replay_buffer,
)
from tests.helpers import KINDS, SamplingEnv, all_transitions, assert_close, episode, random_dataset

FITTED = [
    p.MinMaxObservationScaler,
    p.StandardObservationScaler,
    p.MinMaxActionScaler,
    p.MinMaxRewardScaler,
    p.StandardRewardScaler,
    p.ReturnBasedRewardScaler,
]


def fit(scaler, *episodes, picker=None):
    scaler.fit_with_transition_picker(episodes, picker or BasicTransitionPicker())
    return scaler


def seeing(rows):
    return episode(np.zeros(len(rows)), observations=np.asarray(rows))


def both_ways(scaler, x):
    """The NumPy result, once the torch one has agreed with it."""
    result = scaler.transform_numpy(x)
    tensors = scaler.transform(optree.tree_map(torch.from_numpy, x))
    optree.tree_map(
        lambda a, b: np.testing.assert_allclose(a, b.numpy(), rtol=1e-5, atol=1e-6), result, tensors
    )
    return result


@pytest.mark.parametrize(
    ("scaler", "expected"),
    [
        (p.PixelObservationScaler(), 4 / 255),
        (p.MinMaxObservationScaler([2], [10]), -0.5),
        (p.StandardObservationScaler([1], [1.5], 0.5), 1.5),
        (p.MinMaxActionScaler(np.array([0]), np.array([5])), 0.6),
        (p.MultiplyRewardScaler(3), 12),
        (p.ClipRewardScaler(-5, 5, 2), 8),
        (p.MinMaxRewardScaler(2, 10, 2), 0.5),
        (p.StandardRewardScaler(1, 1.5, 0.5, 2), 3),
        (p.ReturnBasedRewardScaler(30, 10, 100), 20),
        (p.ConstantShiftRewardScaler(-1, 10), 30),
        (p.ConstantShiftRewardScaler(-1, 10, True), 39),
    ],
)
def test_each_formula_its_reverse_and_its_stored_form(scaler, expected):
    x = np.array([[4.0]], np.float32)
    for one in (scaler, type(scaler).deserialize(scaler.serialize())):
        assert both_ways(one, x).item() == pytest.approx(expected)
        assert one.reverse_transform_numpy(one.transform_numpy(x)).item() == pytest.approx(4)
        assert one.reverse_transform(one.transform(torch.tensor(x))).item() == pytest.approx(4)


def test_clipping():
    assert both_ways(p.ClipRewardScaler(-1, None, 2), np.array([-5.0, 5.0])).tolist() == [-2, 10]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", FITTED)
@given(data=st.data())
def test_finite_data_gives_finite_results_of_any_range_and_dtype(kind, data):
    dtype = data.draw(st.sampled_from([np.uint8, np.int64, np.float16, np.float32, np.float64]))
    limits = (
        {"min_value": -(2.0**100), "max_value": 2.0**100}
        if dtype in (np.float32, np.float64)
        else {}
    )
    elements = {"allow_nan": False, "allow_infinity": False, **limits}
    values = data.draw(arrays(dtype, st.tuples(st.integers(1, 6), st.just(1)), elements=elements))
    parts = [Episode(x, x, x, True) for x in (values, values[:1])]
    scaler = fit(kind(), *parts)
    assert np.isfinite(scaler.transform_numpy(values)).all()
    assert scaler.transform(torch.from_numpy(values)).isfinite().all()


def test_a_constant_column_becomes_zero_and_comes_back():
    scaler = fit(p.MinMaxObservationScaler(), seeing([[0, 5], [1, 5], [2, 5]]))
    assert both_ways(scaler, np.array([[1, 5]])).tolist() == [[0, 0]]
    assert scaler.reverse_transform_numpy(np.zeros((1, 2))).tolist() == [[1, 5]]


@pytest.mark.parametrize("kind", [p.MinMaxRewardScaler, p.ReturnBasedRewardScaler])
def test_equal_rewards_get_a_warning(kind):
    with pytest.warns(UserWarning, match="zero range"):
        scaler = fit(kind(), episode([1, 1]), episode([1, 1]))
    assert np.isfinite(both_ways(scaler, np.ones((1, 1))))


def test_uint8_does_not_wrap_around():
    scaler = fit(p.MinMaxObservationScaler(), seeing(np.array([[10], [200]], np.uint8)))
    assert both_ways(scaler, np.zeros((1, 1), np.uint8)).item() == pytest.approx(-1.105, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "edge"), [(p.StandardObservationScaler, 1.2246), (p.MinMaxObservationScaler, 1)]
)
def test_a_column_that_float32_loses_gets_a_warning(kind, edge):
    stamps = 1.7e9 + np.array([[0.0], [10], [20]])
    with pytest.warns(UserWarning, match=r"features \[0\].*float32"):
        scaler = fit(kind(), seeing(stamps))
    assert both_ways(scaler, stamps).ravel() == pytest.approx([-edge, 0, edge], abs=1e-3)


def test_a_spread_below_eps_gets_a_warning():
    with pytest.warns(UserWarning, match="less than eps"):
        scaler = fit(p.StandardObservationScaler(), seeing([[-1e-5], [1e-5]]))
    assert scaler.transform_numpy(np.array([[1e-5]])).item() == pytest.approx(0.0099, abs=1e-4)


def test_the_slicer_gives_every_step_of_ragged_episodes():
    episodes = [episode([1, 2]), episode([3, 4, 10], False)]
    standard, extremes, returns = (
        p.StandardRewardScaler(),
        p.MinMaxRewardScaler(),
        p.ReturnBasedRewardScaler(),
    )
    for scaler in (standard, extremes, returns):
        scaler.fit_with_trajectory_slicer(episodes, BasicTrajectorySlicer())
    assert (standard.mean, standard.std) == pytest.approx((4, 10**0.5))
    assert (extremes.minimum, extremes.maximum, returns.return_min, returns.return_max) == (
        1,
        10,
        3,
        17,
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "picker",
    [BasicTransitionPicker(), FrameStackTransitionPicker(2), MultiStepTransitionPicker(3, 0.9)],
)
@pytest.mark.parametrize("own", [False, True])
def test_statistics_are_those_of_what_the_picker_gives(kind, picker, own):
    chosen = (lambda episode, index: picker(episode, index)) if own else picker
    dataset = random_dataset(kind=kind, transition_picker=chosen)
    rows = optree.tree_map(
        lambda *x: np.float64(x), *(t.observation for t in all_transitions(dataset))
    )
    standard = fit(p.StandardObservationScaler(), *dataset.episodes, picker=chosen)
    extremes = fit(p.MinMaxObservationScaler(), *dataset.episodes, picker=chosen)
    standard = p.StandardObservationScaler.deserialize(standard.serialize())
    for found, reduce in (
        (standard.mean, np.mean),
        (standard.std, np.std),
        (extremes.maximum, np.max),
    ):
        optree.tree_map(
            lambda a, b, f=reduce: assert_close(a, f(b, axis=0)),
            found,
            rows,
        )
    both_ways(standard, rows)


def test_chunking_does_not_change_the_statistics():
    rows = np.random.default_rng(0).normal(size=(9000, 50)) + np.linspace(0, 99, 9000)[:, None]
    scaler = fit(p.StandardObservationScaler(), *map(seeing, np.split(rows, [3, 7000, 7001])))
    np.testing.assert_allclose([scaler.mean, scaler.std], [rows.mean(0), rows.std(0)], rtol=1e-12)


def test_stacked_frames_through_the_slicer():
    scaler = p.StandardObservationScaler()
    scaler.fit_with_trajectory_slicer([episode([0, 0, 0])], FrameStackTrajectorySlicer(2))
    assert scaler.mean.tolist() == [1, 2]


def test_multi_step_rewards_are_scaled_before_they_are_summed():
    picker = MultiStepTransitionPicker(3, 1.0)
    batch = create_infinite_replay_buffer([episode([0, 0, 0])], picker).sample_transition_batch(20)

    def scaled(batch):
        shift = p.ConstantShiftRewardScaler(-1)
        return TorchMiniBatch.from_batch(batch, 0.5, True, "cpu", reward_scaler=shift)

    for one in (batch, TransitionMiniBatch.from_transitions(batch.transitions)):
        np.testing.assert_array_equal(scaled(one).rewards, -one.intervals)
        np.testing.assert_array_equal(scaled(one).returns_to_go, -2 + 2 * 0.5**one.intervals)
    assert scaled(dataclasses.replace(batch, rewards=batch.rewards + 5)).rewards.unique() == 4
    assert (
        fit(p.ReturnBasedRewardScaler(), episode([1, 1, 1]), episode([0]), picker=picker).return_max
        == 3
    )


@pytest.mark.parametrize("kind", [p.MinMaxObservationScaler, p.MinMaxActionScaler])
@pytest.mark.parametrize("as_input", [np.asarray, torch.from_numpy])
def test_min_max_clips_its_own_rounding_and_nothing_else(kind, as_input):
    low, high = np.sort(np.random.default_rng(0).normal(size=(2, 500)).astype(np.float32), axis=0)
    x = np.stack([low, high, 0.3 * low + 0.7 * high, low - 1e-5, high + 1])
    a, b = low.astype(np.float64), high.astype(np.float64)
    formula = (x - ((a + b) / 2).astype(np.float32)) / ((b - a) / 2).astype(np.float32)
    assert (abs(formula[:2]) > 1).any() and (abs(formula[3:]) > 1).all()

    scaler = kind(low, high)
    transform = scaler.transform_numpy if as_input is np.asarray else scaler.transform
    scaled = np.asarray(transform(as_input(x)))
    assert_close(scaled[:2], formula[:2].clip(-1, 1), rtol=0)
    assert_close(scaled[2:], formula[2:], rtol=0)


@pytest.mark.parametrize("library", [gym, gymnasium])
def test_fitting_to_real_envs(library):
    observations, actions = p.MinMaxObservationScaler(), p.MinMaxActionScaler()
    with pytest.warns(UserWarning, match=r"features \[1, 3\].*left unscaled"):
        observations.fit_with_env(library.make("CartPole-v1"))
    assert both_ways(observations, np.array([[2.4, 0.5, 0, 0.5]]))[0] == pytest.approx(
        [0.5, 0.5, 0, 0.5]
    )
    actions.fit_with_env(library.make("Pendulum-v1"))
    assert (actions.minimum.tolist(), actions.maximum.tolist()) == ([-2], [2])
    with pytest.raises(NotImplementedError, match="give it mean and std"):
        p.StandardObservationScaler().fit_with_env(library.make("Pendulum-v1"))


@pytest.mark.parametrize("through", ["picker", "own picker", "slicer", "env"])
def test_a_tuple_scaler_fits_only_its_unfitted_parts(through):
    scaler = p.TupleObservationScaler(
        [p.MinMaxObservationScaler([0], [10]), p.MinMaxObservationScaler()]
    )
    episodes = [episode([0, 0], observations={"b": np.array([[2.0], [6]]), "a": np.ones((2, 1))})]
    box = gymnasium.spaces.Box(2, 6, (1,))
    {
        "picker": lambda: fit(scaler, *episodes),
        "own picker": lambda: fit(scaler, *episodes, picker=lambda *a: BasicTransitionPicker()(*a)),
        "slicer": lambda: scaler.fit_with_trajectory_slicer(episodes, BasicTrajectorySlicer()),
        "env": lambda: scaler.fit_with_env(SamplingEnv(gymnasium.spaces.Dict(a=box, b=box), box)),
    }[through]()
    restored = p.TupleObservationScaler.deserialize(scaler.serialize())
    assert both_ways(restored, {"b": np.array([[5.0]]), "a": np.array([[5.0]])}) == {
        "a": 0,
        "b": 0.5,
    }


def test_pixels_beside_vectors():
    scaled = both_ways(p.PixelObservationScaler(), (np.full((1, 1, 1, 1), 51), np.full((1, 1), 51)))
    assert [part.item() for part in scaled] == [0.2, 51]


@pytest.mark.parametrize("kind", FITTED)
def test_misuse_is_explained(kind):
    with pytest.raises(ValueError, match="not fitted"):
        kind().transform_numpy(np.ones((1, 1)))
    with pytest.raises(ValueError, match="or neither"):
        kind(1.0)
    with pytest.raises(ValueError, match="without transitions"):
        fit(kind(), episode([1], False))


def test_a_constant_action_is_the_only_one_a_policy_can_take():
    scaler = p.MinMaxActionScaler([0, 0.02], [2, 0.02])
    assert scaler.reverse_transform_numpy(np.array([[0.5, 0.5]])).tolist() == [[1.5, 0.02]]


def test_a_tuple_scaler_fits_to_one_copy_of_a_vector_env():
    def make():
        env = gymnasium.make("Pendulum-v1")
        pair = gymnasium.spaces.Tuple([env.observation_space] * 2)
        return gymnasium.wrappers.TransformObservation(env, lambda x: (x, x), pair)

    scaler = p.TupleObservationScaler([p.MinMaxObservationScaler() for _ in range(2)])
    scaler.fit_with_env(gymnasium.vector.SyncVectorEnv([make, make]))
    assert [part.maximum.tolist() for part in scaler.observation_scalers] == [[1, 1, 8]] * 2


def test_a_negative_std_is_not_taken_for_a_constant_feature():
    scaler = p.StandardObservationScaler([100], [-1], eps=0)
    assert both_ways(scaler, np.array([[102.0]]))[0] == pytest.approx([-2])
