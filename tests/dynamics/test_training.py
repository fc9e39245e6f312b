"""The ensemble's loss and first weights, and when its training stops."""

from unittest import mock

import numpy as np
import pytest
import torch
from scipy.special import expit

from d3rl.algos import NonFiniteLossError
from d3rl.dynamics import DynamicsConfig
from d3rl.dynamics.ensemble import Ensemble
from d3rl.dynamics.rows import Rows
from tests.dynamics import linear
from tests.helpers import random_dataset


def softplus(x):
    return np.logaddexp(0, x)


def weights_of(ensemble):
    return torch.cat([p.detach().flatten(1) for p in ensemble.layers.parameters()], dim=1)


@pytest.mark.parametrize("can_terminate", [False, True])
def test_the_loss_against_numpy(can_terminate):
    rng = np.random.default_rng(0)
    ensemble = Ensemble(linear.config(hidden_units=[4] * 4), 2, 1).double()
    for layer in ensemble.layers:  # large enough for the decay to count
        torch.nn.init.normal_(layer.weight, std=0.8)
        torch.nn.init.normal_(layer.bias)
    ensemble.can_terminate.fill_(can_terminate)
    for units, mean, std in ((ensemble.input_units, 1, 2), (ensemble.target_units, -1, 3)):
        units.mean.fill_(mean)
        units.std.fill_(std)
    inputs, targets = rng.normal(size=(2, 3, 5, 3))
    known, terminals = np.ones((3, 5, 3)), np.zeros((3, 5, 1))
    known[:, 3:, :2], terminals[:, 4] = 0, 1

    expected = 0.01 * 3 * (0.5 + 10)
    for m in range(3):
        x = (inputs[m] - 1) / 2
        for layer, rate in zip(ensemble.layers, [2.5, 5, 7.5, 7.5, 10], strict=True):
            weight, bias = (p[m].detach().numpy() for p in (layer.weight, layer.bias))
            out = x @ weight + bias
            x = out * expit(out)
            expected += rate * 1e-5 * (weight**2).sum() / 2
        mean, raw, chance = out[:, :3], out[:, 3:6], expit(out[:, 6:])
        log_variance = -10 + softplus(0.5 - softplus(0.5 - raw) + 10)
        squares = (mean - (targets[m] + 1) / 3) ** 2
        expected += (known[m] * (squares * np.exp(-log_variance) + log_variance)).mean()
        if can_terminate:
            expected -= np.log(np.where(terminals[m], chance, 1 - chance)).mean()

    rows = Rows(*map(torch.tensor, (inputs, targets, known, terminals)))
    assert ensemble.loss(rows).item() == pytest.approx(expected, rel=1e-9)


def test_the_published_size_and_first_weights():
    ensemble = Ensemble(DynamicsConfig(), 11, 3)
    shapes = [tuple(layer.weight.shape) for layer in ensemble.layers]
    assert shapes == [(7, 14, 200), *[(7, 200, 200)] * 3, (7, 200, 25)]
    assert len(ensemble.elites) == 5
    for layer in ensemble.layers:
        std = 1 / (2 * layer.weight.shape[1] ** 0.5)
        # A normal that is cut at two deviations keeps 0.88 of its spread.
        assert layer.weight.std().item() == pytest.approx(0.88 * std, rel=0.03)
        assert layer.weight.abs().max() <= 2 * std
        assert not layer.bias.any()


def test_members_go_back_to_their_best_epochs_and_the_best_are_the_elites():
    # The gains of 0.5% are too small to count, so the last three epochs use up the patience.
    errors = [[4, 3, 9], [5, 2, 9], [3.98, 2.5, 1], [6, 1.99, 2], [6, 3, 0.995], [6, 3, 2]]
    seen = []

    def scripted(ensemble, rows):
        seen.append(weights_of(ensemble))
        return torch.tensor(errors[len(seen) - 1], dtype=torch.float32)

    model = linear.config(patience=3, max_epochs=None).create()
    with mock.patch.object(Ensemble, "errors", scripted):
        history = model.fit(random_dataset(), show_progress=False)

    assert [epoch["held_out_error"] for epoch in history] == pytest.approx(np.mean(errors, 1))
    assert torch.equal(weights_of(model.ensemble), torch.stack([seen[m][m] for m in range(3)]))
    assert not torch.equal(seen[0][0], seen[1][0])
    assert model.ensemble.elites.tolist() == [2, 1]


def test_each_member_has_its_own_resample_of_the_rows_that_are_not_held_out():
    with (
        mock.patch.object(Ensemble, "loss", autospec=True, side_effect=Ensemble.loss) as loss,
        mock.patch.object(Ensemble, "errors", autospec=True, side_effect=Ensemble.errors) as errors,
    ):
        linear.fitted(random_dataset(n=100), batch_size=500, max_epochs=2)

    assert (loss.call_count, errors.call_count) == (6, 2)
    held_out = set(errors.call_args.args[1].inputs[:, 0].tolist())
    drawn = torch.cat([call.args[1].inputs[..., 0] for call in loss.call_args_list], dim=1)
    members = [frozenset(own) for own in drawn.tolist()]
    assert len(held_out) == 20
    assert len(set(members)) == 3
    for own in members:
        assert not own & held_out
        assert 40 < len(own) < 62  # a resample has about 63% of the 80


def test_divergence_is_an_error_with_advice():
    with pytest.raises(NonFiniteLossError, match="standardize_targets"):
        linear.fitted(linear.dataset(30, reward_unit=1e30), standardize_targets=False)
