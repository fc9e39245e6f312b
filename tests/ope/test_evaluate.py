import json
import math

import numpy as np
import pytest
import torch

import d3rl
from d3rl.dataset import Episode, MDPDataset, create_infinite_replay_buffer
from d3rl.ope import evaluate
from d3rl.ope.logs import Logs
from d3rl.ope.results import Interval
from tests.helpers import QUIET, CountingEnv, dataset_for, random_dataset, small
from tests.ope.tasks import RATIOS, aiming, guesser, guessing, holds


@pytest.mark.parametrize(("scale", "offset", "gamma"), [(1e-6, 0, 0.5), (1e3, 1e6, 1.0)])
def test_every_estimator_finds_a_known_value_at_any_scale(scale, offset, gamma):
    logs, steps = guessing(600, 5, scale=scale, offset=offset), sum(gamma**t for t in range(5))
    report = evaluate(guesser(0.65), logs, gamma=gamma, confidence=0.999)
    truth, span = steps * (0.65 * scale + offset), steps * scale
    assert list(report) == ["fqe", "is", "wis", "pdis", "wpdis", "dr", "wdr", "dice"]
    for key in ("fqe", "dr", "wdr", "dice"):
        assert report[key].value == pytest.approx(truth, abs=0.02 * span, rel=0), key
    assert all(holds(report[key], truth) for key in RATIOS)
    assert [estimate.reason for estimate in report.values()] == [""] * 8
    assert holds(report["wdr"].difference, truth - steps * (0.5 * scale + offset))
    assert report["wdr"].difference.low > 0
    assert report.effective_sample_size == pytest.approx(600 / 1.09**5, rel=0.1)
    assert (report.propensities, report.uncovered_share) == ("logged", 0)


def test_a_time_limit_ends_the_return_and_states_may_be_ones_that_the_policy_seeks():
    """Action 1 climbs a rung, 0 falls to the ground, and a step pays its rung. Cut off after 5."""
    actions = np.random.default_rng(0).integers(2, size=(300, 5))
    rungs = np.zeros((300, 5))
    for t in range(4):
        rungs[:, t + 1] = (rungs[:, t] + 1) * actions[:, t]
    ends = np.arange(1500) % 5 == 4
    logs = MDPDataset(rungs.reshape(-1, 1), actions.ravel(), rungs.ravel(), 0 * ends, ends)
    report = evaluate(lambda x: np.ones(len(x), int), logs)
    assert report.logged_return == pytest.approx(rungs.sum(1).mean())
    for key in ("fqe", "dice"):
        assert (report[key].value, report[key].reliable) == (pytest.approx(10, abs=0.3), True)
    assert not report["wis"].reliable
    assert report.propensities == "estimated"
    assert "cannot count the error of estimating them" in report["dr"].reason


def test_continuous_actions_in_raw_units():
    report = evaluate(lambda x: 10 * x + 5, aiming(2000), bandwidth=2)
    assert report["fqe"].value == pytest.approx(-0.25, abs=0.03)
    for key in RATIOS:  # the kernel adds its variance, 4 / 100
        assert holds(report[key], -0.29) and "kernel" in report[key].reason
    assert report.estimate.reliable and holds(report.estimate, -0.25)


def test_estimated_densities_and_coverage():
    logs = aiming(2000, logged=False)
    near, far = (evaluate(lambda x, s=s: 10 * x + s, logs, estimators="is") for s in (5, 45))
    width = 10 * 2000 ** (-1 / 5)
    assert near["is"].value == pytest.approx(-0.25 - width**2 / 100, abs=0.05)
    assert near.uncovered_share < 0.02 and far.uncovered_share > 0.95
    assert "hardly ever take" in far["is"].reason


def test_estimated_probabilities_stand_in_for_logged_ones():
    report = evaluate(guesser(0.6), guessing(1500, chance=0.8, logged=False), estimators="wpdis")
    assert report["wpdis"].value == pytest.approx(1.8, abs=0.12)


def test_a_policy_that_no_episode_follows_gets_no_number(hasty):
    logs = guessing(36, steps=12)
    report = evaluate(guesser(1.0), logs)
    assert report.effective_sample_size == 0
    for key in [*RATIOS, "dr", "wdr"]:
        assert "No logged episode follows the policy" in report[key].reason
        assert math.isnan(report[key].value)
    assert (
        json.loads(json.dumps(report.to_dict(), allow_nan=False))["estimates"]["is"]["low"] is None
    )


@pytest.mark.filterwarnings("ignore:1 of the 3 actions have no data")
def test_actions_that_were_never_logged_leave_nothing_reliable():
    report = evaluate(
        lambda x: np.tile([0.25, 0.25, 0.5], (len(x), 1)), guessing(200, action_size=3)
    )
    assert report.uncovered_share == pytest.approx(0.5)
    assert not any(estimate.reliable for estimate in report.values())
    assert report.warnings[0] == "These logs cannot tell how good the policy is."


def test_wrong_propensities_and_heavy_tails_are_noticed(hasty):
    def reason(propensities):
        logs = guessing(len(propensities), 1, extras={"propensity": propensities})
        return evaluate(guesser(0.5), logs, estimators="wis")["wis"].reason

    assert reason(np.full(1000, 0.5)) == ""
    assert "average 2 and not 1" in reason(np.full(1000, 0.25))
    assert "too narrow" in reason(np.r_[0.01, np.full(999, 0.5)])
    assert "only 5 episodes" in reason(np.full(5, 0.5))


@pytest.mark.parametrize("method", ["bootstrap", "t", "hoeffding", "bernstein"])
def test_the_logging_policy_has_the_logged_return(hasty, method):
    exact = guessing(50, chance=0.7)
    rounded = np.concatenate([e.extras["propensity"] for e in exact.episodes], dtype=np.float32)
    logs = guessing(50, chance=0.7, extras={"propensity": rounded})
    report = evaluate(guesser(0.7), logs, estimators=RATIOS, interval=method)
    assert report.logged_return == pytest.approx(
        np.mean([e.compute_return() for e in logs.episodes])
    )
    for estimate in report.values():
        assert [*vars(estimate).values()][:3] == pytest.approx(
            [*vars(report.logged_interval).values()]
        )
        assert estimate.difference == Interval(0, 0, 0)
    assert report.effective_sample_sizes == pytest.approx((50, 50, 50))


def test_short_episodes_do_not_vouch_for_long_ones(hasty):
    lengths = np.where(np.arange(1000) % 20, 1, 15)
    actions, long = np.random.default_rng(0).integers(2, size=1700), np.repeat(lengths > 1, lengths)
    ends = np.isin(np.arange(1700), np.cumsum(lengths) - 1)
    logs = MDPDataset(1.0 * long, actions, long, ends, extras={"propensity": np.full(1700, 0.5)})
    report = evaluate(lambda x: np.ones(len(x), int), logs, estimators="wis")
    assert report.effective_sample_size > 400 and "long episodes" in report["wis"].reason


def test_rare_rewards_need_enough_matches(hasty):
    def reasons(every):
        arms, clicks = np.arange(2000) % 10, np.arange(2000) % every == 1
        extras = {"propensity": np.full(2000, 0.1)}
        logs = MDPDataset(0.0 * arms, arms, clicks, np.ones(2000), extras=extras)
        report = evaluate(lambda x: np.zeros(len(x), int), logs, estimators=["wis", "dice"])
        return ["Nearly all rewards" in estimate.reason for estimate in report.values()]

    assert reasons(every=200) == [True, True]
    assert reasons(every=10) == [False, False]  # 20 clicks were to be expected, so none is news


def test_steps_that_the_discount_erases_need_no_match(hasty):
    report = evaluate(guesser(1.0), guessing(200, steps=20), gamma=0, estimators=["wpdis", "wis"])
    assert (report["wpdis"].value, report["wpdis"].reliable) == (pytest.approx(1), True)
    assert math.isnan(report["wis"].value) and not report["wis"].reliable


def test_one_uncovered_step_is_enough():
    first = np.arange(2400) % 12 == 0
    actions = np.where(first, 0, np.random.default_rng(0).integers(2, size=2400))
    logs = MDPDataset(1.0 * first, actions, actions, np.roll(first, -1))
    report = evaluate(lambda x: np.ones(len(x), int), logs, estimators="wis")
    assert report.uncovered_share == pytest.approx(1 / 12)
    assert report["wis"].reason.startswith("At step 1, most")


def test_the_kernel_is_narrower_than_the_logged_noise_and_skips_constant_dimensions():
    x, z = np.random.default_rng(0).normal(size=(2, 1000, 1))
    logs = MDPDataset(x, np.c_[x + 0.2 * z, 3 + 0 * x], -(z**2), np.ones(1000))
    same = evaluate(lambda x: np.c_[x, 3 + 0 * x], logs, estimators=["is", "wis"])
    assert [e.value for e in same.values()] == pytest.approx([-0.06, -0.06], abs=0.03)
    other = evaluate(lambda x: np.c_[x, 2 + 0 * x], logs, estimators="wis")
    assert (other.uncovered_share, other.effective_sample_size) == (1, 0)


def test_constant_rewards_are_no_disagreement():
    estimate = evaluate(guesser(0.6), guessing(50, scale=0, offset=0.1), estimators="fqe")["fqe"]
    assert (estimate.value, estimate.reason) == (pytest.approx(0.3), "")
    assert holds(estimate.difference, 0)


def test_a_function_may_give_tensors(hasty):
    logits = torch.zeros(2, requires_grad=True)
    report = evaluate(lambda x: logits.repeat(len(x), 1).softmax(1), guessing(20), estimators="is")
    assert report["is"].value == pytest.approx(report.logged_return)


def test_an_algorithm_acts_as_deployed_through_its_scalers(hasty, tmp_path):
    logs = guessing(200, 1)
    scalers = {
        "observation_scaler": d3rl.preprocessing.StandardObservationScaler(),
        "reward_scaler": d3rl.preprocessing.MultiplyRewardScaler(7.0),
    }
    algo = small("discrete_sac", learning_rate=0.03, **scalers)
    algo.fit(logs, 60, seed=0, **QUIET)
    algo.save(tmp_path / "sac.d3")

    def value(policy, **options):
        return evaluate(policy, logs, estimators="wis", **options)["wis"].value

    assert value(algo) == value(tmp_path / "sac.d3") == pytest.approx(1)
    assert value(algo, soften=0.5) == pytest.approx(value(guesser(0.75)))
    assert value(algo, sample=True) == pytest.approx(value(lambda x: algo.action_probabilities(x)))
    assert value(algo, sample=True) < 0.99
    random = d3rl.algos.DiscreteRandomPolicyConfig().create()
    random.build_with_dataset(logs)
    assert value(random) == pytest.approx(value(guesser(0.5)))


def test_continuous_noise_is_in_raw_units(hasty):
    logs = aiming(4000)
    half_range = np.ptp(np.concatenate([e.actions for e in logs.episodes])) / 2
    softened = evaluate(lambda x: 10 * x, logs, soften=7 / half_range, estimators="is")
    assert holds(softened["is"], -0.49) and softened["is"].high - softened["is"].low < 0.1

    scaler = d3rl.preprocessing.MinMaxActionScaler(np.array([-5.0]), np.array([5.0]))
    uniform = d3rl.algos.RandomPolicyConfig(action_scaler=scaler).create()
    uniform.build_with_dataset(logs)
    steps = [
        (e.actions.item(), e.rewards.item(), e.extras["propensity"].item()) for e in logs.episodes
    ]
    expected = np.mean([(abs(a) <= 5) * 0.1 / b * r for a, r, b in steps])
    assert evaluate(uniform, logs, estimators="is")["is"].value == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("ignore:1 of the 3 actions have no data")
def test_masks_bind_every_kind_of_policy(hasty):
    rng = np.random.default_rng(0)
    actions, masks = rng.integers(1, 3, size=100), np.tile([0, 1, 1], (100, 1))
    extras = {"action_mask": masks, "propensity": np.full(100, 0.5)}
    logs = MDPDataset(rng.normal(size=(100, 2)), actions, actions, np.ones(100), extras=extras)
    dqn = small("dqn")
    dqn.fit(logs, 1, **QUIET)
    for policy, soften in ((dqn, 1.0), (lambda x: np.full((len(x), 3), 1 / 3), 0.0)):
        report = evaluate(policy, logs, soften=soften, estimators="is")
        assert report["is"].value == pytest.approx(actions.mean())
    first_allowed = evaluate(lambda x, action_mask: action_mask.argmax(1), logs, estimators="wis")
    assert first_allowed["wis"].value == pytest.approx(1)
    with pytest.raises(ValueError, match="only forbidden actions at step 0 of episode 0"):
        evaluate(lambda x: np.zeros(len(x), int), logs)
    with pytest.raises(ValueError, match="trained with action masks"):
        evaluate(dqn, MDPDataset(rng.normal(size=(100, 2)), actions, actions, np.ones(100)))


def test_the_critic_of_the_doubly_robust_estimators_has_not_seen_the_episodes_that_it_scores():
    """With more columns than rows, it would otherwise explain the noise, and hide the variance."""
    rng = np.random.default_rng(0)
    x, rewards, extras = rng.normal(size=(60, 60)), rng.normal(size=60), {"propensity": [0.5] * 60}
    logs = MDPDataset(x, np.arange(60) % 2, rewards, np.ones(60), extras=extras)
    dr = evaluate(lambda x: np.ones(len(x), int), logs, estimators="dr", interval="t")["dr"]
    assert (dr.high - dr.low) / 4 > rewards[1::2].std() / math.sqrt(30)


class Changing:
    def __init__(self, name, change):
        self.name, self.change = name, change

    def __call__(self, episode, index):
        step = vars(d3rl.dataset.BasicTransitionPicker()(episode, index))
        return d3rl.dataset.Transition(**step | {self.name: self.change(step[self.name])})


@pytest.mark.parametrize(
    ("picker", "expected"),
    [
        (d3rl.dataset.MultiStepTransitionPicker(2, 0.5), [[1], [2], [3], [4], [5]]),
        (d3rl.dataset.FrameStackTransitionPicker(2), [[0, 1], [1, 2], [0, 3], [3, 4], [4, 5]]),
        (Changing("observation", lambda x: 2 * x), [[2], [4], [6], [8], [10]]),
    ],
)
def test_the_policy_sees_each_logged_step_as_the_picker_shows_it(hasty, picker, expected):
    x, seen = np.arange(1.0, 6)[:, None], []
    logs = MDPDataset(x, [0, 1, 0, 1, 0], x, [0, 1, 0, 0, 0], [0, 0, 0, 0, 1], picker)
    report = evaluate(lambda x: seen.append(x) or np.zeros(len(x), int), logs)
    assert np.concatenate(seen).tolist() == expected
    assert report.logged_return == 7.5


def test_a_buffer_that_has_dropped_episodes_is_read_from_its_first():
    episodes = [
        Episode(np.full((2, 1), i), np.array([[0], [1]]), np.full((2, 1), i), True)
        for i in range(5)
    ]
    buffer = d3rl.dataset.create_fifo_replay_buffer(6, episodes[:2])
    for episode in episodes[2:]:
        buffer.append_episode(episode)
    logs = Logs(buffer)
    assert (
        logs.observations(np.arange(6)).ravel().tolist()
        == logs.rewards.tolist()
        == [2, 2, 3, 3, 4, 4]
    )


@pytest.mark.parametrize(("name", "kind"), [("td3", "dict"), ("dqn", "image")])
def test_a_seed_repeats_on_any_observations_and_leaves_the_generators(hasty, name, kind):
    logs, algo = dataset_for(name, kind=kind), small(name)
    algo.fit(logs, 0, **QUIET)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    with torch.no_grad():
        values = [evaluate(algo, logs, estimators="fqe", seed=s)["fqe"].value for s in (1, 1, 2)]
    assert values[0] == values[1] != values[2]
    assert before[0].equal(torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()


@pytest.mark.parametrize("bad", [0.0, -0.1, 1.5])
def test_impossible_propensities_are_refused(bad):
    column = np.where(np.arange(30) == 4, bad, 0.5)
    with pytest.raises(ValueError, match=f"propensity is {bad:g} at step 1 of episode 1"):
        evaluate(guesser(0.5), guessing(10, extras={"propensity": column}))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda x: np.full((len(x), 3), 1 / 3), r"must give probabilities \(30, 2\)"),
        (lambda x: np.ones((len(x), 2)), "must sum to 1"),
        (lambda x: np.full(len(x), np.nan), "NaN"),
        (lambda x: np.full(len(x), 2), "what the policy gives"),
        (lambda x: np.full(len(x), 0.5), "what the policy gives"),
        (3, "int is unsupported"),
    ],
)
def test_a_bad_policy_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        evaluate(policy, guessing(10))


@pytest.mark.parametrize(
    ("name", "logs", "message"),
    [
        ("dqn", random_dataset(False), "discrete actions of size 3, but .* continuous"),
        ("td3", random_dataset(True), "continuous actions of size 2, but .* discrete"),
        ("dqn", MDPDataset(np.ones((4, 3)), range(4), *np.ones((2, 4))), "size 3, but .* size 4"),
        ("dqn", random_dataset(True, "image"), r"shape \(3,\) .* shape \(1, 8, 8\)"),
        ("decision_transformer", random_dataset(True), "continuous actions .* but .* discrete"),
    ],
)
def test_a_policy_for_other_spaces_is_refused(name, logs, message):
    algo = small(name)
    algo.build_with_dataset(dataset_for(name))
    with pytest.raises(ValueError, match=message):
        evaluate(algo, logs)


@pytest.mark.parametrize(
    "option",
    [
        {"gamma": 2},
        {"soften": -1},
        {"confidence": 95},
        {"interval": "z"},
        {"estimators": ["tis"]},
        {"estimators": []},
        {"bandwidth": 0},
        {"bandwidth": [1, 2]},
        {"seed": -1},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option)).removesuffix("s")):
        evaluate(lambda x: x, aiming(10), **option)


def test_what_would_be_misread_is_refused():
    with pytest.raises(ValueError, match="picker changes the action at step 0 of episode 0"):
        evaluate(guesser(1.0), guessing(10, transition_picker=Changing("action", lambda a: 1 - a)))
    mixed = d3rl.dataset.MixedReplayBuffer(guessing(5), guessing(5, logged=False), 0.5)
    with pytest.raises(ValueError, match="different extra columns"):
        evaluate(guesser(1.0), mixed)
    td3 = small("td3")
    td3.build_with_dataset(dataset_for("td3"))
    with pytest.raises(ValueError, match="TD3 has no distribution"):
        evaluate(td3, dataset_for("td3"), sample=True)


def test_too_little_data_is_refused():
    empty = create_infinite_replay_buffer(env=CountingEnv())
    for logs, message in ((empty, "is empty"), (guessing(1), "one episode"), ([], "not on a list")):
        with pytest.raises(ValueError, match=message):
            evaluate(guesser(0.5), logs)
