"""What the engine needs from whatever it trains, and what it keeps there between runs."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from d3rl.core.randomness import RandomStreams
from d3rl.core.ranks import Ranks
from d3rl.engine.impl import ImplBase
from d3rl.engine.modules import Checkpointer
from d3rl.types import PathLike

Totals = dict[str, list[float]]  # a sum and a count for each metric


@dataclass
class Progress:
    """How far a run has come. Every checkpoint holds a copy."""

    step: int = 0
    closed_step: int = 0  # the last step at which an epoch was evaluated and logged
    in_epoch: Totals = field(default_factory=dict)
    unlogged: Totals = field(default_factory=dict)
    kept_scores: dict[str, float] = field(default_factory=dict)  # the best, by goal
    stopping_scores: dict[str, float] = field(default_factory=dict)
    epochs_without_gain: int = 0
    compiled: bool = False
    transition_count: int = 0
    last_transition: int = 0  # the checksum of the newest; online, from when the run began
    is_online: bool | None = None
    data_checksum: str = ""  # of all episodes of an offline run


@dataclass
class TrainingState:
    """All that training changes besides the networks and their optimisers."""

    streams: RandomStreams
    ranks: Ranks = field(default_factory=Ranks)
    grad_step: int = 0
    progress: Progress = field(default_factory=Progress)  # of the latest run
    log_dir: Path | None = None
    averages_gradients: bool = False  # whether the optimisers have been told of the other ranks

    def state_dict(self) -> dict[str, Any]:
        random = {"seed": self.streams.seed, "counts": self.streams.counts}
        return {"grad_step": self.grad_step, "random": random, "run": asdict(self.progress)}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.grad_step, self.progress = saved["grad_step"], Progress(**saved["run"])
        self.streams.seed, self.streams.counts = saved["random"]["seed"], saved["random"]["counts"]


class Trainee(Protocol):
    """What a run trains: an algorithm, or the ``Fitting`` around any other learner."""

    engine_state: TrainingState

    @property
    def built_learner(self) -> ImplBase: ...

    def describe_params(self) -> dict[str, Any]:
        """Return the settings that a logger records, as JSON values."""

    def save(self, fname: PathLike) -> None:
        """Write a checkpoint, which holds at least the ``checkpoint_state``."""

    def checkpointer(self) -> Checkpointer:
        """Return what saves and loads all networks and optimisers."""

    def checkpoint_state(self) -> dict[str, Any]: ...

    def load_checkpoint_state(self, saved: dict[str, Any]) -> None: ...

    def setting_differences(self, saved: dict[str, Any]) -> Iterable[str]:
        """Describe each setting in which ``saved`` differs. Ranks must agree in these."""

    def other_differences(self, saved: dict[str, Any]) -> Iterable[str]:
        """Describe why the checkpoint ``saved`` is of another run, although its settings agree."""
