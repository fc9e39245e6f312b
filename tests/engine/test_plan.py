"""When phases run, and which weights they see."""

from types import SimpleNamespace

import pytest
from torch import nn

from d3rl.base import LearnableConfig
from d3rl.engine.plan import Clamp, Loss, Minimize, Together, Track, minimizers
from d3rl.engine.runner import Runner
from d3rl.optimizers import SGDFactory


def number(value):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, value)
    return layer


class Game:
    """``a`` and ``b`` each lower a * b, and ``target`` copies ``a``."""

    def __init__(self):
        self.layers = a, b, target = number(2), number(3), number(0)
        self.phases = [self.turn("a", a), self.turn("b", b), Track(target, a)]

    def turn(self, name, layer):
        optimizer = SGDFactory().create(list(layer.named_modules()), 0.5, False)
        return Minimize(self.product, optimizer, name=name)

    def product(self, batch):
        return Loss((self.layers[0].weight * self.layers[1].weight).sum())

    def run(self, plan, step=0):
        metrics = Runner(plan, self.layers, LearnableConfig(), self).launch(
            SimpleNamespace(device="cpu", _rows=1), step, None
        )
        return metrics.read(), [layer.weight.item() for layer in self.layers]


def test_phases_in_a_row_see_each_others_steps():
    game = Game()
    assert game.run(game.phases) == ({"a": 6, "b": 1.5}, [0.5, 2.75, 0.5])


def test_phases_together_see_the_weights_from_before():
    game = Game()
    assert game.run([Together(game.phases)]) == ({"a": 6, "b": 6}, [0.5, 2, 2])


def test_a_phase_after_them_sees_their_steps():
    game = Game()
    assert game.run([Together(game.phases[:2]), game.phases[2]])[1] == [0.5, 2, 0.5]


def test_phases_together_have_one_schedule():
    game = Game()
    plan = [Together(game.phases, every=2, offset=1)]
    assert game.run(plan, step=2) == ({}, [2, 3, 0])
    assert game.run(plan, step=3)[1] == [0.5, 2, 2]


def test_the_engine_finds_the_losses_within():
    a, b, track = Game().phases
    found = minimizers([track, Together([a, Together([track, b])])])
    assert [phase.optimizer for phase in found] == [a.optimizer, b.optimizer]


def test_a_late_start_of_phases_together_is_known():
    """``fit`` warns of a run that ends within a warm-up."""
    game = Game()
    runner = Runner([Together(game.phases, start=10)], game.layers, None, game)
    assert runner.late_losses(5) == {"a": 10, "b": 10}


@pytest.mark.parametrize(
    ("schedule", "steps"),
    [
        ({"every": 3}, [0, 3, 6, 9]),
        ({"every": 3, "offset": 2}, [2, 5, 8]),
        ({"every": 2, "offset": 1, "start": 2, "stop": 7}, [3, 5]),
    ],
)
def test_the_updates_on_which_a_phase_is_due(schedule, steps):
    phase = Clamp(number(0), 0, 1, **schedule)
    assert [step for step in range(10) if phase.is_due(step)] == steps


def test_an_offset_that_never_comes_is_refused():
    with pytest.raises(ValueError, match="offset"):
        Clamp(number(0), 0, 1, every=2, offset=2)
