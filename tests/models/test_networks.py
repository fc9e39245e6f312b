import copy

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from d3rl import models
from d3rl.core import trees
from d3rl.functional import conservative_gap, expectile_loss, quantile_huber
from d3rl.models.builder import NetworkBuilder
from d3rl.models.torch.critics import Estimate
from d3rl.models.torch.distributions import Gaussian, SquashedGaussian

MIXED = {"camera": (3, 40, 40), "arm": ((4,), (2, 2))}


def inputs(shape, rows=5):
    return trees.map_shape(lambda part: torch.randn(rows, *part), shape)


@pytest.mark.parametrize(
    ("factory", "shape", "features"),
    [
        (models.DefaultEncoderFactory(), (7,), 256),
        (models.DefaultEncoderFactory(), (4, 84, 84), 512),
        (models.DefaultEncoderFactory(), (1, 6, 6), 512),
        (models.DefaultEncoderFactory(), [(2,), (3,)], 256),
        (models.DefaultEncoderFactory("tanh", True, 0.1), MIXED, 256),
        (models.VectorEncoderFactory([8, 6], "geglu", True, True, 0.1), MIXED, 3),
        (models.PixelEncoderFactory([[4, 3, 2]], 9, "swish"), (2, 8, 8), 9),
        (models.SimBaEncoderFactory(6, 12, 2), MIXED, 6),
    ],
)
def test_encoders_use_every_input(factory, shape, features):
    x = trees.apply(torch.Tensor.requires_grad_, inputs(shape))
    encoded = factory.create(shape)(x)
    assert encoded.shape == (5, features)
    (encoded * torch.randn_like(encoded)).sum().backward()
    assert all(part.grad.abs().sum() > 0 for part in trees.leaves(x))
    for discrete, action in (
        (False, torch.randn(5, 3)),
        (True, torch.tensor([[0], [1], [2], [0], [1]])),
    ):
        encoder = factory.create_with_action(shape, 3, discrete).eval()
        assert not torch.equal(encoder(x, action), encoder(x, action.roll(1, 0)))
    assert type(factory).deserialize(factory.serialize()).serialize() == factory.serialize()


def test_the_order_of_a_hidden_layer():
    factory = models.VectorEncoderFactory(
        [4, 4], "gelu", True, True, 0.5, exclude_last_activation=True
    )
    names = [type(layer).__name__ for layer in factory.create((2,))._layers]
    block = ["BatchNorm1d", "LayerNorm", "Dropout"]
    assert names == ["Linear", "GELU", *block, "Linear", *block]
    last = models.VectorEncoderFactory([4], last_activation="tanh").create((2,))._layers[-1]
    assert isinstance(last, torch.nn.Tanh)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.DefaultEncoderFactory().create((84, 84, 3)), "channel-last"),
        (lambda: models.PixelEncoderFactory().create((1, 16, 16)), "too small"),
        (lambda: models.PixelEncoderFactory().create((16,)), "needs images"),
        (lambda: models.VectorEncoderFactory(activation="rleu"), "one of relu"),
        (lambda: models.VectorEncoderFactory(256), "must be a list of"),
    ],
)
def test_misuse_is_explained(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "head",
    [models.MeanQFunctionFactory(), models.QRQFunctionFactory(), models.IQNQFunctionFactory()],
)
def test_many_actions_at_once_equal_one_at_a_time(head):
    critics = (
        NetworkBuilder(MIXED, 2, "cpu").critics(models.DefaultEncoderFactory(), head, 2).eval()
    )
    x, actions = inputs(MIXED), torch.randn(5, 3, 2)
    each = torch.cat([critics(x, actions[:, i]) for i in range(3)], dim=2)
    torch.testing.assert_close(critics.estimate(x, actions).values.view(2, 5, 3), each)


def test_quantile_levels():
    features = torch.zeros(1, 2)
    fixed = models.QRQFunctionFactory(n_quantiles=2).create_discrete(torch.nn.Identity(), 2, 3)
    assert fixed(features).taus.tolist() == [[0.25, 0.75]]
    implicit = models.IQNQFunctionFactory(False, 5, 3).create_discrete(torch.nn.Identity(), 2, 3)
    assert implicit(features).quantiles.shape == (1, 3, 5)
    assert implicit.eval()(features).taus.tolist() == [[0, 0.5, 1]]


def test_the_lowest_critic_keeps_all_its_quantiles():
    atoms = torch.tensor([[0.0, 10], [4, 5]]).view(2, 1, 1, 2)
    assert Estimate(atoms, torch.ones(2, 1, 2)).lowest().tolist() == [[4, 5]]


def test_a_shared_encoder_gets_the_mean_gradient_also_in_a_copy():
    head = models.MeanQFunctionFactory(share_encoder=True)
    original = NetworkBuilder((1,), 1, "cpu").critics(
        models.VectorEncoderFactory([1], "none"), head, 2, True
    )
    for critics in (original, copy.deepcopy(original)):
        critics(torch.ones(1, 1)).sum().backward()
        slopes = [critic._fc.weight.item() for critic in critics]
        assert critics[0].encoder._layers[0].bias.grad.item() == pytest.approx(np.mean(slopes))


def test_densities_agree_with_torch():
    mu, log_std = torch.randn(6, 2).double(), torch.randn(6, 2).double() / 3
    squashed = TransformedDistribution(Normal(mu, log_std.exp()), TanhTransform())
    actions, log_probs = SquashedGaussian(mu, log_std).sample_with_log_prob()
    torch.testing.assert_close(log_probs[:, 0], squashed.log_prob(actions).sum(1))
    plain = Normal(mu.tanh(), log_std.exp()).log_prob(actions).sum(1)
    torch.testing.assert_close(Gaussian(mu, log_std).log_prob(actions)[:, 0], plain)


def test_the_maths_on_small_numbers():
    assert expectile_loss(torch.tensor([2.0, -1.0]), 0.75).item() == (0.75 * 4 + 0.25) / 2
    gap = conservative_gap(torch.tensor([[1.0, 3.0]]).log(), torch.tensor([[2.0]]).log())
    assert gap.item() == pytest.approx(np.log(2))
    # Errors 0.5 and -2.5, so Huber 0.125 and 2, weighted by 0.25 and 1 - 0.75.
    loss = quantile_huber(
        torch.tensor([[[0.0, 3]]]), torch.tensor([[[0.25, 0.75]]]), torch.tensor([[0.5]])
    )
    assert loss.item() == 0.25 * 0.125 + 0.25 * 2
