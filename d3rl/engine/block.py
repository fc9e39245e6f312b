"""Consecutive compiled updates, which run with no Python between them."""

import time
from collections.abc import Sequence

from torch import Tensor

from d3rl.engine.backends.calls import Calls
from d3rl.engine.graphs import Graph
from d3rl.engine.readings import Metrics, Unread


class Block:
    """One update for each of ``graphs``. Their batches and noise are drawn, but none has run.

    The learner already counts these updates as made. So whoever gets a block has to run its
    ``calls`` before anything else uses that learner.

    Attributes:
        known: Metrics that all the updates report, such as their share of the time.
    """

    def __init__(
        self, graphs: Sequence[Graph], batches: Sequence[Tensor], others: Sequence[list[Tensor]]
    ) -> None:
        self._graphs, functions = graphs, [graph.function for graph in graphs]
        by_update = [tensor.unflatten(0, (len(graphs), -1)) for tensor in batches]
        self.calls: Calls = functions[0].calls(functions, by_update, others)
        self.known: Metrics = {}
        self._made = time.perf_counter()

    def __len__(self) -> int:
        return len(self._graphs)

    def finish(self) -> list[Unread]:
        """Return each update's metrics, once the ``calls`` have run."""
        for graph in reversed(dict.fromkeys(reversed(self._graphs))):
            graph.show_gradients()
        self.known["time_algorithm_update"] = (time.perf_counter() - self._made) / len(self)
        pairs = zip(self._graphs, self.calls.results, strict=True)
        return [Unread(graph.metric_names, values, dict(self.known)) for graph, values in pairs]
