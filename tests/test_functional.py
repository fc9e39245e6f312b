"""The small functions of the losses, against values by hand."""

from math import exp, log, sqrt

import pytest
import torch

from d3rl.functional import advantage_weights, alignment, follow_flow, gumbel_loss, huber


def test_huber_is_linear_past_delta():
    errors = torch.tensor([[-30.0, 0.5, 4.0]])
    assert huber(errors).tolist() == [[29.5, 0.125, 3.5]]
    assert huber(errors, delta=20).tolist() == [[400, 0.125, 8]]


@pytest.mark.parametrize(
    ("errors", "clipped", "peak"),
    [([0.5, -2], [0.5, -2], 0.5), ([1000, 1], [7, 1], 7), ([-3, -500], [-3, -500], -1)],
)
def test_the_gumbel_loss_and_its_gradient(errors, clipped, peak):
    given = torch.tensor(errors, dtype=torch.float64, requires_grad=True)
    loss = gumbel_loss(given, clip=7)
    loss.backward()
    assert loss.item() == pytest.approx(sum(exp(z) - z - 1 for z in clipped) / 2 / exp(peak))
    slopes = [(exp(z) - 1) / 2 / exp(peak) if z < 7 else 0 for z in clipped]
    assert given.grad.tolist() == pytest.approx(slopes)


def test_the_gumbel_loss_is_flat_at_the_soft_maximum():
    value = torch.tensor(log((1 + exp(1) + exp(3)) / 3), requires_grad=True)
    gumbel_loss(torch.tensor([0.0, 1, 3]) - value, clip=7).backward()
    assert value.grad.item() == pytest.approx(0, abs=1e-6)


def test_advantage_weights_are_capped_and_have_no_gradient():
    weights = advantage_weights(torch.tensor([-1000, 0, 2, 1000.0], requires_grad=True), 100)
    assert weights.tolist() == pytest.approx([0, 1, exp(2), 100])
    assert not weights.requires_grad


def test_alignment_sums_the_cosines_of_the_pairs():
    first = [[3.0, 0], [0, 5], [2, 2]]  # cosines 0, and twice 1 / sqrt(2)
    second = [[1.0, 0], [-4, 0], [0, 0]]  # -1; no direction counts as 0
    vectors = torch.tensor([first, second]).transpose(0, 1).requires_grad_()
    found = alignment(vectors)
    found.backward()
    assert found.item() == pytest.approx((sqrt(2) - 1) / 2)
    assert vectors.grad.isfinite().all()


@pytest.mark.parametrize("fresh", [0.36, 1])
def test_fresh_noise_replaces_its_share_of_what_is_left_of_the_noise(fresh):
    points = []

    def towards_three(x, t):
        points.append(x)
        return (3 - x) / (1 - t)

    start = torch.full((20_000, 1), 2.0)
    assert torch.allclose(follow_flow(towards_three, start, 2, fresh), torch.tensor(3.0))
    # Halfway, a point is half the target and half the noise.
    assert points[1].mean().item() == pytest.approx(1.5 + (1 - fresh) ** 0.5, abs=0.01)
    assert points[1].std().item() == pytest.approx(fresh**0.5 / 2, abs=0.01)
