"""Running a plan: eagerly, or as one compiled graph for each set of phases that are due."""

from collections.abc import Hashable, Sequence
from functools import partial
from types import NoneType
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR

from d3rl.core import configs
from d3rl.core.devices import exact_convolutions
from d3rl.core.notices import first_line, warn
from d3rl.core.overrides import is_built_in
from d3rl.core.randomness import RandomStreams, preserved_torch_generators, seed_torch
from d3rl.core.ranks import Ranks
from d3rl.engine.backends import compiling, update_rules
from d3rl.engine.backends.precision import products_in
from d3rl.engine.batches import TorchBatch
from d3rl.engine.block import Block
from d3rl.engine.feed import Batches
from d3rl.engine.graphs import Graph, Graphs
from d3rl.engine.plan import Plan, minimizers, optimizers_of, run_phases, with_choices
from d3rl.engine.readings import Unread, stacked
from d3rl.logging import LOG
from d3rl.preprocessing import Scaler

_CHANGE_ONLY_RATES = (NoneType, LambdaLR, CosineAnnealingLR)  # OneCycleLR moves the betas too


# The graph of each set of phases, by the layout of the batch, which a user's buffer may change.
# They stay valid while nothing but the plan changes the model.
Shortcuts = dict[Hashable, dict[Plan, Graph]]


class Runner:
    """Updates ``layers`` by ``plan``, whose losses read settings from ``config`` and ``owner``."""

    def __init__(self, plan: Plan, layers: Sequence[nn.Module], config: Any, owner: Any) -> None:
        self._declared, self._layers, self._config = plan, layers, config
        self.plan = with_choices(plan, config)
        self._last_batch: TorchBatch | None = None
        self._graphs = Graphs(layers, config, owner)
        optims = (optimizer.optim for optimizer in optimizers_of(self.plan))
        self._is_built_in = all(map(is_built_in, (owner, *layers, *optims)))
        self.ranks = Ranks()
        self._wanted = False
        self._failed = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_batch": None}

    @property
    def compiled(self) -> bool:
        return self._wanted and not self._failed

    def request_compilation(self, wanted: bool) -> None:
        self._wanted = wanted

    def keep_eager(self) -> None:
        """Never compile, whatever is requested."""
        self._failed = True

    def take_up_choices(self) -> None:
        """Follow the schedules and learning rates that have been chosen since the plan was made."""
        self.plan = with_choices(self._declared, self._config)
        for optimizer in optimizers_of(self.plan):
            optimizer.take_up_chosen_rate(self._config)

    def take_last_batch(self) -> TorchBatch | None:
        """Return the batch of the latest update, and let go of it."""
        batch, self._last_batch = self._last_batch, None
        return batch

    def is_pure(self) -> bool:
        """Whether a graph would keep doing what the plan does.

        A learner promises that for its own losses and networks. A user's encoder, optimiser,
        schedule or forward hook has made no such promise.
        """
        wrappers = optimizers_of(self.plan)
        parts = configs.parts(self._config) if self._config else ()
        factories = [part for part in parts if not isinstance(part, Scaler)][1:]
        return (
            (all(map(is_built_in, self._layers)) or all(map(is_built_in, factories)))
            and all(is_built_in(wrapper) and is_built_in(wrapper.optim) for wrapper in wrappers)
            and all(type(wrapper.lr_scheduler) in _CHANGE_ONLY_RATES for wrapper in wrappers)
            and not self._has_hooks()
        )

    def has_user_code(self) -> bool:
        """Whether a user has written the learner, or one of its layers, hooks or optimisers."""
        return not self._is_built_in or self._has_hooks()

    def _has_hooks(self) -> bool:
        return any(layer._forward_hooks or layer._forward_pre_hooks for layer in self._layers)

    def late_losses(self, step: int) -> dict[str, int]:
        """Return the losses that begin after update ``step``, and when each of them does."""
        return {phase.metric: phase.start for phase in minimizers(self.plan) if phase.start > step}

    def rare_losses(self, step: int) -> list[str]:
        """Return the losses that the updates from ``step`` on do not report every time."""
        return [p.metric for p in minimizers(self.plan) if p.start > step or p.every > 1]

    def launch(self, batch: TorchBatch, step: int, shortcuts: Shortcuts | None) -> Unread:
        """Run the phases that are due on update ``step``, without waiting for the device."""
        self._last_batch, phases = batch, self._due(step)
        known = {} if shortcuts is None else shortcuts.setdefault(batch._layout(), {})
        if graph := self._graph(phases, batch, step, known):
            graph.function(*batch._inputs(), *graph.next_inputs(batch.device))
            graph.show_gradients()
            return Unread(graph.metric_names, graph.function.outputs()[0].clone(), {})
        if (step + 1) % update_rules.STEPS_BETWEEN_FLUSHES == 0:
            for optimizer in optimizers_of(self.plan):
                update_rules.flush_moments(optimizer.optim)
        with products_in(self._config, batch.device, batch._rows), exact_convolutions(batch.device):
            tensors = run_phases(phases, batch, lambda optimizer: optimizer.step())
        return Unread(list(tensors), stacked(tensors, batch.device), {})

    def block(
        self, batches: Batches, step: int, streams: RandomStreams, shortcuts: Shortcuts
    ) -> Block | None:
        """Prepare the updates from ``step`` on, for as many of ``batches`` as one block can take.

        Return ``None`` if update ``step`` has to be launched by itself.
        """
        graphs, others, example = list[Graph](), [], batches.part(0, 1)
        known = shortcuts.setdefault(example._layout(), {})
        for later in range(step, step + len(batches)):
            graph = self._graph(self._due(later), example, later, known)
            if not graph or len(graphs) >= graph.function.most_calls:
                break
            graphs.append(graph)
        if not graphs:
            return None
        seeds = [streams.next_seed("updates") for _ in graphs]
        with preserved_torch_generators(device := torch.device(example.device)):
            for graph, seed in zip(graphs, seeds, strict=True):
                if graph.function.draws:
                    seed_torch(seed, device)
                others.append(graph.next_inputs(example.device))
        self._last_batch = batches.part(len(graphs) - 1, 1)
        return Block(graphs, batches.take(len(graphs))._inputs(), others)

    def _due(self, step: int) -> Plan:
        return tuple(phase for phase in self.plan if phase.is_due(step))

    def _graph(
        self, phases: Plan, batch: TorchBatch, step: int, known: dict[Plan, Graph]
    ) -> Graph | None:
        """Return the graph for ``phases``, or ``None`` if this update has to run eagerly."""
        if not (self.compiled and phases):
            return None
        if phases not in known:
            graph = self._graphs.find(phases, batch, partial(self._compile, phases, batch, step))
            if graph is None:
                return None
            known[phases] = graph
        return known[phases]

    def _compile(self, phases: Plan, batch: TorchBatch, step: int) -> Graph | None:
        # Compiling may reorder the exchanges between ranks, so either all of them do it or none.
        if not all(self.ranks.gather(compiling.is_possible(batch.device))):
            self._failed = True
            return None
        try:
            with self.ranks.failing_together():
                is_alone = self.ranks.size == 1
                graph = self._graphs.compile(phases, batch, step, self.has_user_code(), is_alone)
        except update_rules.NoStateYet:
            return None
        except Exception as error:  # the eager step will raise it again if it is a real fault
            self._failed = True
            warn(f"The update cannot be compiled, so it runs eagerly: {first_line(error)}")
            return None
        LOG.info("Compiled the update", phases=len(phases))
        return graph
