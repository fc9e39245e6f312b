"""Refusing a plan that would train without an error, but wrongly or without being saved."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from d3rl.engine.plan import Minimize, Phase, Track, single_phases


def check_plan(plan: Any, learner: object) -> None:
    """Raise unless ``plan``, which the ``build`` of ``learner`` has returned, is sound."""
    if not isinstance(plan, Sequence) or not all(isinstance(phase, Phase) for phase in plan):
        raise TypeError("build must return a list of phases, such as [Minimize(self.loss, optim)].")
    names = {id(part): name for name, part in vars(learner).items()}
    networks = nn.ModuleList(part for part in vars(learner).values() if isinstance(part, nn.Module))
    steps = [phase for phase in single_phases(plan) if isinstance(phase, Minimize)]
    trained = {parameter for step in steps for parameter in step.optimizer.params}
    if not trained <= {*networks.parameters()} or any(id(s.optimizer) not in names for s in steps):
        raise ValueError(
            "Every optimiser and every network that it trains must be an attribute of the learner, "
            "or it is not saved. Put a single parameter into a module, as make.multiplier does."
        )
    # A loss that stops, such as that of a warm-up, may share the name of the loss that follows it.
    lasting = {(step.metric, step.loss) for step in steps if step.stop is None}
    if len(dict(lasting)) < len(lasting):
        raise ValueError("Two losses would be logged under one name. Give Minimize a name=.")
    for track in (phase for phase in single_phases(plan) if isinstance(phase, Track)):
        if not trained.isdisjoint(track.target.parameters()):
            raise ValueError("Track would overwrite a trained network. Pass it the target first.")
        if not names.get(id(track.target), "").startswith("targ_"):
            raise ValueError("The target network of self.x must be the attribute self.targ_x.")
