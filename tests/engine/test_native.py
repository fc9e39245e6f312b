"""The CPU's compiler against torch itself, operation by operation."""

import ctypes
import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from d3rl.engine.backends import compiling, native
from d3rl.engine.backends.native import library, passes, program
from d3rl.engine.backends.native.formulas import FORMULAS
from d3rl.engine.backends.native.graph import Call, Loop, Product
from d3rl.engine.backends.untraceable import NotTraceable

ODD = [math.nan, math.inf, -math.inf, 0.0, 1.0, -1.0, 25.0, -95.0, 1e-35]


def steps_of(function, *inputs):
    return passes.steps_of(native.trace(function, [x.clone() for x in inputs]))


def assert_agrees(function, make_inputs, **tolerance):
    """Compile on some inputs, and compare on others: the results, and the inputs afterwards."""
    torch.manual_seed(0)
    compiled = native.build(native.trace(function, make_inputs()), False)
    for seed in (1, 2):
        torch.manual_seed(seed)
        theirs = make_inputs()
        expected = function(*theirs)
        torch.manual_seed(seed)
        ours = make_inputs()
        compiled(*ours, *(draw() for draw in compiled.draws))
        found = [*compiled.outputs(), *ours]
        torch.testing.assert_close(found, [*expected, *theirs], equal_nan=True, **tolerance)


def with_gradients(functions):
    def run(x, y, g):
        results = []
        for function in functions:
            leaves = [part.detach().requires_grad_() for part in (x, y)]
            out = function(*leaves)
            results.append(out.detach())
            if out.requires_grad:
                weights = g.flatten()[: out.numel()].view_as(out).to(out.dtype)
                found = torch.autograd.grad(out, leaves, weights, allow_unused=True)
                results += [gradient for gradient in found if gradient is not None]
        return results

    return run


def elementwise():
    names = "abs cos exp expm1 log log1p sigmoid sin sqrt rsqrt tanh neg reciprocal sgn relu"
    unary = [getattr(torch, name) for name in names.split()]
    unary += [F.softplus, F.silu, F.gelu, F.hardshrink, torch.logical_not]
    names = "add sub rsub mul div maximum minimum eq ne lt le gt ge logical_and logical_or"
    return [*(lambda x, _, f=f: f(x) for f in unary), *(getattr(torch, n) for n in names.split())]


def odd_numbers():
    x, y = 3 * torch.randn(2, 11, 13)
    x[:9, :9], y[:9, :9] = torch.tensor(ODD), torch.tensor(ODD)[:, None]
    return [x, y, torch.randn(999)]


def plain_numbers():
    return [torch.randn(11, 13), torch.randn(11, 13), torch.randn(999)]


def test_formulas_give_torchs_values_and_gradients():
    function = with_gradients(elementwise())
    calls = [step for step in steps_of(function, *plain_numbers()) if isinstance(step, Call)]
    assert {call.function for call in calls} == {torch.ops.aten.hardshrink_backward.default}
    assert_agrees(function, plain_numbers)


def test_formulas_treat_nan_and_infinity_as_torch_does():
    functions = [f for f in elementwise() if F.gelu not in (getattr(f, "__defaults__", 0) or ())]
    functions += [lambda x, y: x.clamp(-1, 2), lambda x, y: x.amax(0), lambda x, y: y.amin(1)]
    functions += [lambda x, y: x.argmax(1), lambda x, y: y.logsumexp(1), lambda x, y: x.bool()]
    functions += [lambda x, y: x.bfloat16(), lambda x, y: x.bfloat16().float()]
    assert_agrees(lambda x, y, _: [function(x, y) for function in functions], odd_numbers)


SHAPED = [
    lambda x, y: x.clamp(-1, 0.5) + x.clamp(min=0.1) + x.clamp(max=y) + x.clamp_min(0).clamp_max(1),
    lambda x, y: x**2 + x**3 + x.abs() ** 0.7 + 0.9**y + x**1,
    lambda x, y: x.lerp(y, 0.2) + x.lerp(y, 0.8) + x.lerp(y, y.sigmoid()),
    lambda x, y: torch.where(x > y, x, 2.5).masked_fill((x > 0) & (y > 0) | (y < -1), -3),
    lambda x, y: torch.cat([x.T, y.T[2:9:3]]) * torch.full((11,), 0.5),
    lambda x, y: torch.stack([x[1], y[-1], x.new_ones(13)], -1),
    lambda x, y: x[:, None, :5] * y[None, :3, 4:9] - x[0, 0],
    lambda x, y: x.sum() + x.sum(0) + (x * y).sum(1, keepdim=True) + x.mean((0, 1)) + y.mean(-2),
    lambda x, y: x.amax(1) + y.amin(-1) + x.amax() + (x > 0).sum(1),
    lambda x, y: (x[:, :, None] * y[:, None, :3]).sum((0, 2)) + x.T.logsumexp(1),
    lambda x, y: x.log_softmax(1) + y.log_softmax(0),
    lambda x, y: x.gather(1, y.argmax(1, keepdim=True)) + x.gather(0, y.argmax(0)[None]),
    lambda x, y: F.layer_norm(x, [13], y[0], y[1]) + F.layer_norm(y[None], [13], x[0], x[1], 0.1),
    lambda x, y: F.layer_norm(x.T, [11], y.detach()[:, 0], y.detach()[:, 1]),
    lambda x, y: F.layer_norm(x.detach(), [13], y[0], y[1]),
    lambda x, y: x.round().argmax(1),  # the first of several
    lambda x, y: torch.linalg.vector_norm(x, dim=1) + torch.linalg.vector_norm(y),
    lambda x, y: (x.double() / 3).exp() + (10 * y).long() / torch.arange(1, 14),
    lambda x, y: (y.long() + 2**40 + 1).masked_fill(x > 0, 0.0),
    lambda x, y: x @ y[0, :, None] + x[:1] @ y.T @ x[:, :1] + x[:, :1] @ y[:1, :11],
    lambda x, y: F.linear(F.linear(x, y, y[:, 0]).relu(), x.T[:5]).relu_(),
    lambda x, y: torch.baddbmm(y[:2, None, :4], x[:10].view(2, 5, 13), y[:8].view(2, 4, 13).mT),
    lambda x, y: torch.cat([x, y, x], 1).T @ y[:, :3],
    # These are left to torch, wholly or in part.
    lambda x, y: F.layer_norm(x, [13], y[0]).softmax(1).cumsum(0) * x.sort(1).values,
    lambda x, y: x.div(y, rounding_mode="floor") + F.softplus(x, 2) + F.gelu(y, approximate="tanh"),
    lambda x, y: torch.addmm(x[:, :1], x, y.T) + torch.addmm(y[0, :11], x, y.T, alpha=2),
    lambda x, y: x.gather(1, y.argsort(1)[:, :2]) + x[y.argmax(0)[:11], :2] + x.norm(p=1),
    lambda x, y: F.dropout(x + torch.randn_like(x), 0.5) + torch.rand(13),
    lambda x, y: torch.cat([x, y[:0]]) + y[:, :0].sum(),
    lambda x, y: (x.detach().view(torch.int32) & 0xFF0000).view(torch.float32) * 1e36,
]


@pytest.mark.parametrize("threads", [1, 2])
def test_views_reductions_and_products_give_torchs_values_and_gradients(threads):
    torch.set_num_threads(threads)
    try:
        assert_agrees(with_gradients(SHAPED), plain_numbers, rtol=1e-4, atol=1e-4)
        assert_agrees(
            lambda x: [x.exp().sum(1), x.T.tanh().contiguous(), x.sum(0), x + 1, x.mean()],
            lambda: [torch.randn(300, 201)],
            rtol=1e-4,
            atol=1e-4,
        )
    finally:
        torch.set_num_threads(1)


def test_random_programs_that_change_overlapping_views_keep_their_order():
    rng = np.random.default_rng(0)
    views = [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[1:2].expand(6, 6),
        lambda x: x.sum(0).expand(6, 6),
    ]
    changes = [
        lambda a, b: a.add_(b),
        lambda a, b: a.mul_(b.tanh()),
        lambda a, b: a[::2].copy_(b[1::2]),
        lambda a, b: a.relu_(),
        lambda a, b: a.T.sub_(b, alpha=0.5),
    ]
    makers = [torch.add, torch.maximum, lambda a, b: (a @ b / 6).relu(), lambda a, b: a @ b / 6]
    makers += [
        torch.mm,
        lambda a, b: a.relu(),
        lambda a, b: torch.ops.aten.threshold_backward(a, b, 0),
    ]
    script = rng.integers(1000, size=(8, 25, 5)).tolist()

    def function(*inputs):
        results = []
        for lines, arguments in zip(script, torch.stack(inputs).view(8, 3, 6, 6), strict=True):
            known = [x.clone() for x in arguments]
            for first, second, view, kind, how in lines:
                a, b = known[-1 - first % 3], known[-1 - second % len(known)]
                if kind % 2 and a is not b:
                    changes[how % len(changes)](a, views[view % 4](b))
                else:
                    known.append(makers[how % len(makers)](a, views[view % 4](b)))
            results += known[::3]
        return results

    assert_agrees(function, lambda: list(torch.randn(24, 6, 6) / 2), rtol=1e-3, atol=1e-4)


def test_state_changes_in_place_wherever_it_lies_and_a_constant_starts_anew():
    def function(x):
        torch._foreach_lerp_(state[:1], state[1:2], 0.25)
        F.batch_norm(x, state[0], state[1], training=True, momentum=0.5)
        return [
            torch.tensor([1.0, 2.0]).add_(state[1]),
            *torch._foreach_lerp(state, state[::-1], 1),
        ]

    state, x = list(torch.tensor([[0.0, 4.0], [8.0, 8.0]])), torch.tensor([[0.0, 2.0], [4.0, 2.0]])
    compiled = compiling.compile_function(function, state, [x], False, False)
    assert torch.stack(state).tolist() == [[0, 4], [8, 8]]
    moved = torch.tensor([[-1.0, -1.0], [16.0, 8.0], [0.0, 4.0]])
    compiled.bind([moved[2], moved[1]])
    for _ in range(2):
        compiled(x)
    # The batch has the means (2, 2) and the variances (8, 0).
    assert moved.tolist() == [[-1, -1], [10, 2], [3.625, 2.8125]]
    assert compiled.outputs()[0].tolist() == [11, 4]


def test_a_layer_is_one_product_and_an_adam_step_one_loop():
    def function(x, w, b, m, v):
        g = F.linear(x, w, b).relu_()
        x.sin()  # nothing reads it
        w.sub_(m.lerp_(g, 0.1) / (v.lerp_(g * g, 0.01).sqrt() + 1e-8))
        return []

    x, w, m, v = torch.rand(4, 8, 8)
    product, loop = steps_of(function, x, w, torch.rand(8), m, v)
    assert isinstance(product, Product) and product.relu and isinstance(loop, Loop)
    assert FORMULAS["sin"] not in [assignment.formula for assignment in loop.assignments]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x.sum().item(), "reads a tensor's values"),
        (lambda x: x[x > 0], "depends on the values"),
        (lambda x: x.unique(), "depends on the values"),
        (lambda x: x.to_sparse().to_dense(), "sparse"),
    ],
)
def test_what_a_graph_cannot_follow_is_refused(function, reason):
    with pytest.raises(NotTraceable, match=reason):
        native.trace(lambda x: [function(x)], [torch.ones(3)])


def test_an_index_out_of_range_gives_nan():
    x, index = torch.ones(3, 2), torch.zeros(3, 1, dtype=torch.long)
    compiled = native.build(native.trace(lambda x, i: [x.gather(1, i)], [x, index]), False)
    compiled(x, torch.tensor([[2], [1], [-1]]))
    assert compiled.outputs()[0].isnan().flatten().tolist() == [True, False, True]


def test_a_loop_gives_the_same_bits_on_any_number_of_threads():
    x, results = torch.randn(100_003), []
    compiled = native.build(native.trace(lambda x: [x.tanh().exp()], [x]), False)
    for threads in (3, 1):
        torch.set_num_threads(threads)
        compiled(x)
        results.append(compiled.outputs()[0].clone())
    assert torch.equal(*results)


def instruction_sets():
    cpu = torch.cpu.get_capabilities()
    return [
        [],
        *[["-mno-avx512f"]] * bool(cpu.get("avx512_f")),
        *[["-mno-avx"]] * bool(cpu.get("avx")),
    ]


@pytest.mark.parametrize("flags", instruction_sets(), ids=str)
def test_the_matrix_kernel_for_every_edge_layout_and_number_of_threads(flags, monkeypatch):
    monkeypatch.setattr(library, "_FLAGS", library._FLAGS + flags)
    multiply = library.load.__wrapped__(library.own_file("product.cpp")).multiply

    def laid_out(layout, *shape):
        count, rows, columns = shape
        if layout == "gaps":
            return torch.randn(count, rows, 2 * columns)[..., ::2]
        return torch.randn(shape) if layout == "rows" else torch.randn(count, columns, rows).mT

    sizes = [(1, 2, 2, 2), (2, 7, 17, 23), (1, 101, 65, 16), (3, 13, 131, 3), (1, 50, 48, 801)]
    layouts = ("rows", "columns", "gaps")
    for (count, m, n, k), of_a, of_b in itertools.product(sizes, layouts, layouts):
        a, b = laid_out(of_a, count, m, k), laid_out(of_b, count, k, n)
        bias, gate = torch.randn(count, 1, n).expand(-1, m, -1), torch.randn(count, m, n)
        results = []
        for threads in (1, 3):
            padded = torch.full((count, m + 1, n + 1), 7.0)
            matrices = [(x.data_ptr(), *x.stride()) for x in (padded, a, b, bias, gate)]
            multiply((ctypes.c_long * 25)(count, m, n, k, 1, *sum(matrices, ())), threads)
            assert (padded[:, m] == 7).all() and (padded[..., n] == 7).all()
            results.append(padded[:, :m, :n])
        exact = (a.double() @ b.double() + bias).relu() * (gate > 0)
        torch.testing.assert_close(results[0].double(), exact, rtol=0, atol=1e-6 * (k + 9))
        assert torch.equal(*results)


def test_models_that_differ_in_a_fraction_share_their_library():
    first, second = (
        program.Program(native.trace(lambda x, by=by: [by * x], [torch.ones(2)]))
        for by in (0.5, 0.25)
    )
    assert first.source.text == second.source.text
    for each in (first, second):
        each(torch.ones(2))
    assert [each.outputs()[0].tolist() for each in (first, second)] == [[0.5] * 2, [0.25] * 2]


def test_a_second_process_needs_neither_compiler(tmp_path, monkeypatch):
    code = """
import subprocess, sys, d3rl
def refuse(*_, **__): raise SystemExit("compiled again")
subprocess.run = refuse if sys.argv[1] == "warm" else subprocess.run
algo = d3rl.algos.DQNConfig().create()
algo.fit(d3rl.dataset.MDPDataset([0, 1], [0, 1], [0, 0], [0, 1]), 1000, show_progress=False)
print(algo.compiled, "torch._dynamo" in sys.modules)
"""
    monkeypatch.setenv("D3RL_CACHE", str(tmp_path / "kept"))
    for turn in ("cold", "warm"):
        run = subprocess.run([sys.executable, "-c", code, turn], capture_output=True, text=True)
        assert run.stdout == "True False\n", run.stderr
