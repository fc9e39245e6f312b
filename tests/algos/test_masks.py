"""Action masks, from the data or the env to the exported file. The losses are in the contract."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import d3rl
from d3rl import metrics
from d3rl.algos import ConstantEpsilonGreedy, TransformerInput
from d3rl.algos.dqn import DQNImpl
from d3rl.algos.transformer.qdt import relabel_returns
from d3rl.dataset import (
    BasicTrajectorySlicer,
    BasicTransitionPicker,
    Episode,
    InfiniteBuffer,
    MDPDataset,
    MixedReplayBuffer,
    MultiStepTransitionPicker,
    ReplayBuffer,
    TransitionMiniBatch,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
)
from tests.algos.masked import DISCRETE, MaskedEnv, masked_dataset, random_masks
from tests.engine.test_compiled import STEADY
from tests.export.test_save_policy import SUFFIXES, opened
from tests.helpers import (
    QUIET,
    CountingEnv,
    assert_same_state,
    dataset_for,
    losses,
    needs_torchscript,
    small,
    state_of,
)

DT = "discrete_decision_transformer"
STEPWISE = [name for name in DISCRETE if name != DT]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 3)).astype(np.float32)
MASKS = random_masks(RNG.integers(3, size=50), RNG)
ALLOWED_PAIRS = {(t, action) for t in range(3) for action in range(3) if action != t}

exhaustive = pytest.mark.exhaustive
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def trained(name, **settings):
    algo = small(name, learning_rate=0.05, **settings)
    algo.fit(masked_dataset(), 3, seed=0, **QUIET)
    return algo


def counting(terminated=False, final=True, **extras):
    """Three steps that show t and forbid action t % 3, as in ``MaskedEnv``."""
    steps = (np.arange(3.0)[:, None], np.array([[1], [2], [0]]), np.ones((3, 1)))
    extras = {"action_mask": 1 - np.eye(3, dtype=int)} | extras
    return Episode(*steps, terminated, final_observation=[3.0] if final else None, extras=extras)


def assert_masks_fit_the_observations(batch, unknown_at=None):
    np.testing.assert_array_equal(batch.action_masks, batch.observations % 3 != range(3))
    known = (batch.terminals == 0) & (batch.next_observations != unknown_at)
    expected = known & (batch.next_observations % 3 != range(3))
    np.testing.assert_array_equal(batch.next_action_masks, expected)


def constant_critic(values, **settings):
    algo = small("nfq", gamma=0.5, **settings)
    algo.create_impl((1,), 3)
    algo.impl.q_funcs[0]._fc.weight.data.zero_()
    algo.impl.q_funcs[0]._fc.bias.data.copy_(torch.tensor(values))
    return algo


@pytest.mark.parametrize("name", STEPWISE)
def test_a_forbidden_action_is_never_chosen(name):
    algo = trained(name, action_flexibility=1.0, sample_actions=True)
    assert all(tensor.isfinite().all() for tensor in state_of(algo).values())
    for choose in (algo.predict, algo.sample_action):
        assert MASKS[range(50), choose(X, action_mask=MASKS.astype(int).tolist())].all()
    chances = algo.action_probabilities(X, MASKS)
    assert (chances[~MASKS] == 0).all()
    np.testing.assert_allclose(chances.sum(1), 1)


@pytest.mark.parametrize("name", DISCRETE)
def test_masks_that_allow_everything_change_nothing(name):
    plain, masked = small(name), small(name)
    plain.fit(dataset_for(name), 3, seed=0, **QUIET)
    masked.fit(dataset_for(name, extras={"action_mask": np.ones((60, 3))}), 3, seed=0, **QUIET)
    assert_same_state(plain, masked, tolerance=1e-6)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1, 1], r"shape \(2, 3\)"),
        ([[1, 1], [1, 1]], r"shape \(2, 3\)"),
        ([[1, 1, 1], [1, 0.5, 0]], "it has 0.5"),
        ([[1, 1, 1], [1, np.nan, 0]], "it has nan"),
        ([[1, 1, 1], [0, 0, 0]], "no action in row 1"),
        ([["a"] * 3] * 2, "must be numbers"),
    ],
)
def test_a_bad_mask_is_refused(mask, message):
    algo = constant_critic([0, 0, 0])
    for call in (algo.predict, algo.sample_action, algo.action_probabilities):
        with pytest.raises(ValueError, match=message):
            call(np.zeros(2), mask)


def test_continuous_actions_take_no_mask():
    algo = small("sac")
    algo.create_impl((3,), 2)
    for call in (
        lambda: algo.predict(X, np.ones((50, 2))),
        lambda: algo.log_prob(X, X[:, :2], np.ones((50, 2))),
        lambda: algo.save_policy("policy.pt", action_mask=True),
        lambda: algo.fit(dataset_for("sac", extras={"action_mask": np.ones((60, 2))}), 1, **QUIET),
    ):
        with pytest.raises(ValueError, match="is for discrete actions"):
            call()


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"action_mask": np.ones((3, 2))}, r"Episode 0: action_mask must have the shape \(3, 3\)"),
        ({"action_mask": np.ones((3, 4))}, "action_size=4"),
        ({"action_mask": np.ones(3)}, "must have the shape"),
        ({"action_mask": np.eye(3)}, "forbids the action 1 that was taken in row 0"),
        ({"action_mask": np.diag([1, 0, 1])}, "allows no action in row 1"),
        ({"next.action_mask": np.full((3, 3), 2)}, "next.action_mask must be 1 where"),
    ],
)
def test_a_dataset_with_bad_masks_is_refused_before_training(extras, message):
    algo = small("dqn")
    with pytest.raises(ValueError, match=message):
        algo.fit(create_infinite_replay_buffer([counting(**extras)]), 1, **QUIET)
    assert algo.impl is None


def test_data_with_and_without_masks_is_not_mixed():
    mixed = MixedReplayBuffer(masked_dataset(), dataset_for("dqn"), 0.5)
    with pytest.raises(ValueError, match="episode 6 has none"):
        small("dqn").fit(mixed, 1, **QUIET)
    with pytest.raises(ValueError, match="Cannot mix steps"):
        mixed.sample_transition_batch(4)


def test_update_checks_a_batch_made_by_hand():
    algo, batch = trained("dqn"), masked_dataset().sample_transition_batch(8)
    with pytest.raises(ValueError, match="next_action_masks alike"):
        replace(batch, next_action_masks=None)
    with pytest.raises(ValueError, match="forbids the action"):
        algo.update(replace(batch, action_masks=batch.actions != range(3)))
    with pytest.raises(ValueError, match="as action_masks="):
        algo.update(replace(batch, action_masks=None, next_action_masks=None))


def from_scratch(episode, index):
    """A picker that knows nothing of masks."""
    return replace(MultiStepTransitionPicker(2, 0.9)(episode, index), action_masks=None, extras={})


def stretched(episode, index):
    """A picker that starts from the basic one's transition, and looks further."""
    far = MultiStepTransitionPicker(2, 0.9)(episode, index)
    changes = {name: getattr(far, name) for name in ("next_observation", "interval", "terminal")}
    return replace(BasicTransitionPicker()(episode, index), **changes)


@pytest.mark.parametrize(
    "picker", [None, MultiStepTransitionPicker(2, 0.9), from_scratch, stretched]
)
@pytest.mark.parametrize("final_mask", [False, True])
def test_a_batch_has_the_mask_of_each_next_observation(picker, final_mask):
    extras = {"next.action_mask": 1 - np.eye(3, dtype=int)[[1, 2, 0]]} if final_mask else {}
    first, second = (
        create_infinite_replay_buffer([counting(*end, **extras) for end in ends], picker)
        for ends in ([(True, False), (False, True)], [(False, False), (True, True)])
    )
    mixed = MixedReplayBuffer(first, second, 0.5)
    batch = mixed.sample_transition_batch(100)
    assert batch.terminals.any() and (batch.next_observations == 3).any()
    for same in (batch, TransitionMiniBatch.from_transitions(batch.transitions)):
        assert_masks_fit_the_observations(same, unknown_at=None if final_mask else 3)


def unaware_slicer(episode, end_index, size):
    return replace(BasicTrajectorySlicer()(episode, end_index, size), action_masks=None)


@pytest.mark.parametrize("slicer", [None, unaware_slicer])
def test_a_window_has_the_mask_of_each_step(slicer):
    dataset = create_infinite_replay_buffer([counting(True)], trajectory_slicer=slicer)
    batch = MixedReplayBuffer(dataset, dataset, 0.5).sample_trajectory_batch(30, 2)
    expected = (batch.observations != range(3)) * batch.masks[..., None]
    np.testing.assert_array_equal(batch.action_masks, expected)


def test_a_row_whose_next_mask_is_unknown_is_left_out():
    # Q is 0, 1, 4, so the errors are 1 - (1 + 4 / 2), 4 - (1 + 1 / 2), and 0 - (1 + 4 / 2).
    dataset, algo = create_infinite_replay_buffer([counting()]), constant_critic([0, 1, 4])
    assert metrics.TDErrorEvaluator()(algo, dataset) == pytest.approx((2**2 + 2.5**2) / 2)
    told = counting(**{"next.action_mask": 1 - np.eye(3)[[1, 2, 0]]})
    assert metrics.TDErrorEvaluator([told])(algo, dataset) == pytest.approx((4 + 6.25 + 9) / 3)
    steps = [dataset.transition_picker(dataset.episodes[0], i) for i in range(3)]
    assert algo.update(TransitionMiniBatch.from_transitions(steps))["loss"] == pytest.approx(1.75)
    assert algo.update(TransitionMiniBatch.from_transitions(steps[2:]))["loss"] == 0
    with pytest.warns(UserWarning, match="33% of the transitions"):
        algo.fit(dataset, 1, **QUIET)
    small("discrete_bc").fit(dataset, 1, **QUIET)  # it needs no next mask, and so does not warn


@pytest.mark.parametrize("picker", [None, from_scratch])
def test_evaluators_pass_the_masks_on(picker):
    dataset = create_infinite_replay_buffer([counting(True)], picker)
    algo = constant_critic([0, 1, 4])  # it picks 2, 2 and 1
    assert metrics.AverageValueEstimationEvaluator()(algo, dataset) == pytest.approx(3)
    assert metrics.DiscreteActionMatchEvaluator()(algo, dataset) == pytest.approx(1 / 3)
    other = metrics.CompareDiscreteActionMatchEvaluator(constant_critic([0, 4, 1]))  # 1, 2 and 1
    assert other(algo, dataset) == pytest.approx(2 / 3)


def test_relabelling_values_only_allowed_actions():
    dataset = create_infinite_replay_buffer([counting(True)])
    (episode,) = relabel_returns(dataset, constant_critic([0, 1.5, 40]), 1).episodes
    assert episode.extras["relabelled_return"].tolist() == [41, 2.5, 1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dqn", {"explorer": ConstantEpsilonGreedy(0.7)}),
        ("double_dqn", {"explorer": d3rl.algos.LinearDecayEpsilonGreedy()}),
        ("discrete_cql", {"random_steps": 62}),
        ("discrete_sac", {}),
        ("discrete_random_policy", {}),
    ],
)
def test_online_training_obeys_and_records_the_envs_masks(name, options):
    env, eval_env = MaskedEnv(first_action=5), MaskedEnv()
    buffer = create_fifo_replay_buffer(30, env=env)
    options = options | {"eval_env": eval_env, "eval_epsilon": 0.5, "update_interval": 10}
    small(name).fit_online(env, buffer, n_steps=62, seed=0, **options, **QUIET)
    assert env.taken == eval_env.taken == ALLOWED_PAIRS
    buffer.dump("logs.h5")
    for dataset in (buffer, d3rl.datasets.load("logs.h5")):
        batch = dataset.sample_transition_batch(200)
        assert {2, 4} <= set(batch.next_observations[batch.cut_off > 0])
        assert_masks_fit_the_observations(batch)


def test_an_env_may_add_to_logs_that_lack_final_masks():
    buffer = create_fifo_replay_buffer(99, [counting(), counting(True)])
    constant_critic([0, 1, 4]).collect(MaskedEnv(), buffer, n_steps=8, show_progress=False)
    finals = [episode.extras["next.action_mask"][-1].tolist() for episode in buffer.episodes]
    assert finals == [[0, 0, 0], [0, 0, 0], [1, 0, 1], [0, 0, 0]]
    assert buffer.episodes[0].extras["next.action_mask"][:2].tolist() == [[1, 0, 1], [1, 1, 0]]


def test_an_env_that_keeps_final_masks_to_itself_gets_a_warning():
    with pytest.warns(UserWarning, match="12% of the transitions"):
        small("dqn").fit_online(MaskedEnv(tells_final_mask=False), n_steps=16, **QUIET)


@pytest.mark.parametrize(
    ("infos", "message"),
    [
        ([{"action_mask": [0, 0, 0]}], "allows no action"),
        ([{"action_mask": [1, 1]}], r"shape \(3,\)"),
        ([{"action_mask": [1, 1, 1]}, {}], "is missing"),
        ([{}, {"action_mask": [1, 1, 1]}], "reset must too"),
    ],
)
def test_an_env_with_bad_masks_is_refused(infos, message):
    env = MaskedEnv()
    env.show = lambda: (np.zeros(1), infos[env.t])
    with pytest.raises(ValueError, match=message):
        metrics.EnvironmentEvaluator(env)(constant_critic([0, 0, 0]))


def test_what_would_ignore_a_mask_is_refused():
    class Explorer(d3rl.algos.Explorer):
        def sample(self, algo, x, step):
            return algo.predict(x)

    class Deaf(Explorer):
        def sample(self, algo, x, step, action_mask=None):
            return np.zeros(1, int)

    class Buffer(ReplayBuffer):
        def append(self, observation, action, reward):
            super().append(observation, action, reward)

        def sample_transition(self):
            return from_scratch(*self.buffer[0])

    class Model:
        def predict(self, x):
            return np.zeros(len(x), int)

    def collect(env=None, **options):
        small("dqn").collect(env or MaskedEnv(), n_steps=2, show_progress=False, **options)

    logs = create_infinite_replay_buffer([counting(True)])
    bare = create_infinite_replay_buffer([replace(counting(True), extras={})])
    unmasked_env = CountingEnv(action_space=MaskedEnv().action_space)
    own = Buffer(InfiniteBuffer(), episodes=logs.episodes)
    for message, call in [
        ("Explorer.sample would ignore", lambda: collect(explorer=Explorer())),
        ("mask forbids", lambda: collect(explorer=Deaf())),
        ("Buffer.append cannot record", lambda: collect(buffer=own)),
        ("the buffer has none", lambda: collect(buffer=bare)),
        ("the env has none", lambda: collect(unmasked_env, buffer=logs)),
        ("Buffer leaves them out", lambda: small("dqn").fit(own, 1, **QUIET)),
        ("Model.predict would", lambda: metrics.EnvironmentEvaluator(MaskedEnv())(Model())),
        ("Model.predict would", lambda: metrics.DiscreteActionMatchEvaluator()(Model(), logs)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_users_impl_works_until_there_is_a_mask():
    class Lowest(DQNImpl):
        action_values = d3rl.algos.QLearningAlgoImplBase.action_values

        def inner_predict_best_action(self, x):
            return self.q_funcs(x)[0].argmin(1)

    algo = small("dqn")
    algo.learner_class = Lowest
    algo.fit(dataset_for("dqn"), 1, **QUIET)
    np.testing.assert_array_equal(
        algo.action_probabilities(X), np.eye(3)[algo.q_values(X).argmin(1)]
    )
    for call in (
        lambda: algo.sample_action(X, MASKS),
        lambda: algo.action_probabilities(X, MASKS),
        lambda: algo.save_policy("policy.pt", action_mask=True),
        lambda: algo.fit(masked_dataset(), 0, **QUIET),
    ):
        with pytest.raises(ValueError, match="would ignore"):
            call()


def test_a_model_remembers_its_masks_and_warns_once():
    algo, by_weights, copied = trained("dqn"), small("dqn"), small("dqn")
    algo.save("model.d3")
    algo.save_model("model.pt")
    by_weights.load_model("model.pt")
    copied.create_impl((3,), 3)
    copied.copy_q_function_from(algo)
    for model in (algo, d3rl.load_learnable("model.d3"), by_weights, copied):
        with pytest.warns(UserWarning, match="trained with action masks") as caught:
            model.predict(X), model.predict(X), model.sample_action(X)
        assert len(caught) == 1


def test_a_transformer_obeys_the_envs_masks():
    env, algo = MaskedEnv(), small(DT)
    algo.fit(create_infinite_replay_buffer([counting()]), 2, **QUIET)
    metrics.EnvironmentEvaluator(env, 20, target_return=4)(algo)
    metrics.evaluate_transformer_with_environment(algo.as_stateful_wrapper(4), env, 1)
    assert env.taken == ALLOWED_PAIRS
    with pytest.raises(ValueError, match="chose the forbidden action"):
        algo.as_stateful_wrapper(4, np.argmin).predict(np.zeros(1), 0, [1, 0, 1])


def export_cases(names, quick):
    def marks(name, suffix):
        return [needs_torchscript] if suffix == ".pt" else [exhaustive] * (name != quick)

    return [pytest.param(n, s, marks=marks(n, s)) for n in names for s in SUFFIXES]


@pytest.mark.parametrize(("name", "suffix"), export_cases(STEPWISE, quick="discrete_bcq"))
def test_an_exported_file_takes_the_mask(name, suffix):
    algo, path = trained(name), Path("policy" + suffix)
    algo.save_policy(path, action_mask=True if name == "discrete_fqe" else None)
    masks = np.vstack([MASKS[:-1], [0, 0, 0]]).astype(np.float32)
    *actions, nothing = opened(path)(X, masks)
    assert nothing == -1 and MASKS[range(49), actions].all()
    if "random" not in name:
        np.testing.assert_array_equal(actions, algo.predict(X, MASKS)[:-1])


@pytest.mark.parametrize(("name", "suffix"), export_cases([DT], quick=None))
def test_an_exported_transformer_takes_the_last_steps_mask(name, suffix):
    algo, path = trained(name), Path("policy" + suffix)
    algo.save_policy(path)
    policy, zeros, times = opened(path), np.zeros((4, 1), np.float32), np.arange(1, 5)
    logits = algo.predict(TransformerInput(X[:4], zeros, zeros, zeros, times), [1, 1, 1])
    worst, middle, best = logits.argsort()
    masks = np.ones((4, 3), np.float32)
    for expected in (best, middle, worst, -1):
        assert policy(X[:4], zeros, zeros, times, masks) == expected
        masks[-1, expected] = 0


def test_the_mask_input_can_be_left_out():
    algo = trained("dqn")
    algo.save_policy("policy.pt2", action_mask=False)
    np.testing.assert_array_equal(opened(Path("policy.pt2"))(X), algo.q_values(X).argmax(1))
    with pytest.raises(ValueError, match="True, False or None"):
        algo.save_policy("policy.pt", action_mask=MASKS)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=exhaustive) for name in DISCRETE if "random" not in name]
)
def test_compiled_equals_eager(name):
    eager, compiled = (small(name, compile_graph=c, **STEADY) for c in (False, True))
    expected, found = (a.fit(masked_dataset(), 8, 1, seed=0, **QUIET) for a in (eager, compiled))
    assert compiled.compiled and compiled.impl.runner._graphs
    for (_, a), (_, b) in zip(expected, found, strict=True):
        assert losses(b) == pytest.approx(losses(a), rel=1e-3, abs=1e-5)
    assert_same_state(eager, compiled, tolerance=1e-4)


@pytest.mark.parametrize(
    ("logged", "option", "new"),
    [
        ({"m": ["0|1", "1"]}, "m", {"m": ["0", "1"]}),
        ({"m": [[0], [0, 1]]}, "m", {"m": [[0], [1]]}),
        ({"m": [[1, 0], [1, 1]]}, "m", {"m": [[1, 0], [0, 1]]}),
        ({"u": [0, 1], "v": [1, 1]}, {1: "u", 0: "v"}, {"v": ["yes", "no"], "u": [0, 1]}),
    ],
)
def test_predict_table_reads_the_mask_columns(logged, option, new):
    table = {"x": [0.5, 1.5], "action": [0, 1], "reward": [0, 1], "terminal": [0, 1]} | logged
    algo = small("dqn")
    algo.fit(d3rl.datasets.from_table(table, observations="x", action_mask=option), 1, **QUIET)
    algo.save("model.d3")
    algo = d3rl.load_learnable("model.d3")
    assert algo.predict_table({"x": [1.0, 1.0]} | new).tolist() == [0, 1]
    with pytest.warns(UserWarning, match="trained with action masks"):
        algo.predict_table({"x": [1.0]})
    if len(new) == 2:
        with pytest.raises(ValueError, match="no column 'v'"):
            algo.predict_table({"x": [1.0], "u": [1]})
        with pytest.raises(ValueError, match="row 1.*allows no action"):
            algo.predict_table({"x": [1.0, 1.0], "u": [1, 0], "v": [1, 0]})


def test_masks_keep_an_unseen_action_out_of_the_values():
    """Action 2 pays 10 in the first state, and is forbidden in the second, where 1 pays 1."""
    states, actions = np.tile([0.0, 1.0], 3), np.array([0, 0, 1, 1, 2, 1])
    masks = np.tile([[1, 1, 1], [1, 1, 0]], (3, 1))
    rewards = np.where(actions == 2, 10.0, states * actions)
    dataset = MDPDataset(states, actions, rewards, states > 0, extras={"action_mask": masks})
    algo = small("dqn", (32,), learning_rate=0.03, batch_size=32, gamma=1.0)
    algo.fit(dataset, 200, seed=0, **QUIET)
    np.testing.assert_allclose(algo.q_values(np.zeros(1))[0], [1, 1, 11], atol=0.2)
