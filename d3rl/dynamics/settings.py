"""The settings of a dynamics model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from d3rl.core.configs import Serializable
from d3rl.core.rules import (
    COUNT,
    Count,
    Multiple,
    Positive,
    Size,
    optional,
)
from d3rl.models.encoders import WIDTHS


@dataclass
class EnsembleSettings(Serializable, kind="dynamics"):
    """The fields of ``DynamicsConfig``, which documents them."""

    n_members: Multiple = 7
    n_elites: Multiple = 5
    hidden_units: Annotated[Sequence[int], WIDTHS] = field(default_factory=lambda: [200] * 4)
    standardize_targets: bool = True
    learning_rate: Positive = 1e-3
    batch_size: Size = 256
    patience: Count = 5
    max_epochs: Annotated[int | None, optional(COUNT)] = None
    n_steps_per_epoch: Annotated[int | None, optional(COUNT)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_elites > self.n_members:
            raise ValueError(f"n_elites must be at most n_members, {self.n_members}.")
