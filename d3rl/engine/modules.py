"""The collection of a model's networks and optimisers, and updates of target networks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from d3rl.optimizers import OptimizerWrapper
from d3rl.optimizers.wrapper import check_optimizer_state
from d3rl.types import NDArray

# Beside the modules in a torch.save file: JSON, and other tensors. d3rlpy's files have neither.
HEADER_KEY, TENSORS_KEY = "d3rl", "d3rl_tensors"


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

    def save(self, f: BinaryIO, header: str = "{}", tensors: Mapping[str, Tensor] = {}) -> None:
        torch.save(self.state_dict() | {HEADER_KEY: header, TENSORS_KEY: dict(tensors)}, f)

    def load(self, f: BinaryIO) -> None:
        self.load_state_dict(torch.load(f, map_location="cpu", weights_only=True))

    def state_dict(self) -> dict[str, Any]:
        return {name: module.state_dict() for name, module in self.modules.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load every module from ``state``. Nothing changes unless all of them fit."""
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
        """Yield the name and the latest gradient of each trained parameter."""
        for prefix, module in self.get_torch_modules().items():
            for name, parameter in module.named_parameters():
                if parameter.requires_grad and parameter.grad is not None:
                    yield f"{prefix}.{name}", parameter.grad.to("cpu", copy=True).numpy(force=True)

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
        """Switch to training mode. Frozen parts stay in evaluation mode, with their statistics."""
        for module in self.get_torch_modules().values():
            _switch(module, True)
        for part in self._frozen_parts():
            _switch(part, False)

    def _frozen_parts(self) -> Iterator[nn.Module]:
        """Yield the largest parts of the networks that have weights, and train none of them.

        A target network trains no weight either, so its parts go by those of its source.
        """
        networks = self.get_torch_modules()
        for name, network in networks.items():
            if "targ" not in name:
                paths = list(_frozen_paths(network))
                for each in (network, networks.get(f"targ_{name}")):
                    yield from () if each is None else map(each.get_submodule, paths)

    def reset_optimizer_states(self) -> None:
        """Forget the optimisers' moments. Schedules go on."""
        for value in vars(self).values():
            optim = value.optim if isinstance(value, OptimizerWrapper) else value
            if isinstance(optim, Optimizer):
                optim.state.clear()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put ``module`` in evaluation mode for a while. Afterwards each layer has its mode again."""
    modes = [(layer, layer.training) for layer in module.modules()]
    _switch(module, False)
    try:
        yield
    finally:
        _switch(module, modes[0][1])
        for layer, training in modes:
            layer.__dict__["training"] = training


def _frozen_paths(module: nn.Module, path: str = "") -> Iterator[str]:
    trained = [parameter.requires_grad for parameter in module.parameters()]
    if trained and not any(trained):
        yield path
    elif not all(trained):
        for name, child in module.named_children():
            yield from _frozen_paths(child, f"{path}.{name}".lstrip("."))


def _switch(layer: nn.Module, training: bool) -> None:
    """Do ``layer.train(training)``, but faster, since an online run switches twice in each step."""
    kind = type(layer)
    if kind.train is not nn.Module.train or kind.__setattr__ is not nn.Module.__setattr__:
        layer.train(training)
        return
    layer.__dict__["training"] = training
    for child in layer._modules.values():
        if child is not None:
            _switch(child, training)
