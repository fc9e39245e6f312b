"""Training an ensemble until its members stop gaining on rows that were held out."""

import itertools
import math

import torch
from tqdm import tqdm

from d3rl.dynamics.config import DynamicsConfig
from d3rl.dynamics.ensemble import Ensemble
from d3rl.dynamics.rows import Rows
from d3rl.engine.control import NonFiniteLossError
from d3rl.logging import LOG
from d3rl.optimizers import AdamFactory

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 1000
_FEWEST_STEPS_PER_EPOCH = 100
_SMALLEST_GAIN = 0.01


def train(
    ensemble: Ensemble, rows: Rows, config: DynamicsConfig, show_progress: bool
) -> list[dict[str, float]]:
    """Leaves each member at its best epoch, and names the elites. Returns each epoch's metrics."""
    _fit_units(ensemble, rows, config.standardize_targets)
    ensemble.can_terminate.copy_(rows.terminals.any())
    order = torch.randperm(len(rows.inputs))
    held_out = order[: min(math.ceil(_HELD_OUT_SHARE * len(order)), _MOST_HELD_OUT)]
    kept = order[len(held_out) :] if len(order) > 1 else order
    resamples = kept[torch.randint(len(kept), (config.n_members, len(kept)))]
    one_pass = max(math.ceil(len(kept) / config.batch_size), _FEWEST_STEPS_PER_EPOCH)

    optimizer = AdamFactory().create(list(ensemble.named_modules()), config.learning_rate, False)
    best, history = _BestEpochs(ensemble), []
    epochs = itertools.islice(itertools.count(1), config.max_epochs)
    for epoch in tqdm(epochs, "Dynamics", unit=" epochs", disable=not show_progress):
        losses = []
        for _ in range(config.n_steps_per_epoch or one_pass):
            picks = torch.randint(len(kept), (config.n_members, config.batch_size))
            loss = ensemble.loss(rows.at(resamples.gather(1, picks)))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            losses.append(loss.detach())
        errors = ensemble.errors(rows.at(held_out))
        if not errors.isfinite().all():
            raise NonFiniteLossError(
                f"The dynamics model diverged in epoch {epoch}. "
                "Set standardize_targets=True, or lower its learning rate."
            )
        best.note(errors)
        mean_loss = torch.stack(losses).mean().item()
        history.append({"loss": mean_loss, "held_out_error": errors.mean().item()})
        if best.epochs_without_gain >= config.patience:
            break
    best.restore()
    ensemble.elites.copy_(best.errors.topk(config.n_elites, largest=False).indices)
    LOG.info("Trained the dynamics", epochs=len(history), held_out_errors=best.errors.tolist())
    return history


def _fit_units(ensemble: Ensemble, rows: Rows, standardize_targets: bool) -> None:
    rounding = torch.finfo(rows.inputs.dtype).eps * rows.inputs.abs().amax(0)
    ensemble.input_units.fit(rows.inputs, torch.ones_like(rows.inputs), rounding)
    if standardize_targets:
        # A change is as coarse as its state: that of a clock is constant, apart from rounding.
        of_targets = torch.cat([rounding[: ensemble.size - 1], rounding.new_zeros(1)])
        ensemble.target_units.fit(rows.targets, rows.known, of_targets)


class _BestEpochs:
    """Each member's lowest error so far, and its weights at that time."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._weights = [(p.detach(), p.detach().clone()) for p in ensemble.layers.parameters()]
        self.errors = torch.full_like(self._weights[0][0][:, 0, 0], math.inf)
        self.epochs_without_gain = 0

    def note(self, errors: torch.Tensor) -> None:
        gained = errors < (1 - _SMALLEST_GAIN) * self.errors
        self.errors[gained] = errors[gained]
        for present, best in self._weights:
            best[gained] = present[gained]
        self.epochs_without_gain = 0 if gained.any() else self.epochs_without_gain + 1

    def restore(self) -> None:
        for present, best in self._weights:
            present.copy_(best)
