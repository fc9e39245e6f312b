"""Training an ensemble until its members stop improving on rows that were held out."""

import math
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from d3rl.core.devices import upload
from d3rl.core.randomness import RandomStreams
from d3rl.dataset.samplers.base import Sampler
from d3rl.dynamics.ensemble import Ensemble
from d3rl.dynamics.rows import Rows, state_size
from d3rl.dynamics.settings import EnsembleSettings
from d3rl.engine import BaseLearner, Builder, Loss, Minimize, Plan, model_file
from d3rl.engine.batches import TorchRows
from d3rl.engine.control import NonFiniteLossError
from d3rl.engine.fitting import Fitting
from d3rl.engine.readings import Metrics
from d3rl.engine.state import TrainingState
from d3rl.logging import LOG
from d3rl.logging.run_folder import checkpoints
from d3rl.models import budget
from d3rl.optimizers import AdamFactory
from d3rl.types import NDArray

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 1000
_FEWEST_STEPS_PER_EPOCH = 100
_SMALLEST_GAIN = 0.01


class Resamples(Sampler[Rows]):
    """Holds some rows out, and gives each of M members a bootstrap resample of the others."""

    def __init__(self, rows: Rows, n_members: int) -> None:
        order = np.random.permutation(len(rows.inputs))
        held_out = order[: min(math.ceil(_HELD_OUT_SHARE * len(order)), _MOST_HELD_OUT)]
        kept = order[len(held_out) :] if len(order) > 1 else order
        self._rows, self.held_out, self.count = rows, rows.at(held_out), len(kept)
        self._resamples = np.random.choice(kept, (n_members, len(kept)))

    def draw(self, size: int) -> NDArray:
        picks = np.random.randint(self.count, size=(len(self._resamples), size))
        return np.take_along_axis(self._resamples, picks, axis=1)

    def gather(self, drawn: NDArray) -> Rows:
        return self._rows.at(upload(torch.from_numpy(drawn), str(self._rows.inputs.device)))


class BestMembers(nn.Module):
    """Each member's lowest held-out error so far, and its layers at that time."""

    errors: Tensor
    epochs: Tensor  # in all, and since the last gain

    def __init__(self, layers: nn.Module, n_members: int) -> None:
        super().__init__()
        self.layers = layers
        self.register_buffer("errors", torch.full((n_members,), math.inf))
        self.register_buffer("epochs", torch.zeros(2, dtype=torch.long))

    @torch.no_grad()
    def note(self, layers: nn.Module, errors: Tensor) -> None:
        gained = errors < (1 - _SMALLEST_GAIN) * self.errors
        self.errors[gained] = errors[gained]
        for present, best in zip(layers.parameters(), self.layers.parameters(), strict=True):
            best[gained] = present[gained]
        self.epochs += 1
        self.epochs[1] *= not gained.any()


class EnsembleLearner(BaseLearner[EnsembleSettings]):
    def build(self, make: Builder) -> Plan:
        c = self.config
        self.ensemble = Ensemble(c, state_size(self.observation_shape), self.action_size).to(
            self.device
        )
        self.best = BestMembers(make.target(self.ensemble.layers), c.n_members).to(self.device)
        self.optim = make.optimizer(AdamFactory(), c.learning_rate, self.ensemble)
        return [Minimize(self.loss, self.optim)]

    def loss(self, batch: TorchRows) -> Loss:
        return Loss(self.ensemble.loss(batch.columns))

    def score(self, held_out: Rows) -> float:
        """Return the members' mean error, and keep each one's for the rule for stopping."""
        self._errors = self.ensemble.errors(held_out)
        if not self._errors.isfinite().all():
            raise NonFiniteLossError
        return self._errors.mean().item()

    def until_no_member_gains(self) -> Iterator[None]:
        c, epochs = self.config, self.best.epochs
        while epochs[0] < (c.max_epochs or math.inf) and epochs[1] < c.patience:
            yield
            self.best.note(self.ensemble.layers, self._errors)

    def best_ensemble(self) -> Ensemble:
        """Put each member back to its best epoch, name the elites, and return the ensemble."""
        self.ensemble.layers.load_state_dict(self.best.layers.state_dict())
        self.ensemble.elites.copy_(self.best.errors.topk(self.config.n_elites, largest=False)[1])
        return self.ensemble


def train(
    config: EnsembleSettings,
    rows: Rows,
    device: str,
    seed: int | None,
    folder: Path | None,
    show_progress: bool,
) -> tuple[Ensemble, list[Metrics]]:
    """Return a trained ensemble, and the metrics of the epochs that this call has trained."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        if seed is None and (found := checkpoints(folder)):  # the seed decides what is held out
            seed = model_file.read(found[-1])["random"]["seed"]
    streams, size = RandomStreams(device, seed), rows.targets.shape[1] - 1
    with streams.use("weights"):
        with budget.limited():
            learner = EnsembleLearner(config, (size,), rows.inputs.shape[1] - size, device)
        sampler = Resamples(rows, config.n_members)
    _fit_units(learner.ensemble, rows, config.standardize_targets)
    learner.ensemble.can_terminate.copy_(rows.terminals.any())

    data = [zlib.crc32(column.cpu().numpy().tobytes()) for column in rows]
    fixed = config.serialize_to_dict()
    del fixed["max_epochs"], fixed["patience"]  # a resumed run may go on for longer
    settings = {"dynamics": fixed, "data_checksum": sum(data)}
    fitting = Fitting(learner, sampler, config.batch_size, TrainingState(streams), settings)
    one_pass = max(math.ceil(sampler.count / config.batch_size), _FEWEST_STEPS_PER_EPOCH)
    scores = {"held_out_error": lambda *_: learner.score(sampler.held_out)}
    rule = learner.until_no_member_gains()
    epochs = fitting.epochs(rule, config.n_steps_per_epoch or one_pass, folder, scores)
    try:
        shown = tqdm(epochs, "Dynamics", unit=" epochs", disable=not show_progress)
        history = [{name: metrics[name] for name in ("loss", *scores)} for metrics in shown]
    except NonFiniteLossError as error:
        raise NonFiniteLossError(
            f"The dynamics model diverged in epoch {learner.best.epochs[0] + 1}. "
            "Set standardize_targets=True, or lower its learning rate."
        ) from error
    LOG.info("Trained the dynamics", held_out_errors=learner.best.errors.tolist())
    return learner.best_ensemble(), history


def _fit_units(ensemble: Ensemble, rows: Rows, standardize_targets: bool) -> None:
    rounding = torch.finfo(rows.inputs.dtype).eps * rows.inputs.abs().amax(0)
    ensemble.input_units.fit(rows.inputs, torch.ones_like(rows.inputs), rounding)
    if standardize_targets:
        # A change is as coarse as its state: that of a clock is constant, apart from rounding.
        of_targets = torch.cat([rounding[: ensemble.size - 1], rounding.new_zeros(1)])
        ensemble.target_units.fit(rows.targets, rows.known, of_targets)
