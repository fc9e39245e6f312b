"""The collection of a model's networks and optimisers, and the batches that they learn from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from d3rl._batches import TorchMiniBatch, TorchTrajectoryMiniBatch
from d3rl.optimizers import OptimizerWrapper
from d3rl.optimizers.wrapper import check_optimizer_state
from d3rl.types import NDArray

__all__ = ["Modules", "TorchMiniBatch", "TorchTrajectoryMiniBatch", "hard_sync", "soft_sync"]

# Beside the modules in a torch.save file, with JSON. d3rlpy's files do not have it.
HEADER_KEY = "d3rl"


def soft_sync(targ_model: nn.Module, model: nn.Module, tau: float) -> None:
    """Move the parameters of ``targ_model`` the fraction ``tau`` of the way to ``model``'s."""
    with torch.no_grad():
        targets, sources = list(targ_model.parameters()), list(model.parameters())
        torch._foreach_lerp_(list[Tensor](targets), list[Tensor](sources), tau)


def hard_sync(targ_model: nn.Module, model: nn.Module) -> None:
    """Copy the parameters of ``model``, but not its buffers."""
    soft_sync(targ_model, model, 1.0)


Stateful = nn.Module | OptimizerWrapper | Optimizer


class Checkpointer:
    """Saves and loads the state of named networks and optimisers."""

    def __init__(self, modules: Mapping[str, Stateful], device: str) -> None:
        self.modules, self._device = modules, device

    def save(self, f: BinaryIO, header: str = "{}") -> None:
        torch.save(self.state_dict() | {HEADER_KEY: header}, f)

    def load(self, f: BinaryIO) -> None:
        self.load_state_dict(torch.load(f, map_location="cpu", weights_only=True))

    def state_dict(self) -> dict[str, Any]:
        return {name: module.state_dict() for name, module in self.modules.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Nothing changes unless all the modules fit."""
        for name, module in self.modules.items():
            if name not in state:
                raise ValueError(f"The saved model has no {name}; it is of another algorithm.")
            if isinstance(module, nn.Module):
                check_same_weights(module.state_dict(), state[name], name)
        for name, module in self.modules.items():
            if isinstance(module, OptimizerWrapper):
                check_optimizer_state(module.optim, state[name]["optim"])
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
            _switch(module, False)

    def set_train(self) -> None:
        for module in self.get_torch_modules().values():
            _switch(module, True)

    def reset_optimizer_states(self) -> None:
        """Forget the optimisers' moments. Schedules go on."""
        for value in vars(self).values():
            optim = value.optim if isinstance(value, OptimizerWrapper) else value
            if isinstance(optim, Optimizer):
                optim.state.clear()


def _switch(layer: nn.Module, training: bool) -> None:
    """``layer.train(training)``, several times quicker. Online, it runs twice for each step."""
    kind = type(layer)
    if kind.train is not nn.Module.train or kind.__setattr__ is not nn.Module.__setattr__:
        layer.train(training)
        return
    layer.__dict__["training"] = training
    for child in layer._modules.values():
        if child is not None:
            _switch(child, training)
