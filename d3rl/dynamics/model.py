"""A dynamics model as its user sees it: raw NumPy data in and out, and a file."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from d3rl.core import trees
from d3rl.core.devices import DeviceArg, check_available, device_name
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import ReplayBufferBase, raw_inputs
from d3rl.dataset.agreement import check_agreement
from d3rl.dynamics.ensemble import Belief, Ensemble
from d3rl.dynamics.rows import flattened, rows_of, state_size, unflattened
from d3rl.dynamics.settings import EnsembleSettings
from d3rl.dynamics.training import train
from d3rl.engine import model_file
from d3rl.engine.batches import to_tensors
from d3rl.models import budget
from d3rl.types import NDArray, Observation, PathLike, Shape

_ROWS_AT_ONCE = 4096


@dataclass
class DynamicsConfig(EnsembleSettings, type_name="ensemble"):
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

    def create(self, device: DeviceArg = False) -> "Dynamics":
        """Make the model, untrained. ``device`` is as for an algorithm."""
        return Dynamics(self, device)


class Prediction(NamedTuple):
    """What follows B steps: raw ``next_observations`` (B, ...), and three arrays (B,).

    ``terminals`` are chances from ``predict``, and 0 or 1 from ``sample``. An uncertainty is
    the largest norm of a member's standard deviations, as in MOPO.
    """

    next_observations: Any
    rewards: NDArray
    terminals: NDArray
    uncertainties: NDArray


class Dynamics:
    """Predicts the next observation, the reward and the termination; see ``DynamicsConfig``."""

    def __init__(self, config: DynamicsConfig, device: DeviceArg = False) -> None:
        self._config, self._device = copy.copy(config), device_name(device)
        self._ensemble: Ensemble | None = None
        self._shapes: tuple[Shape, int] = ((), 0)

    @property
    def config(self) -> DynamicsConfig:
        return self._config

    def fit(
        self,
        dataset: ReplayBufferBase,
        *,
        seed: int | None = None,
        show_progress: bool = True,
        resume: PathLike | None = None,
    ) -> list[dict[str, float]]:
        """Train from new weights, and return each epoch's ``loss`` and ``held_out_error``.

        The last step of an episode with no final observation teaches only the reward and the
        termination.

        Args:
            seed: As in an algorithm's ``fit``.
            resume: A folder for the metrics and a checkpoint after each epoch. It is made if it
                does not exist. If it holds a checkpoint, training goes on from there.
        """
        check_available(self._device)
        rows, shape = rows_of(dataset, self._device)
        if not rows.known[:, 0].any():
            raise ValueError(
                "No step of the dataset has a next observation, so there are no dynamics to learn. "
                "For single decisions, use an algorithm without a model, such as IQL."
            )
        action_size = rows.inputs.shape[1] - state_size(shape)
        folder = None if resume is None else Path(resume)
        ensemble, history = train(self._config, rows, self._device, seed, folder, show_progress)
        self.take(ensemble, shape, action_size)
        return history

    def predict(self, x: Observation, action: NDArray) -> Prediction:
        """Return the elites' mean, for raw observations (B, ...) and actions (B, A)."""
        return self._step(x, action, self._mean)

    def sample(self, x: Observation, action: NDArray) -> Prediction:
        """Like ``predict``, but draw each row from a random elite, with torch's generator."""
        return self._step(x, action, self._draw)

    def score(self, dataset: ReplayBufferBase) -> dict[str, float]:
        """Return the errors of ``predict`` on ``dataset``, which should be a held-out one.

        ``observation_rmse`` and ``reward_rmse`` are in raw units. ``unchanged_rmse`` is the
        observation error of a model that predicts no change. ``termination_brier`` is the mean
        squared error of the chance of termination, and ``uncertainty`` is the mean uncertainty.
        The errors of observations are NaN if no step has a next one.
        """
        rows, shape = rows_of(dataset, self._device)
        self.check_shapes(shape, rows.inputs.shape[1] - state_size(shape))
        outcomes, terminals, uncertainties = self._outcomes(rows.inputs, self._mean)
        moved = rows.known[:, 0].cpu() > 0
        errors, changes = (outcomes - rows.targets).cpu().double(), rows.targets.cpu().double()
        scores = {
            "observation_rmse": errors[moved, :-1].square().mean().sqrt(),
            "unchanged_rmse": changes[moved, :-1].square().mean().sqrt(),
            "reward_rmse": errors[:, -1].square().mean().sqrt(),
            "termination_brier": (terminals - rows.terminals).square().mean(),
            "uncertainty": uncertainties.mean(),
        }
        return {name: value.item() for name, value in scores.items()}

    def save(self, fname: PathLike) -> None:
        """Write a file that ``d3rl.dynamics.load`` opens."""
        contents = {"dynamics": self._config.serialize_to_dict(), "shapes": self._shapes}
        model_file.write(fname, contents | {"weights": self.ensemble.state_dict()})

    @property
    def ensemble(self) -> Ensemble:
        """The trained networks."""
        if self._ensemble is None:
            raise RuntimeError("This dynamics model is not trained yet. Call its fit first.")
        return self._ensemble

    def take(self, ensemble: Ensemble, shape: Shape, action_size: int) -> "Dynamics":
        """Use ``ensemble``, which was trained for these observations and actions. Returns self."""
        self._ensemble = ensemble.requires_grad_(False)
        self._shapes = (trees.as_shape(shape), action_size)
        return self

    def check_shapes(self, shape: Shape, action_size: int) -> None:
        """Raise unless the model was trained for such observations and actions."""
        self.ensemble  # noqa: B018 (it has no shapes before)
        advice = "The dynamics model was trained on other data."
        check_agreement(advice, **{"dynamics model": self._shapes[0], "dataset": shape})
        if action_size != self._shapes[1]:
            raise ValueError(
                f"{advice} Its actions have size {self._shapes[1]}, not {action_size}."
            )

    def _step(self, x: Observation, action: NDArray, choose: "_Choose") -> Prediction:
        self.ensemble  # noqa: B018 (it has no shapes before)
        shape, action_size = self._shapes
        states = flattened(raw_inputs.observations(x, shape))
        actions = raw_inputs.rows(action, "actions", len(states), action_size)
        inputs = to_tensors(np.column_stack([states, actions]), self._device)
        outcomes, terminals, spread = (t.cpu().numpy() for t in self._outcomes(inputs, choose))
        following = unflattened(states + outcomes[:, :-1], shape)
        return Prediction(following, outcomes[:, -1], terminals[:, 0], spread)

    def _outcomes(self, inputs: Tensor, choose: "_Choose") -> list[Tensor]:
        """Raw changes and rewards (B, S + 1), terminals (B, 1) and uncertainties (B,)."""
        parts = []
        for chunk in inputs.split(_ROWS_AT_ONCE):
            belief = self.ensemble(chunk)
            outcomes, terminals = choose(belief)
            uncertainties = belief.log_variances.exp().sum(2).sqrt().amax(0)
            parts.append((self.ensemble.target_units.restore(outcomes), terminals, uncertainties))
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    def _mean(self, belief: Belief) -> tuple[Tensor, Tensor]:
        elites, chances = self.ensemble.elites, self.ensemble.terminal_chances(belief)
        return belief.means[elites].mean(0), chances[elites].mean(0)

    def _draw(self, belief: Belief) -> tuple[Tensor, Tensor]:
        elites, count = self.ensemble.elites, belief.means.shape[1]
        own = elites[torch.randint(len(elites), (count,))], torch.arange(count)
        means, stds = belief.means[own], (belief.log_variances[own] / 2).exp()
        chances = self.ensemble.terminal_chances(belief)[own]
        return means + stds * torch.randn_like(means), (torch.rand_like(chances) < chances).float()


_Choose = Callable[[Belief], tuple[Tensor, Tensor]]


def load(fname: PathLike, device: DeviceArg = False) -> Dynamics:
    """Open a file that ``Dynamics.save`` wrote. No code in it can run."""
    saved = model_file.read(fname)
    if "dynamics" not in saved:
        raise ValueError(
            f"{fname} holds an algorithm. Open it with d3rl.load_learnable; "
            "MOPO and COMBO then have their model as .dynamics."
        )
    if "weights" not in saved:
        raise ValueError(f"{fname} is a checkpoint. Pass its folder to fit as resume, then save.")
    model = DynamicsConfig.deserialize_from_dict(saved["dynamics"]).create(device)
    check_available(model._device)
    shape, action_size = saved["shapes"]
    # Loading draws nothing from the caller's generator.
    with RandomStreams("cpu", seed=0).torch("weights"), budget.limited(saved["weights"]):
        ensemble = Ensemble(model.config, state_size(shape), action_size)
    try:
        ensemble.load_state_dict(saved["weights"])
    except RuntimeError as error:
        raise ValueError(f"{fname} is damaged: its weights do not fit its settings.") from error
    return model.take(ensemble.to(model._device), shape, action_size)
