"""What every goal-conditioned algorithm must do."""

import pickle

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import d3rl
from d3rl.core import trees
from d3rl.dataset import MDPDataset
from d3rl.metrics import EnvironmentEvaluator
from d3rl.models import DefaultEncoderFactory
from tests.algos.goals.helpers import END, Corridor, ShowsItsGoal, random_walks, small
from tests.algos.masked import masked_dataset
from tests.helpers import GOAL_REACHERS, KINDS, QUIET, assert_same_state, random_dataset

every_algorithm = pytest.mark.parametrize("name", GOAL_REACHERS)


def trained(name, dataset, n_steps=300, **settings):
    algo = small(name, hidden=(32,), batch_size=64, learning_rate=0.01, gamma=0.8, **settings)
    algo.fit(dataset, n_steps, seed=0, **QUIET)
    return algo


@pytest.fixture(scope="module")
def walker():
    return trained("gcbc", random_walks())


@every_algorithm
@pytest.mark.parametrize("discrete", [False, True])
def test_it_learns_the_way_to_any_goal_from_aimless_walks(name, discrete):
    algo = trained(name, random_walks(discrete), **{"tau": 0.1} if "i" in name else {})
    here, there = np.array([[s, g] for s in range(1, END) for g in range(END + 1) if s != g]).T
    actions = algo.predict((here[:, None], there[:, None]))
    assert actions.shape == ((len(here),) if discrete else (len(here), 1))
    assert np.mean((actions.ravel() > 0) == (there > here)) >= 0.9


@every_algorithm
def test_a_resumed_run_equals_one_that_never_stopped(name):
    dataset, (whole, first, second) = random_dataset(name == "crl"), map(small, [name] * 3)
    whole.fit(dataset, 10, 5, seed=1, **QUIET)
    first.fit(dataset, 5, 5, seed=1, show_progress=False)
    second.fit(dataset, 10, 5, resume=first.log_dir, show_progress=False)
    assert_same_state(whole, second)


@pytest.mark.parametrize(
    "name",
    [n if n == "hiql" else pytest.param(n, marks=pytest.mark.exhaustive) for n in GOAL_REACHERS],
)
def test_compiled_updates_are_the_eager_ones(name):
    encoder = d3rl.models.MLPEncoderFactory([8], "gelu", use_layer_norm=True)
    eager, compiled = (small(name, encoder=encoder, compile_graph=way) for way in (False, True))
    for algo in (eager, compiled):
        algo.fit(random_dataset(), 6, seed=0, **QUIET)
    assert compiled.compiled
    assert_same_state(eager, compiled, 1e-4)


@pytest.mark.parametrize(("name", "kind"), [*zip(GOAL_REACHERS, [*KINDS, "dict"], strict=True)])
def test_a_saved_and_an_exported_model_act_as_the_original(name, kind):
    dataset, algo = (
        random_dataset(name == "gciql", kind),
        small(name, encoder=DefaultEncoderFactory()),
    )
    algo.fit(dataset, 2, **QUIET)
    pair = tuple(dataset.episodes[i].observations for i in (0, 1))
    algo.save("m.d3")
    algo.save_policy("m.pt2")
    expected, arrays = algo.predict(pair), [torch.tensor(x).float() for x in trees.leaves(pair)]
    np.testing.assert_array_equal(d3rl.load_learnable("m.d3").predict(pair), expected)
    np.testing.assert_allclose(torch.export.load("m.pt2").module()(*arrays), expected, atol=1e-5)
    assert algo.sample_action(pair).shape == expected.shape


def test_an_onnx_file_takes_the_observations_and_then_the_goals(walker):
    walker.save_policy("m.onnx")
    here, there = np.float32([[3], [3]]), np.float32([[0], [6]])
    (found,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input_0": here, "input_1": there})
    np.testing.assert_allclose(found, walker.predict((here, there)), atol=1e-5)
    assert found[0] < 0 < found[1]


@pytest.mark.parametrize("n_copies", [0, 2])
def test_tasks_share_the_episodes_and_each_gets_its_success_rate(walker, n_copies):
    env = gymnasium.vector.SyncVectorEnv([Corridor] * n_copies) if n_copies else Corridor()
    played = EnvironmentEvaluator(env, 10, seed=0).run(walker)
    assert played.tasks.tolist() == [1] * 4 + [2] * 3 + [3] * 3
    assert (played.success_by_task, played.success_rate) == ({1: 1, 2: 1, 3: 0}, 0.7)


def test_a_seed_repeats_starts_that_come_from_the_global_generator(walker):
    def returns(seed):
        return EnvironmentEvaluator(Corridor(), 3, seed=seed).run(walker).returns.tolist()

    state = np.random.get_state()[1].copy()
    first = returns(0)
    np.testing.assert_array_equal(np.random.get_state()[1], state)
    np.random.seed(5)
    assert returns(0) == first != returns(1)


def test_a_run_logs_the_rate_of_each_task():
    evaluators = {"env": EnvironmentEvaluator(Corridor(), 3, seed=0)}
    ((_, metrics),) = small("gcbc").fit(random_walks(), 1, evaluators=evaluators, **QUIET)
    assert metrics["env_task_3_success_rate"] == 0


@pytest.mark.parametrize("name", ["gcbc", "hiql"])
def test_in_a_goal_env_only_the_achieved_goal_counts(name):
    steps = d3rl.envs.rollout(ShowsItsGoal(), n_steps=900, seed=0)
    steps.timeouts[-1] = not steps.terminals[-1]
    algo = trained(name, MDPDataset(*steps), **{"tau": 0.1} if name == "hiql" else {})
    assert EnvironmentEvaluator(ShowsItsGoal(), 10, seed=0).run(algo).success_rate == 1
    x, wanted = steps.observations, steps.observations["desired_goal"]
    misleading = x | {"desired_goal": END - wanted}
    np.testing.assert_array_equal(algo.predict((misleading, wanted)), algo.predict(x))


def test_an_env_without_goals_is_refused_before_training():
    class Aimless(Corridor):
        def reset(self, **options):
            return super().reset(**options)[0], {}

    algo = small("gcbc")
    with pytest.raises(ValueError, match="the env sets none"):
        algo.fit(random_walks(), 5, evaluators={"e": EnvironmentEvaluator(Aimless())}, **QUIET)
    assert algo.grad_step == 0


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 1)), r"pass \(observations, goals\)"),
        ((np.zeros((2, 1)), np.zeros((3, 1))), "one goal for each observation"),
        ((np.zeros((2, 1)), np.zeros((2, 4))), "The goals do not fit"),
        ((np.zeros((2, 1)), np.full((2, 1), np.nan)), "The goals do not fit"),
    ],
)
def test_predict_refuses_anything_but_a_pair(walker, x, message):
    with pytest.raises(ValueError, match=message):
        walker.predict(x)


def test_what_it_cannot_do_is_refused(walker):
    with pytest.raises(ValueError, match="three chances that add up to 1"):
        small("gcivl", value_goals=[0.5, 0.5, 0.5])
    with pytest.raises(ValueError, match="would ignore the action masks"):
        small("gcbc").fit(masked_dataset(), 1, **QUIET)
    with pytest.raises(ValueError, match="no episode has more than two observations"):
        small("gcbc").fit(random_walks(length=2), 1, **QUIET)
    with pytest.raises(ValueError, match="needs a goal for each row"):
        d3rl.ope.evaluate(walker, random_walks())
    with pytest.raises(ValueError, match="discrete"):
        walker.fit(random_walks(discrete=True), 1, **QUIET)


def test_the_kind_of_action_follows_a_loaded_file_or_is_refused():
    algo, x = trained("gcbc", random_walks(discrete=True), 2), (np.ones((4, 1)), np.zeros((4, 1)))
    algo.save("m.d3")
    built = small("gcbc", hidden=(32,))
    built.create_impl((1,), 2)
    with pytest.raises(ValueError, match="discrete"):
        built.fit(random_walks(discrete=True), 1, **QUIET)
    built.load_model("m.d3")
    for copy in (built, pickle.loads(pickle.dumps(algo))):
        np.testing.assert_array_equal(copy.predict(x), algo.predict(x))
    with pytest.raises(ValueError, match="The file has actions='discrete'"):
        small("gcbc", hidden=(32,), actions="continuous").load_model("m.d3")


def test_evaluators_that_cannot_work_are_refused_before_training():
    class OtherGoal(Corridor):
        def reset(self, **options):
            return super().reset(**options)[0], {"goal": np.zeros(5)}

    for evaluator, message in [
        (EnvironmentEvaluator(OtherGoal()), "The goals do not fit"),
        (d3rl.metrics.ContinuousActionDiffEvaluator(), "have no goals"),
    ]:
        with pytest.raises(ValueError, match=message):
            (algo := small("gcbc")).fit(random_walks(), 5, evaluators={"e": evaluator}, **QUIET)
        assert algo.grad_step == 0


def test_a_rollout_repeats_and_few_episodes_leave_the_tasks_to_the_env(walker):
    first, second = (d3rl.envs.rollout(Corridor(), walker, 9, seed=0) for _ in range(2))
    np.testing.assert_array_equal(first.observations, second.observations)
    assert EnvironmentEvaluator(Corridor(), 2).run(walker).tasks is None
