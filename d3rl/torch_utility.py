"""Batches as tensors, and the collection of a model's networks and optimisers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from d3rl import _tree
from d3rl.dataset import TransitionMiniBatch
from d3rl.optimizers import OptimizerWrapper
from d3rl.preprocessing import ActionScaler, ObservationScaler, RewardScaler, Scaler
from d3rl.types import NDArray, TorchObservation

__all__ = ["Modules", "TorchMiniBatch", "hard_sync", "soft_sync"]


def soft_sync(targ_model: nn.Module, model: nn.Module, tau: float) -> None:
    """Move the parameters of ``targ_model`` the fraction ``tau`` of the way to ``model``'s."""
    with torch.no_grad():
        targets, sources = list(targ_model.parameters()), list(model.parameters())
        torch._foreach_lerp_(list[Tensor](targets), list[Tensor](sources), tau)


def hard_sync(targ_model: nn.Module, model: nn.Module) -> None:
    """Copy the parameters of ``model``, but not its buffers."""
    soft_sync(targ_model, model, 1.0)


def to_tensors(tree: Any, device: str, scaler: Scaler | None = None) -> Any:
    """Arrays as float32 tensors on ``device``, then scaled."""

    def convert(array: NDArray) -> Tensor:
        floats = np.ascontiguousarray(array, np.float32)
        tensor = torch.from_numpy(floats if floats.flags.writeable else floats.copy())
        return tensor if device.startswith("cpu") else tensor.to(device)

    tensors = _tree.apply(convert, tree)
    return tensors if scaler is None else scaler.transform(tensors)


@dataclass(frozen=True)
class TorchMiniBatch:
    """A ``TransitionMiniBatch`` on a device, scaled. ``returns_to_go`` is (B, 1)."""

    observations: TorchObservation
    actions: Tensor
    rewards: Tensor
    next_observations: TorchObservation
    next_actions: Tensor
    returns_to_go: Tensor
    terminals: Tensor
    intervals: Tensor
    device: str
    numpy_batch: TransitionMiniBatch | None = None

    @classmethod
    def from_batch(
        cls,
        batch: TransitionMiniBatch,
        gamma: float,
        compute_returns_to_go: bool,
        device: str,
        observation_scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
        reward_scaler: RewardScaler | None = None,
    ) -> "TorchMiniBatch":
        """``returns_to_go`` are discounted sums of scaled rewards if asked for, else zeros."""
        rewards = _scaled_rewards(batch, device, reward_scaler)
        return cls(
            observations=to_tensors(batch.observations, device, observation_scaler),
            actions=to_tensors(batch.actions, device, action_scaler),
            rewards=rewards,
            next_observations=to_tensors(batch.next_observations, device, observation_scaler),
            next_actions=to_tensors(batch.next_actions, device, action_scaler),
            returns_to_go=(
                to_tensors(_returns_to_go(batch, gamma, reward_scaler), device)
                if compute_returns_to_go
                else torch.zeros_like(rewards)
            ),
            terminals=to_tensors(batch.terminals, device),
            intervals=to_tensors(batch.intervals, device),
            device=device,
            numpy_batch=batch,
        )

    def discounts(self, gamma: float) -> Tensor:
        """The weight of the next state's value, (B, 1): 0 after a terminal step."""
        discounts: Tensor = gamma**self.intervals * (1 - self.terminals)
        return discounts

    def copy_(self, src: "TorchMiniBatch") -> None:
        """Overwrite the tensors in place."""
        _tree.apply(Tensor.copy_, self._tensors(), src._tensors())

    def _tensors(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("device", "numpy_batch")}


def _scaled_rewards(batch: TransitionMiniBatch, device: str, scaler: RewardScaler | None) -> Tensor:
    rewards: Tensor = to_tensors(batch.rewards, device)
    if scaler is None:
        return rewards
    scaled: Tensor = scaler.transform(rewards)
    if batch.reward_terms is None:
        return scaled
    each, weights = to_tensors(tuple(batch.reward_terms), device)
    stepwise = (scaler.transform(each.reshape(-1, 1)).view_as(each) * weights).sum(1, keepdim=True)
    # A reward that the user has replaced is no longer the sum of its terms.
    terms = each * weights
    intact = (terms.sum(1, keepdim=True) - rewards).abs() <= 1e-5 * terms.abs().sum(1, keepdim=True)
    return torch.where(intact, stepwise, scaled)


def _returns_to_go(batch: TransitionMiniBatch, gamma: float, scaler: Scaler | None) -> NDArray:
    def discounted(rewards: NDArray) -> Any:
        scaled = rewards if scaler is None else scaler.transform_numpy(rewards)
        return gamma ** np.arange(len(rewards)) @ scaled

    return np.reshape([discounted(t.rewards_to_go) for t in batch.transitions], (-1, 1))


Stateful = nn.Module | OptimizerWrapper | Optimizer


class Checkpointer:
    """Saves and loads the state of named networks and optimisers."""

    def __init__(self, modules: Mapping[str, Stateful], device: str) -> None:
        self.modules, self._device = modules, device

    def save(self, f: BinaryIO) -> None:
        torch.save(self.state_dict(), f)

    def load(self, f: BinaryIO) -> None:
        self.load_state_dict(torch.load(f, map_location="cpu", weights_only=True))

    def state_dict(self) -> dict[str, Any]:
        return {name: module.state_dict() for name, module in self.modules.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Nothing changes unless all the networks fit."""
        for name, module in self.modules.items():
            if name not in state:
                raise ValueError(f"The saved model has no {name}; it is of another algorithm.")
            if isinstance(module, nn.Module):
                check_same_weights(module.state_dict(), state[name], name)
        for name, module in self.modules.items():
            module.load_state_dict(state[name])


def check_same_weights(ours: Mapping[str, Any], theirs: Mapping[str, Any], name: str) -> None:
    for key in {**ours, **theirs}:
        here, there = (
            tuple(getattr(s[key], "shape", ())) if key in s else None for s in (ours, theirs)
        )
        if here != there:
            raise ValueError(
                f"The networks differ: {name}.{key} has shape {here} here and {there} there. "
                "Use the same settings, observations and actions for both."
            )


@dataclass(frozen=True)
class Modules:
    """A model's networks and optimisers. Subclass it as a frozen dataclass with one field each."""

    def create_checkpointer(self, device: str) -> Checkpointer:
        return Checkpointer(
            {k: v for k, v in vars(self).items() if isinstance(v, Stateful)}, device
        )

    def get_torch_modules(self) -> dict[str, nn.Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, nn.Module)}

    def get_gradients(self) -> Iterator[tuple[str, NDArray]]:
        """The latest gradient of each trained parameter, by name."""
        for prefix, module in self.get_torch_modules().items():
            for name, parameter in module.named_parameters():
                if parameter.requires_grad and parameter.grad is not None:
                    yield f"{prefix}.{name}", parameter.grad.detach().cpu().numpy()

    def freeze(self) -> None:
        for module in self.get_torch_modules().values():
            module.requires_grad_(False)

    def unfreeze(self) -> None:
        for module in self.get_torch_modules().values():
            module.requires_grad_(True)

    def set_eval(self) -> None:
        for module in self.get_torch_modules().values():
            module.eval()

    def set_train(self) -> None:
        for module in self.get_torch_modules().values():
            module.train()

    def reset_optimizer_states(self) -> None:
        """Forget the optimisers' moments. Schedules go on."""
        for value in vars(self).values():
            optim = value.optim if isinstance(value, OptimizerWrapper) else value
            if isinstance(optim, Optimizer):
                optim.state.clear()
