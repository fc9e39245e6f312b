"""Collections of networks, batches of tensors, and target updates, under d3rlpy's names."""

from d3rl.engine.batches import TorchMiniBatch, TorchTrajectoryMiniBatch
from d3rl.engine.modules import Modules, hard_sync, soft_sync

__all__ = ["Modules", "TorchMiniBatch", "TorchTrajectoryMiniBatch", "hard_sync", "soft_sync"]
