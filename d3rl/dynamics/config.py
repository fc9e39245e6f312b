"""The settings of a dynamics model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from d3rl.core.configs import Serializable
from d3rl.core.devices import DeviceArg
from d3rl.core.rules import COUNT, Count, Positive, optional
from d3rl.models.encoders import WIDTHS

if TYPE_CHECKING:
    from d3rl.dynamics.model import Dynamics


@dataclass
class DynamicsConfig(Serializable, kind="dynamics", type_name="ensemble"):
    """An ensemble of Gaussian models of the change in the observation and of the reward.

    Each member also learns the chance that a step terminates its episode.

    Args:
        n_elites: How many members predict: those with the lowest held-out error.
        standardize_targets: Whether changes and rewards are learned in units of their standard
            deviations. The uncertainty is in the same units.
        patience: Training stops after this many epochs in which no member gains 1%.
        max_epochs: It stops here at the latest; ``None`` sets no limit.
        n_steps_per_epoch: By default one pass over the data, and at least 100.
    """

    n_members: Count = 7
    n_elites: Count = 5
    hidden_units: Annotated[Sequence[int], WIDTHS] = field(default_factory=lambda: [200] * 4)
    standardize_targets: bool = True
    learning_rate: Positive = 1e-3
    batch_size: Count = 256
    patience: Count = 5
    max_epochs: Annotated[int | None, optional(COUNT)] = None
    n_steps_per_epoch: Annotated[int | None, optional(COUNT)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_elites > self.n_members:
            raise ValueError(f"n_elites must be at most n_members, {self.n_members}.")

    def create(self, device: DeviceArg = False) -> "Dynamics":
        """Make the model, untrained. ``device`` is as for an algorithm."""
        from d3rl.dynamics.model import Dynamics

        return Dynamics(self, device)
