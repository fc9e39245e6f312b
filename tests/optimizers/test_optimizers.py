import copy
import math

import pytest
import torch
from torch import nn

from d3rl import optimizers as o
from d3rl.engine.backends import update_rules

CASES = [
    (o.AdamFactory(), torch.optim.Adam, {}),
    (
        o.AdamFactory(betas=(0.0, 0.9), eps=1e-3, weight_decay=0.1, amsgrad=True),
        torch.optim.Adam,
        {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True},
    ),
    (o.AdamWFactory(weight_decay=0.1), torch.optim.AdamW, {"weight_decay": 0.1}),
    (o.SGDFactory(), torch.optim.SGD, {}),
    (
        o.SGDFactory(momentum=0.9, dampening=0.5),
        torch.optim.SGD,
        {"momentum": 0.9, "dampening": 0.5},
    ),
    (
        o.SGDFactory(momentum=0.9, nesterov=True, weight_decay=0.1),
        torch.optim.SGD,
        {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    ),
    (o.RMSpropFactory(), torch.optim.RMSprop, {"alpha": 0.95, "eps": 0.01, "centered": True}),
    (
        o.RMSpropFactory(momentum=0.5, centered=False, weight_decay=0.1),
        torch.optim.RMSprop,
        {"alpha": 0.95, "eps": 0.01, "momentum": 0.5, "weight_decay": 0.1},
    ),
]


@pytest.mark.parametrize(("factory", "kind", "settings"), CASES)
@pytest.mark.parametrize("by_rule", [False, True])
def test_eager_steps_and_traceable_rules_agree_with_torch(factory, kind, settings, by_rule):
    ours = nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    wrapper = (
        type(factory).deserialize(factory.serialize()).create(ours.named_modules(), 0.1, False)
    )
    reference = kind(theirs.parameters(), 0.1, **settings)
    for step in range(6):
        x = torch.randn(4, 3) / (step + 1)
        for network, optim in ((ours, wrapper), (theirs, reference)):
            optim.zero_grad()
            network(x).square().sum().backward()
        update_rules.step(
            wrapper.optim, torch.tensor([0.1])
        ) if by_rule and step else wrapper.step()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(wrapper.optim.state_dict()["state"], reference.state_dict()["state"])


def test_clipping_is_by_the_joint_norm():
    layer = nn.Linear(1, 1)
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    wrapper = o.SGDFactory(clip_grad_norm=1.0).create(layer.named_modules(), 1.0, False)
    (3 * layer.weight + 4 * layer.bias).backward()
    wrapper.step()
    assert (layer.weight.item(), layer.bias.item()) == pytest.approx((-0.6, -0.8))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (o.WarmupSchedulerFactory(4), [0.25, 0.5, 0.75, 1, 1]),
        (o.CosineAnnealingLRFactory(4), [(1 + math.cos(math.pi * t / 4)) / 2 for t in range(5)]),
    ],
)
def test_schedules_go_on_after_their_state_is_loaded(schedule, expected):
    layer, rates, state = nn.Linear(1, 1), [], None
    for _ in range(5):
        wrapper = o.AdamFactory(lr_scheduler_factory=schedule).create(
            layer.named_modules(), 1.0, False
        )
        if state:
            wrapper.load_state_dict(state)
        rates.append(wrapper.optim.param_groups[0]["lr"])
        layer.weight.sum().backward()
        wrapper.step()
        state = wrapper.state_dict()
    assert rates == pytest.approx(expected)


def test_gpt_adamw_decays_only_weight_matrices():
    network = nn.Sequential(nn.Linear(2, 3), nn.LayerNorm(3), nn.Embedding(4, 5))
    optim = o.GPTAdamWFactory(weight_decay=0.1).create(network.named_modules(), 1.0, False).optim
    groups = {g["weight_decay"]: [tuple(p.shape) for p in g["params"]] for g in optim.param_groups}
    assert groups == {0.1: [(3, 2)], 0.0: [(3,), (3,), (3,), (4, 5)]}
