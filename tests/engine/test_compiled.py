"""Compiled against eager. `make test-compiled` runs the exhaustive cases too."""

import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import d3rl
from d3rl.engine import run as runs
from d3rl.engine.backends import compiling
from d3rl.models import DefaultEncoderFactory, IQNQFunctionFactory, VectorEncoderFactory
from d3rl.optimizers import AdamFactory, OptimizerFactory, RMSpropFactory, WarmupSchedulerFactory
from tests.helpers import (
    LEARNERS,
    QUIET,
    CountingEnv,
    assert_same_state,
    dataset_for,
    losses,
    small,
)

exhaustive = pytest.mark.exhaustive
# A large eps keeps Adam from blowing rounding noise in near-zero gradients up to whole steps.
STEADY = {"learning_rate": 0.01, "optim_factory": AdamFactory(eps=1e-3)}
STEADY |= {"attn_dropout": 0, "resid_dropout": 0, "embed_dropout": 0}
HARD = {
    "encoder": VectorEncoderFactory([8], use_batch_norm=True),
    "optim_factory": RMSpropFactory(0.5, WarmupSchedulerFactory(5)),
    "q_func_factory": IQNQFunctionFactory(True, 4, 4, 4),
    "n_critics": 2,
}
CASES = [
    *(
        pytest.param(n, "vector", {}, marks=[] if n in ("sac", "prdc") else [exhaustive])
        for n in LEARNERS
    ),
    pytest.param("discrete_cql", "tuple", HARD),
    pytest.param("xql", "vector", {"n_value_steps": 2, "n_uniform_actions": 1}, marks=[exhaustive]),
    pytest.param(
        "flow_bc",
        "dict",
        {"encoder": d3rl.models.CameraEncoderFactory(), "history_size": 2},
        marks=[exhaustive],
    ),
    pytest.param("cql", "vector", HARD | {"max_q_backup": True}, marks=[exhaustive]),
    pytest.param(
        "dqn",
        "dict",
        {
            "encoder": DefaultEncoderFactory(),
            "observation_scaler": d3rl.preprocessing.PixelObservationScaler(),
        },
        marks=[exhaustive],
    ),
]
DEVICES = [
    "cpu",
    pytest.param(
        "cuda",
        marks=[
            pytest.mark.cuda,
            pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
        ],
    ),
]


@pytest.fixture
def compilations(monkeypatch):
    done, compile_function = [], compiling.compile_function

    def counted(*args, **kwargs):
        done.append(compile_function(*args, **kwargs))
        return done[-1]

    monkeypatch.setattr(compiling, "compile_function", counted)
    return done


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "kind", "settings"), CASES)
def test_compiled_equals_eager(name, kind, settings, device, compilations):
    dataset = dataset_for(name, kind=kind)
    eager, compiled = (
        small(name, device=device, compile_graph=c, **STEADY | settings) for c in (False, True)
    )
    expected, found = (algo.fit(dataset, 8, 1, seed=0, **QUIET) for algo in (eager, compiled))
    assert compilations and compiled.compiled and not eager.compiled
    if name == "rlpd":
        assert len(compilations) == 2  # with the actor and without
    for (_, a), (_, b) in zip(expected, found, strict=True):
        assert losses(b) == pytest.approx(losses(a), rel=1e-3, abs=1e-5)
    assert_same_state(eager, compiled, tolerance=1e-4)
    gradients = [dict(algo.impl.modules.get_gradients()) for algo in (eager, compiled)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["bc", pytest.param("decision_transformer", marks=exhaustive)])
def test_a_compiled_run_with_dropout_resumes_exactly(name, device):
    dataset, encoder = dataset_for(name), VectorEncoderFactory([8], dropout_rate=0.5)
    whole, first, second = (
        small(name, device=device, encoder=encoder, compile_graph=c) for c in (True, True, None)
    )
    whole.fit(dataset, 8, seed=0, **QUIET)
    first.fit(dataset, 4, seed=0, show_progress=False)
    second.fit(dataset, 8, resume=first.log_dir, show_progress=False)
    assert second.compiled
    assert_same_state(whole, second)


def test_one_graph_survives_fits_loads_resets_and_a_growing_buffer(compilations):
    eager, compiled = (small("discrete_bc", compile_graph=c, **STEADY) for c in (False, True))
    for algo in (eager, compiled):
        algo.fit_online(CountingEnv(), n_steps=30, random_steps=30, seed=0, **QUIET)
        data = algo.collect(CountingEnv(), n_steps=20, show_progress=False)
        algo.save("m.d3")
        algo.fit(data, 3, seed=1, **QUIET)
        algo.load_model("m.d3")
        algo.fit(data, 3, seed=2, **QUIET)
        algo.reset_optimizer_states()
        algo.impl.policy_optim.param_groups[0]["lr"] = 0.1
        algo.fit(data, 3, seed=3, **QUIET)
    assert len(compilations) == 1
    for algo in (eager, compiled):
        algo.config.beta = 5.0
        algo.fit(data, 3, seed=4, **QUIET)
    assert_same_state(eager, compiled, tolerance=1e-4)


def own_encoder(effect):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return effect(super().forward(x)) * getattr(self, "gain", 1.0)

    @dataclass
    class Factory(d3rl.models.EncoderFactory):
        def create(self, observation_shape):
            return Layer(3, 4)

    return {"encoder": Factory()}


@dataclass
class AdagradFactory(OptimizerFactory):
    def create_optimizer(self, named_modules, lr):
        return torch.optim.Adagrad(named_modules[0][1].parameters(), lr)


@pytest.mark.parametrize(
    "settings",
    [
        own_encoder(lambda h: h if h.sum() > 0 else -h),
        own_encoder(lambda h: h * np.random.rand()),
        own_encoder(lambda h: h - torch.from_numpy(h.detach().numpy().mean(0))),
        own_encoder(lambda h: h * h[0].tolist()[0]),
        own_encoder(lambda h: h * torch.tensor([h.detach().max()])),
        own_encoder(lambda h: h * h.new_tensor([[h.detach().max()]])),
        own_encoder(lambda h: h * torch.Tensor([h.detach().max()])),
        own_encoder(lambda h: checkpoint(torch.nn.Dropout(), h, use_reentrant=False)),
        {"optim_factory": AdagradFactory()},
    ],
)
def test_what_cannot_be_traced_runs_eagerly_and_says_so_once(settings):
    algo, dataset = small("bc", compile_graph=True, **settings), dataset_for("bc")
    with pytest.warns(UserWarning, match="runs eagerly") as notices:
        algo.fit(dataset, 6, seed=0, **QUIET)
    assert len(notices) == 1 and not algo.compiled
    eager = small("bc", compile_graph=False, **settings)
    eager.fit(dataset, 6, seed=0, **QUIET)
    assert_same_state(eager, algo)


def assert_trains_as_eagerly(name, dataset, **settings):
    algos = [small(name, compile_graph=c, **STEADY | settings) for c in (False, True)]
    for algo in algos:
        algo.fit(dataset, 12, seed=0, **QUIET)
    assert_same_state(*algos, tolerance=1e-4)
    return algos[1]


def encoder_of(module_class):
    @dataclass
    class Factory(d3rl.models.EncoderFactory):
        def create(self, observation_shape):
            return module_class(3, 4)

    return Factory()


class Recurrent(torch.nn.LSTM):
    def forward(self, x):
        return super().forward(x[None])[0][0]


class Gated(torch.nn.Linear):
    def forward(self, x):
        with torch.inference_mode():
            gate = (x[:, :1] > 0).float()
        return super().forward(x) * gate.clone()


class MaxNorm(torch.nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.3)
        return super().forward(x)


class Centred(torch.nn.Linear):
    def forward(self, x):
        mean = vars(self).setdefault("mean", torch.zeros(3))
        return super().forward(x - mean.lerp_(x.mean(0), 0.5))


@pytest.mark.parametrize("module", [Recurrent, Gated])
def test_the_modes_of_autograd_are_followed(module):
    assert assert_trains_as_eagerly("dqn", dataset_for("dqn"), encoder=encoder_of(module)).compiled


@pytest.mark.parametrize("module", [MaxNorm, Centred])
def test_a_change_that_a_graph_would_miss_or_repeat_is_refused(module):
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert_trains_as_eagerly("bc", dataset_for("bc"), encoder=encoder_of(module))


def test_batch_norm_compiles_in_a_network_that_only_judges():
    encoder = VectorEncoderFactory([8], use_batch_norm=True)
    assert assert_trains_as_eagerly("td3", dataset_for("td3"), encoder=encoder).compiled


def test_a_buffer_whose_batches_vary_in_size_gets_a_graph_for_each(compilations):
    class Uneven(d3rl.dataset.ReplayBuffer):
        def sample_transition_batch(self, batch_size):
            return super().sample_transition_batch(batch_size - 3 * np.random.randint(2))

    dataset = Uneven(d3rl.dataset.InfiniteBuffer(), episodes=dataset_for("bc").episodes)
    assert assert_trains_as_eagerly("bc", dataset).compiled and len(compilations) == 2


def test_sgd_with_a_schedule_is_compiled_from_its_first_step(recwarn):
    optimizer = d3rl.optimizers.SGDFactory(None, WarmupSchedulerFactory(5))
    assert assert_trains_as_eagerly("bc", dataset_for("bc"), optim_factory=optimizer).compiled
    assert not recwarn.list


def test_the_default_compiles_long_runs_of_built_in_parts():
    def decision(n_steps, **settings):
        algo = small("bc", **settings)
        algo.update = lambda batch: {}
        next(algo.fitter(dataset_for("bc"), n_steps, 1, **QUIET))
        return algo.compiled

    long = runs._WORTH_COMPILING_ON_CPU
    assert [decision(long - 1), decision(long), decision(long, compile_graph=False)] == [
        False,
        True,
        False,
    ]
    assert not decision(long, **own_encoder(lambda h: h))


def test_without_a_compiler_it_says_so_once():
    code = """
import warnings, d3rl
warnings.simplefilter("always")
data = d3rl.dataset.MDPDataset([0, 1], [0, 1], [0, 0], [0, 1])
for _ in range(2):
    algo = d3rl.algos.DQNConfig(compile_graph=True).create()
    algo.fit(data, 3)
    print(algo.grad_step, algo.compiled)
"""
    run = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"CXX": "absent"},
        capture_output=True,
        text=True,
    )
    assert run.stdout == "3 False\n3 False\n"
    assert run.stderr.count("No C++ compiler") == 1


def test_a_number_that_a_callback_changes_in_a_layer_is_not_frozen():
    def anneal(algo, epoch, step):
        algo.impl.policy._encoder.gain = 1.0 if step < 4 else 0.0

    algos = [
        small("bc", compile_graph=c, **STEADY, **own_encoder(lambda h: h)) for c in (False, True)
    ]
    for algo in algos:
        algo.fit(dataset_for("bc"), 8, seed=0, callback=anneal, **QUIET)
    assert algos[1].compiled
    assert_same_state(*algos, tolerance=1e-4)


def test_graphs_that_differ_only_in_a_constant_are_not_confused():
    for factor in (1.0, -2.0):
        constant = torch.full((4,), factor)
        settings = STEADY | own_encoder(constant.mul)
        algos = [small("bc", compile_graph=c, **settings) for c in (False, True)]
        for algo in algos:
            algo.fit(dataset_for("bc"), 4, seed=0, **QUIET)
        assert algos[1].compiled
        assert_same_state(*algos, tolerance=1e-4)
