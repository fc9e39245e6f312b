"""bfloat16 products, and denormal moments."""

import pytest
import torch

import d3rl
from d3rl.base import LearnableConfig
from d3rl.engine.backends import precision, update_rules
from d3rl.optimizers import AdamFactory
from tests.helpers import QUIET, assert_same_state, dataset_for, small, state_of

JUST_OVER_ONE = 1 + 2**-10  # bfloat16 rounds it to 1


@pytest.fixture(params=[True, False], ids=["native", "emulated"])
def any_cpu(request, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: request.param)


def test_wide_products_are_rounded_and_narrow_ones_are_not(any_cpu):
    x, bias = torch.full((1, 64), JUST_OVER_ONE), torch.tensor([2.0**-10])
    with precision.products_in(LearnableConfig(precision="bf16"), "cpu"):
        found = [
            torch.nn.functional.linear(x, torch.ones(64, 64), bias),
            torch.baddbmm(bias, x[None], torch.ones(1, 64, 64)),
            torch.nn.functional.conv2d(x.view(1, 1, 8, 8), torch.ones(1, 1, 8, 8), bias),
            torch.nn.functional.linear(x, torch.ones(1, 64), bias),
        ]
    assert {part.dtype for part in found} == {torch.float32}
    assert [part.flatten()[0].item() - 2**-10 for part in found] == [64, 64, 64, 64 * JUST_OVER_ONE]


@pytest.mark.parametrize("name", ["iql", "edac", "decision_transformer"])
def test_bf16_trains_float32_weights_to_nearly_the_same_losses(name, any_cpu):
    algos = [small(name, hidden=(64, 64), precision=kind) for kind in ("float32", "bf16")]
    full, half = (algo.fit(dataset_for(name), 3, seed=0, **QUIET)[0][1] for algo in algos)
    loss = "loss" if "loss" in full else "critic_loss"
    assert half[loss] == pytest.approx(full[loss], rel=0.01) and half[loss] != full[loss]
    assert {tensor.dtype for tensor in state_of(algos[1]).values()} == {torch.float32}


@pytest.mark.exhaustive
def test_a_compiled_update_rounds_as_the_eager_one(any_cpu):
    def loss(**settings):
        algo = small("bc", hidden=(64, 64), learning_rate=0, **settings)
        return algo.fit(dataset_for("bc"), 2, 1, seed=0, **QUIET)[1][1]["loss"]

    eager, compiled = (loss(precision="bf16", compile_graph=c) for c in (False, True))
    assert abs(compiled - eager) < 0.1 * abs(loss() - eager)


def test_a_cpu_without_bfloat16_says_so(monkeypatch):
    features = {"avx512_f": True, "avx512_bf16": False}
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    with pytest.warns(UserWarning, match="no faster"):
        assert not precision.has_bfloat16.__wrapped__("cpu")
    features["avx512_bf16"] = True
    assert precision.has_bfloat16.__wrapped__("cpu")
    with pytest.raises(ValueError, match="bf16"):
        small("bc", precision="fp16")


def test_the_moments_of_dead_units_never_become_denormal():
    def smallest(algo, epoch, step):
        moments = [state["exp_avg"].abs() for state in algo.impl.policy_optim.state.values()]
        seen.extend(moment[moment > 0].min().item() for moment in moments if moment.any())

    algo, seen = small("bc", optim_factory=AdamFactory(betas=(0.85, 0.999))), []
    algo.fit(dataset_for("bc"), 1, **QUIET)
    algo.impl.policy._encoder._layers[0].bias.data.fill_(-1e6)
    algo.fit(dataset_for("bc"), 700, callback=smallest, **QUIET)
    assert torch.finfo(torch.float32).tiny < min(seen) < 1e-30


def test_an_algorithm_that_is_loaded_keeps_its_precision(any_cpu):
    whole, first = (small("sac", hidden=(64, 64), precision="bf16") for _ in range(2))
    whole.fit(dataset_for("sac"), 4, seed=0, **QUIET)
    first.fit(dataset_for("sac"), 2, seed=0, show_progress=False)
    loaded = d3rl.load_learnable(first.log_dir / "model_2.d3")
    loaded.fit(dataset_for("sac"), 4, resume=first.log_dir, show_progress=False)
    assert_same_state(whole, loaded)


def test_the_emulation_rounds_values_and_gradients_as_torch_does():
    x = torch.cat([torch.randn(999), torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, torch.inf])])
    rounded = precision._rounded(x.requires_grad_())
    rounded.backward(x.detach())
    assert rounded.tolist() == x.grad.tolist() == x.bfloat16().float().tolist()


def test_centred_rmsprop_keeps_its_variance_above_zero():
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer, weight.grad = torch.optim.RMSprop([weight], centered=True), torch.tensor([5e-16])
    for _ in range(300):
        optimizer.step()
        update_rules.flush_moments(optimizer)
    assert weight.isfinite()
