"""A running average of networks' weights, for a policy to act with."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from d3rl.engine.batches import TorchBatch
from d3rl.engine.plan import Phase, StepOptimizer

_WARM_UP = 10  # at first, the average spans about one part in this many of the updates so far


class Tally(nn.Module):
    """A count that is saved with the networks, and that a compiled update can read."""

    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(()))


@dataclass(frozen=True, eq=False)
class Average(Phase):
    """Moves each of ``targets`` the fraction ``tau`` of the way to its source, and copies buffers.

    The fraction is larger while ``tally`` is low, so that the random first weights leave no trace.
    """

    targets: Sequence[nn.Module]
    sources: Sequence[nn.Module]
    tau: float
    tally: Tally

    @torch.no_grad()
    def run(self, batch: TorchBatch, step_optimizer: StepOptimizer) -> dict[str, Tensor]:
        fraction = (_WARM_UP / (self.tally.count + _WARM_UP)).clamp(min=self.tau)
        self.tally.count.add_(1)
        for target, source in zip(self.targets, self.sources, strict=True):
            for ours, theirs in zip(target.parameters(), source.parameters(), strict=True):
                ours.lerp_(theirs, fraction)
            for statistic, latest in zip(target.buffers(), source.buffers(), strict=True):
                statistic.copy_(latest)
        return {}
