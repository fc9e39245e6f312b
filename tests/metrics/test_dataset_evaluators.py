import math
from dataclasses import dataclass, replace

import numpy as np
import optree
import pytest

import d3rl
from d3rl import metrics
from d3rl.dataset import (
    BasicTransitionPicker,
    Episode,
    FrameStackTransitionPicker,
    MixedReplayBuffer,
    MultiStepTransitionPicker,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
)
from d3rl.metrics import chunks
from d3rl.preprocessing import ConstantShiftRewardScaler, StandardObservationScaler
from tests.helpers import KINDS, QUIET, episode, observations, random_dataset, small

OF_VALUES = [
    metrics.TDErrorEvaluator,
    metrics.DiscountedSumOfAdvantageEvaluator,
    metrics.AverageValueEstimationEvaluator,
    metrics.InitialStateValueEstimationEvaluator,
    lambda episodes=None: metrics.SoftOPCEvaluator(0, episodes),
]
ALL = [
    *OF_VALUES,
    metrics.ContinuousActionDiffEvaluator,
    metrics.DiscreteActionMatchEvaluator,
    lambda episodes=None: metrics.CompareContinuousActionDiffEvaluator(Formula(2), episodes),
    lambda episodes=None: metrics.CompareDiscreteActionMatchEvaluator(Formula(2), episodes),
]


class Formula:
    """With x the sum of an observation: the action is floor(k x) mod 3, and Q is x + a."""

    gamma, reward_scaler = 0.5, None

    def __init__(self, k=1):
        self.k, self.batch_sizes = k, []

    def predict(self, observations):
        return np.floor(self.k * self._sum(observations)) % 3

    def predict_value(self, observations, actions):
        return self._sum(observations) + np.ravel(actions)

    def _sum(self, observations):
        leaves = optree.tree_leaves(observations)
        self.batch_sizes.append(len(leaves[0]))
        return sum(np.reshape(x, (len(x), -1)).sum(1, dtype=np.float64) for x in leaves)


class OwnPicker:
    def __call__(self, episode, index):
        transition = BasicTransitionPicker()(episode, index)
        return replace(transition, reward=transition.reward * 2)


def dataset_of(*episodes, picker=None):
    buffer = d3rl.dataset.InfiniteBuffer()
    return d3rl.dataset.ReplayBuffer(buffer, picker, episodes=episodes)


def ragged_episodes(kind):
    """Terminated, cut off, and cut off with a final observation, at each of three lengths."""
    rng = np.random.default_rng(0)
    for number, n in enumerate([1, 1, 1, 4, 4, 4, 9, 9, 9]):
        seen = observations(kind, n + 1, rng)
        yield Episode(
            optree.tree_map(lambda x: x[:-1], seen),
            np.arange(n)[:, None] % 3,
            rng.normal(size=(n, 1)),
            number % 3 == 0,
            final_observation=optree.tree_map(lambda x: x[-1], seen) if number % 3 == 2 else None,
        )


def step_by_step(model, episodes, picker):
    """The nine definitions, one transition at a time, in the order of ALL."""

    def one(x):
        return optree.tree_map(lambda leaf: np.float32(leaf)[None], x)

    def value(x):
        return model.predict_value(one(x), model.predict(one(x)))[0]

    errors, sums, values, starts, logged, good, from_log, from_other = ([] for _ in range(8))
    for e in episodes:
        count = len(e) - (not e.terminated) if type(picker) is OwnPicker else e.transition_count
        advantages = []
        for index in range(count):
            t = picker(e, index)
            q = model.predict_value(one(t.observation), t.action)[0]
            future = 0 if t.terminal else model.gamma**t.interval * value(t.next_observation)
            errors.append((q - t.reward[0] - future) ** 2)
            advantages.append(q - value(t.observation))
            values.append(value(t.observation))
            starts += values[-1:] if index == 0 else []
            logged.append(q)
            good += [q] if e.rewards.sum() >= 0 else []
            action = model.predict(one(t.observation))[0]
            from_log.append(action - t.action[0])
            from_other.append(action - Formula(2).predict(one(t.observation))[0])
        sums += [np.polyval(advantages[t:][::-1], model.gamma) for t in range(count)]
    scores = [*map(np.mean, (errors, sums, values, starts)), np.mean(good) - np.mean(logged)]
    for gaps in map(np.array, (from_log, from_other)):
        scores += [np.mean(gaps**2), np.mean(gaps == 0)]
    return scores


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "picker",
    [
        BasicTransitionPicker(),
        MultiStepTransitionPicker(3, 0.5),
        FrameStackTransitionPicker(2),
        OwnPicker(),
    ],
    ids=lambda picker: type(picker).__name__,
)
def test_every_score_follows_its_definition_however_it_is_chunked(kind, picker, monkeypatch):
    episodes = list(ragged_episodes(kind))
    dataset, other = dataset_of(*episodes, picker=picker), dataset_of(episodes[3], picker=picker)
    expected = pytest.approx(step_by_step(Formula(), episodes, picker), rel=1e-5, abs=1e-6)
    assert [make()(Formula(), dataset) for make in ALL] == expected
    monkeypatch.setattr(chunks, "_CHUNK_SIZE", 7)
    monkeypatch.setattr(chunks, "_STEPS_PER_GROUP", 10)
    assert [make()(Formula(), dataset) for make in ALL] == expected
    assert [make(episodes)(Formula(), other) for make in ALL] == expected


def test_short_episodes_share_batches_of_bounded_size():
    episodes = [episode([0] * 10)] * 250
    for given in (None, episodes):
        model = Formula()
        metrics.ContinuousActionDiffEvaluator(given)(model, dataset_of(*episodes))
        assert model.batch_sizes == [1024, 1024, 452]


class StepIndex(Formula):
    def predict_value(self, observations, actions):
        return observations[:, 0] - 1


@pytest.mark.parametrize("length", [1000, 1030])
def test_a_long_episode_has_one_initial_state(length):
    dataset = dataset_of(episode([0] * length))
    assert metrics.InitialStateValueEstimationEvaluator()(StepIndex(), dataset) == 0


def test_a_cut_off_episode_may_end_on_a_chunks_border():
    dataset = dataset_of(episode([0] * 1025, terminated=False))
    assert metrics.AverageValueEstimationEvaluator()(StepIndex(), dataset) == 511.5


@pytest.mark.parametrize(("gamma", "expected"), [(1, -1000.5), (0, -1)])
def test_advantages_add_up_over_a_whole_long_episode(gamma, expected):
    class AlwaysOneBetter(Formula):
        def predict(self, observations):
            return np.ones(len(observations))

    model, zeros = AlwaysOneBetter(), np.zeros((2000, 1))
    model.gamma = gamma
    dataset = dataset_of(Episode(zeros, zeros.astype(int), zeros, True))
    assert metrics.DiscountedSumOfAdvantageEvaluator()(model, dataset) == expected


def test_multi_step_rewards_are_scaled_before_they_are_summed():
    model = StepIndex()
    model.reward_scaler = ConstantShiftRewardScaler(-1.0)
    dataset = dataset_of(episode([0, 0, 0]), picker=MultiStepTransitionPicker(2, 0.5))
    # Q is 0, 1, 2, and the targets are -1.5 + 0.25 * 2, -1.5 and -1.
    assert metrics.TDErrorEvaluator()(model, dataset) == pytest.approx((1 + 2.5**2 + 3**2) / 3)


def test_a_real_model_is_scored_through_its_scalers():
    dataset = random_dataset(kind="dict")
    model = small(
        "td3",
        encoder=d3rl.models.VectorEncoderFactory([8]),
        observation_scaler=StandardObservationScaler(),
        reward_scaler=ConstantShiftRewardScaler(3.0),
    )
    first = dataset.episodes[0]
    history = model.fit(dataset, 1, evaluators={"td": metrics.TDErrorEvaluator([first])}, **QUIET)
    x = first.observations
    following = np.append(model.predict_value(x, model.predict(x))[1:], 0)
    errors = model.predict_value(x, first.actions) - (first.rewards[:, 0] + 3) - 0.99 * following
    assert history[0][1]["td"] == pytest.approx(np.mean(errors**2), rel=1e-5)


def test_every_kind_of_buffer_gives_the_episodes_that_it_holds():
    score, episodes = (
        metrics.AverageValueEstimationEvaluator(),
        [episode([0] * n) for n in (9, 3, 5)],
    )
    fifo = create_fifo_replay_buffer(6, episodes)  # the first is gone, and the second counts whole
    assert score(StepIndex(), fifo) == (3 + 10) / 8
    mixed = MixedReplayBuffer(fifo, create_infinite_replay_buffer(episodes[:1]), 0.5)
    assert score(StepIndex(), mixed) == (3 + 10 + 36) / 17


def test_a_users_picker_gets_the_users_own_episodes():
    @dataclass(frozen=True)
    class Tagged(Episode):
        tag: float = 0

    def picker(episode, index):
        return replace(BasicTransitionPicker()(episode, index), observation=np.array([episode.tag]))

    tagged = Tagged(np.zeros((2, 1)), np.full((2, 1), 0.5), np.zeros((2, 1)), True, 8.0)
    dataset = dataset_of(tagged, picker=picker)
    for given in (None, [tagged]):
        assert metrics.AverageValueEstimationEvaluator(given)(StepIndex(), dataset) == 7


def test_soft_opc_says_why_it_is_nan():
    with pytest.warns(UserWarning, match="return_threshold=9. The best return is 3"):
        assert math.isnan(metrics.SoftOPCEvaluator(9)(Formula(), dataset_of(episode([1, 2]))))


@pytest.mark.parametrize("make", ALL)
def test_what_cannot_be_scored_is_refused(make):
    class Transformer(Formula):
        def as_stateful_wrapper(self, target_return): ...

    one_step, good = episode([1], terminated=False), episode([1, 2])
    for episodes, message in [
        ([], "no episodes"),
        (dataset_of(good), "list of episodes"),
        ([one_step], "no transitions"),
        ([good, episode([1, np.nan])], "Episode 1: rewards has nan in row 1"),
        ([replace(good, rewards=np.ones((n, 1))) for n in (1, 3)], "one row per step"),
    ]:
        with pytest.raises(ValueError, match=message):
            make(episodes)
    with pytest.raises(ValueError, match="no transitions"):
        make()(Formula(), dataset_of(one_step))
    with pytest.raises(ValueError, match="needs a dataset"):
        make()(Formula(), [good])
    with pytest.raises(ValueError, match="transformer"):
        make()(Transformer(), dataset_of(good))


@pytest.mark.parametrize("name", ["bc", "discrete_bc"])
def test_a_model_without_a_critic_is_refused(name):
    model = small(name)
    model.build_with_dataset(random_dataset(name != "bc"))
    for make in OF_VALUES:
        with pytest.raises(ValueError, match="needs Q-values"):
            make().check_algo(model)


def test_actions_of_the_wrong_kind_or_size_are_refused():
    with pytest.raises(ValueError, match="Use DiscreteActionMatchEvaluator"):
        metrics.ContinuousActionDiffEvaluator().check_algo(small("dqn"))
    with pytest.raises(ValueError, match="Use ContinuousActionDiffEvaluator"):
        metrics.DiscreteActionMatchEvaluator().check_algo(small("bc"))
    with pytest.raises(ValueError, match="Use CompareContinuousActionDiffEvaluator"):
        metrics.CompareDiscreteActionMatchEvaluator(small("bc"))
    with pytest.raises(ValueError, match=r"shape \(1,\), with actions of shape \(2,\)"):
        metrics.ContinuousActionDiffEvaluator()(Formula(), random_dataset())
    with pytest.raises(ValueError, match="met continuous actions"):
        metrics.DiscreteActionMatchEvaluator()(Formula(), dataset_of(episode([1, 2])))


def test_a_policy_of_chunks_is_scored_only_if_it_reads_single_steps():
    data, evaluator = random_dataset(), metrics.ContinuousActionDiffEvaluator()
    single, longer = (small("flow_bc", history_size=size) for size in (1, 2))
    single.fit(data, 0, **QUIET)
    assert 0 < evaluator(single, data) < 8  # two actions within [-1, 1]
    with pytest.raises(ValueError, match="history_size=1"):
        evaluator(longer, data)
