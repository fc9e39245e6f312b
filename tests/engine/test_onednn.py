"""oneDNN's products against torch's own, whichever is faster on this CPU."""

import pytest
import torch
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode

from d3rl.engine.backends import onednn
from d3rl.optimizers import AdamFactory
from tests.helpers import QUIET, assert_same_state, dataset_for, small

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
suits_this_cpu = onednn._suits_this_cpu.__wrapped__


class Count(TorchDispatchMode):
    products = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.products += func is torch.ops.mkldnn._linear_pointwise.default
        return func(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def for_every_product(monkeypatch):
    monkeypatch.setattr(onednn, "_suits_this_cpu", lambda: True)
    monkeypatch.setattr(onednn, "_NARROWEST", 2)
    monkeypatch.setattr(onednn, "_FEWEST_MULTIPLICATIONS", 1)
    torch.manual_seed(0)


CASES = {
    "a layer": (linear, [(5, 3), (4, 3), (4,)]),
    "sequences": (linear, [(2, 5, 3), (4, 3), (4,)]),
    "no bias": (lambda x, w: linear(x, w, None), [(5, 3), (4, 3)]),
    "in place after it": (lambda *args: linear(*args).relu_(), [(2, 5, 3), (4, 3), (4,)]),
    "slices": (lambda x, w, b: linear(x[1:, ::2], w[::2, 1:], b[::2]), [(5, 6), (8, 4), (8,)]),
    "an expanded gradient": (lambda x, w: linear(x, w.T, None).sum(), [(5, 3), (3, 4)]),
    "a stack": (torch.baddbmm, [(2, 1, 4), (2, 5, 3), (2, 3, 4)]),
    "one input for a stack": (
        lambda b, x, w: torch.baddbmm(b, x.expand(2, -1, -1), w),
        [(2, 1, 4), (5, 3), (2, 3, 4)],
    ),
}


@pytest.mark.parametrize(("function", "shapes"), CASES.values(), ids=CASES)
def test_values_and_two_orders_of_gradients_are_torchs(function, shapes):
    def derivatives(*inputs):
        value = function(*inputs)
        first = torch.autograd.grad(value.sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in first), inputs)
        return value, *first, *second

    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with Count() as count, onednn.Products():
        found = derivatives(*inputs)
    expected = derivatives(*(x.double() for x in inputs))
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-3)
    assert count.products >= 3


def test_weights_that_are_not_trained_cost_no_product():
    x, layer = torch.randn(5, 3, requires_grad=True), torch.nn.Linear(3, 4)
    with Count() as count, onednn.Products():
        layer(x).sum().backward(inputs=[x])
    assert count.products == 2


def test_what_it_cannot_do_is_left_to_torch():
    x, weight = torch.randn(5, 3), torch.randn(4, 3)
    with Count() as count, onednn.Products():
        linear(x.double(), weight.double(), None)
        linear(x, weight, torch.ones(1))
        torch.func.grad(lambda w: linear(x, w, None).sum())(weight)
        with torch.autocast("cpu"):
            assert linear(x, weight, None).dtype == torch.bfloat16
    assert count.products == 0


@pytest.mark.parametrize("name", ["sac", "edac", "decision_transformer"])
def test_training_gives_the_same_weights(name, monkeypatch):
    steady = {"learning_rate": 0.01, "optim_factory": AdamFactory(eps=1e-3)}
    ours, usual = (small(name, **steady) for _ in range(2))
    with torch.profiler.profile() as profile:
        ours.fit(dataset_for(name), 4, seed=0, **QUIET)
    monkeypatch.setattr(onednn, "_suits_this_cpu", lambda: False)
    usual.fit(dataset_for(name), 4, seed=0, **QUIET)
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}
    assert_same_state(ours, usual, tolerance=1e-4)


@pytest.mark.parametrize(
    ("name", "avx512", "suits"),
    [("AMD EPYC", True, True), ("AMD EPYC", False, False), ("Intel Xeon", True, False)],
)
def test_the_cpu_decides(name, avx512, suits, monkeypatch):
    features = {"cpu_name": name, "avx512_f": avx512}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    assert suits_this_cpu() == suits


def test_torchs_switch_turns_it_off(monkeypatch):
    assert onednn.is_faster("cpu:0", 256) and not onednn.is_faster("cuda:0", 256)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert not onednn.is_faster("cpu:0", 256)
