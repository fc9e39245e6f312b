"""Compares stacked critics with a loop over single ones, and tests the MLP that both use."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import d3rl
from d3rl import models
from d3rl.core import trees
from d3rl.models import MLPEncoderFactory, VectorEncoderFactory
from d3rl.models.builder import NetworkBuilder
from d3rl.models.torch.critics import Critics
from d3rl.models.torch.encoders import VectorEncoder
from d3rl.models.torch.stacked import StackedCritics, stack
from tests.helpers import QUIET, random_dataset, small
from tests.models.test_networks import inputs

N, ROWS, MEAN = 4, 5, models.MeanQFunctionFactory()
NESTED = {"arm": ((4,), (2, 2)), "grip": (1,)}
CHOSEN = torch.tensor([3, 1])
# The shape of the actions, and the call.
CALLS = {
    "one": ((ROWS, 2), lambda q, x, a: q(x, a)),
    "many": ((ROWS, 3, 2), lambda q, x, a: q(x, a)),
    "estimate": ((ROWS, 2), lambda q, x, a: q.estimate(x, a).lowest()),
    "each": ((N, ROWS, 2), lambda q, x, a: q.estimate_each(x, a).values),
    "by": ((ROWS, 2), lambda q, x, a: q.estimate_by(CHOSEN, x, a).values),
}


class Doubled(VectorEncoder):
    def forward(self, x, action=None):
        return 2 * super().forward(x, action)


@dataclass
class DoubledFactory(VectorEncoderFactory, type_name="doubled_for_stacking"):
    def create_with_action(self, *arguments, **options):
        encoder = super().create_with_action(*arguments, **options)
        encoder.__class__ = Doubled
        return encoder


def looped(factory, shape, head=MEAN):
    critics = NetworkBuilder(shape, 2, "cpu").critics(factory, head, N)
    for layer in critics.modules():
        if isinstance(layer, nn.LayerNorm):  # all start with the same weights, which hides a mix-up
            nn.init.normal_(layer.weight)
            nn.init.normal_(layer.bias)
    return critics


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("factory", "shape"),
    [
        (models.DefaultEncoderFactory(), (3,)),
        (MLPEncoderFactory([6, 6], use_layer_norm=True, norm_first=True), NESTED),
        (MLPEncoderFactory([6], "gelu", use_layer_norm=True), [(2,), (3,)]),
        (VectorEncoderFactory([6, 8], "geglu", use_layer_norm=True, last_activation="tanh"), (3,)),
    ],
)
def test_the_stack_has_the_values_and_gradients_of_the_loop(factory, shape, call):
    loop = looped(factory, shape)
    stacked = stack(loop)
    assert (type(stacked), len(stacked)) == (StackedCritics, N)
    (action_shape, values_of), x = CALLS[call], inputs(shape, ROWS)
    actions = torch.randn(action_shape, requires_grad=True)

    found = []
    for critics in (loop, stacked):
        values = values_of(critics, x, actions)
        weights = torch.linspace(-1, 2, values.numel()).view_as(values)
        actions.grad = None
        (weights * values).sum().backward()
        found.append((values, actions.grad))
    torch.testing.assert_close(*found)

    # The gradients, put in the place of the weights, must stack as the weights do.
    gradients = copy.deepcopy(loop)
    for holder, parameter in zip(gradients.parameters(), loop.parameters(), strict=True):
        holder.data = parameter.grad
    expected = list(stack(gradients).parameters())
    torch.testing.assert_close([p.grad for p in stacked.parameters()], expected)


def test_the_loop_gives_each_critic_its_own_actions_and_picks_the_chosen():
    loop, x, actions = looped(MLPEncoderFactory([6]), (3,)), inputs((3,)), torch.randn(N, ROWS, 2)
    each = torch.stack([loop[i](x, actions[i]).q_value for i in range(N)])
    chosen = torch.stack([loop[i](x, actions[0]).q_value for i in (3, 1)])
    torch.testing.assert_close(loop.estimate_each(x, actions).values, each)
    torch.testing.assert_close(loop.estimate_by(CHOSEN, x, actions[0]).values, chosen)


def test_each_critic_has_its_own_dropout_and_only_in_training():
    loop = looped(VectorEncoderFactory([64], dropout_rate=0.5), (3,))
    for critic in loop:
        critic.load_state_dict(loop[0].state_dict())
    stacked, x, actions = stack(loop), inputs((3,)), torch.randn(ROWS, 2)
    assert stacked(x, actions).std(0).min() > 1e-3
    torch.testing.assert_close(stacked.eval()(x, actions), loop.eval()(x, actions))


@pytest.mark.parametrize("name", ["edac", "rlpd"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("image", {"encoder": models.PixelEncoderFactory([[2, 3, 2]], 4)}),
        ("dict", {"encoder": MLPEncoderFactory([4])}),
        ("vector", {"encoder": VectorEncoderFactory([4], use_batch_norm=True)}),
        ("vector", {"encoder": models.SimBaEncoderFactory(4, 8, 1)}),
        ("vector", {"encoder": DoubledFactory([4])}),
        ("vector", {"q_func_factory": models.QRQFunctionFactory(n_quantiles=3)}),
        ("vector", {"q_func_factory": models.IQNQFunctionFactory(n_quantiles=3, embed_size=4)}),
        ("vector", {"q_func_factory": models.MeanQFunctionFactory(share_encoder=True)}),
    ],
)
def test_other_critics_learn_in_a_loop(name, kind, settings):
    algo, dataset = small(name, n_critics=3, **settings), random_dataset(kind=kind)
    algo.build_with_dataset(dataset)
    before = copy.deepcopy(algo.impl.q_function)
    algo.update(dataset.sample_transition_batch(4))
    assert type(before) is Critics
    for old, new in zip(before, algo.impl.q_function, strict=True):
        assert not torch.equal(old._fc.weight, new._fc.weight)


@pytest.mark.parametrize("name", ["sac_n", "edac"])
def test_all_of_500_critics_learn(name):
    algo, dataset = small(name, n_critics=500), random_dataset()
    algo.build_with_dataset(dataset)
    critics, x, actions = algo.impl.q_function, inputs((3,)), torch.randn(ROWS, 2)
    before = critics(x, actions)
    algo.fit(dataset, 2, **QUIET)
    assert (type(critics), before.shape) == (StackedCritics, (500, ROWS, 1))
    assert (critics(x, actions) != before).any(1).all()


def test_weight_decay_spares_the_same_parameters_as_in_the_loop():
    def decayed(name):
        factory = d3rl.optimizers.GPTAdamWFactory(weight_decay=0.1)
        encoder = MLPEncoderFactory([4], use_layer_norm=True)
        algo = small(name, encoder=encoder, n_critics=3, critic_optim_factory=factory)
        algo.build_with_dataset(random_dataset())
        groups = algo.impl.q_function_optim.param_groups
        return {g["weight_decay"]: sum(p.numel() for p in g["params"]) for g in groups}

    assert decayed("sac_n") == decayed("sac") == {0.1: 3 * (5 * 4 + 4), 0: 3 * (3 * 4 + 1)}


@pytest.mark.parametrize(
    ("settings", "block"),
    [
        ({}, ["Linear", "ReLU"]),
        ({"norm_first": True}, ["Linear", "ReLU"]),
        ({"use_layer_norm": True, "activation": "gelu"}, ["Linear", "GELU", "LayerNorm"]),
        ({"use_layer_norm": True, "norm_first": True}, ["Linear", "LayerNorm", "ReLU"]),
    ],
)
def test_the_order_of_an_mlps_layers(settings, block):
    encoder = MLPEncoderFactory([4, 4], **settings).create((2,))
    assert [type(layer).__name__ for layer in encoder.mix] == 2 * block


@pytest.mark.parametrize(("xavier", "bound"), [(False, 100**-0.5), (True, (6 / 150) ** 0.5)])
def test_an_mlps_first_weights(xavier, bound):
    layer = MLPEncoderFactory([50], xavier=xavier).create_with_action((97,), 3).mix[0]
    assert layer.weight.abs().max().item() == pytest.approx(bound, rel=0.01)
    assert layer.weight.std().item() == pytest.approx(bound / np.sqrt(3), rel=0.03)
    assert layer.bias.any() != xavier


def test_an_mlp_sees_images_through_a_cnn():
    shape = {"camera": (1, 8, 8), "arm": (2,)}
    encoder = MLPEncoderFactory([16]).create(shape)
    x = trees.apply(torch.Tensor.requires_grad_, inputs(shape))
    encoder(x).sum().backward()
    assert any(isinstance(layer, nn.Conv2d) for layer in encoder.modules())
    assert all(part.grad.any() for part in x.values())
