"""A learner that is written outside the package gets all that a built-in one does."""

import runpy
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import d3rl
from d3rl.agent.compat import overrides
from d3rl.engine import Learner, Loss, Minimize, Track
from d3rl.engine.backends import compiling
from tests.conftest import ROOT
from tests.helpers import QUIET, assert_same_state, needs_torchscript, random_dataset

ADAM = d3rl.optimizers.AdamFactory()


@pytest.fixture(scope="module")
def gap():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples/own_learner.py"), run_name="gap"))


def created(learner, **settings):
    class Model(d3rl.algos.QLearningAlgoBase):
        learner_class, action_type = learner, d3rl.ActionSpace.CONTINUOUS

    return Model(d3rl.algos.BCConfig(batch_size=4, **settings), False, False)


class Mean(Learner):
    """Moves one number towards the extra column ``wanted``, with a module of its own."""

    class Number(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.value = torch.nn.Parameter(torch.zeros(()))

    def build(self, make):
        self.number = self.Number()
        self.optim = make.optimizer(d3rl.optimizers.SGDFactory(), 0.25, self.number)
        return [Minimize(self.loss, self.optim)]

    def loss(self, batch):
        return Loss((self.number.value - batch.extras["wanted"]).square().mean())


def wanting(value):
    return random_dataset(extras={"wanted": np.full(60, value, np.float32)})


def test_the_ported_example_learns_the_weights_of_the_original(gap):
    dataset = random_dataset(discrete=True)
    with mock.patch.object(d3rl.datasets, "get_cartpole", return_value=(dataset, None)):
        original = runpy.run_path(str(ROOT / "examples/custom_algorithm.py"), run_name="example")
    before, after = original["AdvantageLearningConfig"]().create(), gap.GapConfig().create()
    for algo in (before, after):
        algo.fit(dataset, 0, seed=0, **QUIET)
    theirs = [*before.impl.modules.q.parameters(), *before.impl.modules.target_q.parameters()]
    ours = [*after.impl.q_funcs.parameters(), *after.impl.targ_q_funcs.parameters()]
    with torch.no_grad():
        torch._foreach_copy_(ours, theirs)
    start = theirs[0].clone()
    for algo in (before, after):
        algo.fit(dataset, 10, seed=1, **QUIET)
    assert not torch.allclose(theirs[0], start, atol=1e-3)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def test_it_compiles_and_resumes_to_the_weights_of_an_unbroken_eager_run(gap):
    dataset = random_dataset(discrete=True)
    whole, first, second = (gap.GapConfig(compile_graph=c).create() for c in (False, True, None))
    with mock.patch.object(overrides, "call_update", side_effect=AssertionError):
        whole.fit(dataset, 8, seed=0, **QUIET)
        first.fit(dataset, 4, seed=0, show_progress=False)
        second.fit(dataset, 8, resume=first.log_dir, show_progress=False)
    assert second.compiled
    assert_same_state(whole, second, tolerance=1e-3)


@needs_torchscript
def test_it_saves_loads_and_exports(gap):
    algo, x = gap.GapConfig().create(), np.random.normal(size=(50, 3)).astype(np.float32)
    algo.fit(random_dataset(discrete=True), 3, **QUIET)
    algo.save("m.d3")
    d3rl.load_learnable("m.d3").save_policy("policy.pt")
    expected = algo.q_values(x).argmax(1)
    assert len(set(expected)) > 1
    assert torch.jit.load("policy.pt")(torch.tensor(x)).tolist() == expected.tolist()


def test_an_extra_column_reaches_its_loss():
    algo = created(Mean)
    algo.fit(wanting(8), 3, **QUIET)
    assert algo.impl.number.value.item() == 7  # each step halves the distance


def test_a_long_run_compiles_it_by_default_also_with_modules_of_its_own():
    algo = created(Mean)
    next(algo.fitter(wanting(1), 10**6, 1, **QUIET))
    assert algo.compiled and algo.impl.shortcuts() == {}


def test_its_hooks_run_around_each_update_and_may_change_its_settings():
    class Hooked(Mean):
        def before_update(self, batch, grad_step):
            return replace(batch, extras={"wanted": batch.extras["wanted"] + grad_step})

        def after_update(self, batch, grad_step):
            return {"seen": batch.extras["wanted"].mean().item()}

    algo = created(Hooked)
    assert algo.fit(wanting(8), 3, **QUIET)[0][1]["seen"] == 9
    assert algo.impl.number.value.item() == 8.25  # 4, then 6.5
    algo.impl.runner.request_compilation(True)
    assert algo.impl.shortcuts() is None


def test_a_loss_that_counts_its_calls_is_not_frozen():
    class Counting(Mean):
        calls = 0

        def loss(self, batch):
            self.calls += 1
            return Loss(super().loss(batch).value * (self.calls < 1000))

    algo = created(Counting, compile_graph=True)
    with pytest.warns(UserWarning, match="changes one of its own attributes"):
        algo.fit(wanting(8), 3, **QUIET)
    assert not algo.compiled and algo.impl.number.value.item() == 7


def test_a_model_without_a_learner_says_what_it_lacks():
    @dataclass
    class Config(d3rl.base.LearnableConfig): ...

    class Model(d3rl.algos.QLearningAlgoBase):
        action_type = d3rl.ActionSpace.CONTINUOUS

    with pytest.raises(TypeError, match="Model needs a learner_class"):
        Model(Config(), False, False).fit(random_dataset(), 1, **QUIET)


def planned(plan):
    """Builds and updates a learner whose plan is ``plan(self, make)``."""

    class Slip(Learner):
        def build(self, make):
            self.policy, self.other = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
            self.targ_policy, self.old = make.target(self.policy), make.target(self.policy)
            self.optim = make.optimizer(ADAM, 0.1, self.policy)
            self.other_optim = make.optimizer(ADAM, 0.1, self.other)
            return plan(self, make)

        def loss(self, batch):
            return Loss(self.policy(batch.observations).mean())

    algo = created(Slip)
    algo.fit(random_dataset(), 1, **QUIET)
    return algo


def with_hidden_network(s, make):
    s.hidden_optim = make.optimizer(ADAM, 0.1, torch.nn.Linear(3, 2))
    return [Minimize(s.loss, s.hidden_optim)]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda s, _: None, "must return a list of phases"),
        (lambda s, _: [Minimize(s.loss, s.other_optim)], "loss depends on no network"),
        (lambda s, m: [Minimize(s.loss, m.optimizer(ADAM, 1, s.policy))], "or it is not saved"),
        (with_hidden_network, "or it is not saved"),
        (lambda s, _: [Minimize(s.loss, s.optim), Track(s.policy, s.old)], "the target first"),
        (lambda s, _: [Track(s.old, s.policy)], "self.targ_x"),
        (lambda s, _: [Minimize(f, s.optim) for f in (lambda b: 0, lambda b: 1)], "under one name"),
        (lambda s, _: [Minimize(s.loss, s.optim.optim)], "make.optimizer has made"),
        (lambda s, _: [Minimize(s.loss, s.optim, 2)], "every=2"),
        (lambda s, m: m.optimizer(ADAM, 1, s.policy.parameters()), "not their parameters"),
        (lambda s, _: [Minimize(lambda b: s.loss(b).value, s.optim)], "must return Loss"),
        (lambda s, _: [Minimize(lambda b: Loss(b.rewards.sum(), r=b.rewards), s.optim)], "'s r "),
    ],
)
def test_a_newcomers_slip_is_refused_with_the_way_out(plan, message):
    with pytest.raises((TypeError, ValueError), match=message):
        planned(plan)


def test_a_policy_that_is_no_distribution_and_a_missing_critic_name_the_way_out():
    algo = planned(lambda s, _: [Minimize(s.loss, s.optim), Track(s.targ_policy, s.policy)])
    with pytest.raises(TypeError, match="CategoricalLearner"):
        algo.predict(np.ones((2, 3)))
    with pytest.raises(NotImplementedError, match="self.q_funcs"):
        algo.predict_value(np.ones((2, 3)), np.ones((2, 2)))


@pytest.mark.parametrize("kind", [torch.tensor, np.float32, float, lambda x: {"x": x}])
def test_an_attribute_that_a_hook_replaces_is_not_frozen_and_costs_one_compilation(kind):
    class Annealed(Mean):
        def before_update(self, batch, grad_step):
            self.wanted = kind(float(grad_step))
            return batch

        def loss(self, batch):
            wanted = self.wanted["x"] if isinstance(self.wanted, dict) else self.wanted
            return Loss((self.number.value - wanted).square())

    algo = created(Annealed, compile_graph=True)
    with (
        mock.patch.object(compiling, "compile_function", wraps=compiling.compile_function) as calls,
        pytest.warns(UserWarning, match="module's buffer"),
    ):
        algo.fit(random_dataset(), 4, **QUIET)
    assert algo.impl.number.value.item() == 2.125  # 0, 0.5 and 1.25 before
    assert calls.call_count == 1


def test_a_hook_may_predict_and_draw_from_numpy():
    class Busy(Mean):
        def before_update(self, batch, grad_step):
            self.set_training(False)
            return replace(batch, extras={"wanted": torch.tensor(np.random.rand())})

        def loss(self, batch):
            return Loss(super().loss(batch).value, mode=torch.tensor(float(self.number.training)))

    first, second = (created(Busy).fit(random_dataset(), 3, seed=0, **QUIET) for _ in range(2))
    assert first[0][1]["loss"] == second[0][1]["loss"]
    assert first[0][1]["mode"] == 1


def test_a_number_called_temperature_does_not_upset_the_watch_for_divergence(gap):
    algo = gap.GapConfig(batch_size=2).create()
    algo.build_with_dataset(dataset := random_dataset(discrete=True))
    algo.impl.temperature = 3.0
    algo.set_grad_step(100)
    assert len(algo.fit(dataset, 1, **QUIET)) == 1
