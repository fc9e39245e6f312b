"""The base class of everything that holds networks and updates them."""

import json
from functools import cached_property
from typing import Any, BinaryIO

import torch

from d3rl.engine import torch_file
from d3rl.engine.compat import d3rlpy_model
from d3rl.engine.modules import Modules
from d3rl.types import Shape


class ImplBase:
    """A model's networks and optimisers, on one device."""

    def __init__(
        self, observation_shape: Shape, action_size: int, modules: Modules, device: str
    ) -> None:
        self._observation_shape, self._action_size = observation_shape, action_size
        self._modules, self._device = modules, device

    def update(self, batch: Any, grad_step: int) -> dict[str, float]:
        """Make one update, after ``grad_step`` earlier ones, and return its metrics."""
        self.set_training(True)
        return self.inner_update(batch, grad_step)

    def inner_update(self, batch: Any, grad_step: int) -> dict[str, float]:
        """The part of ``update`` that a subclass defines. The networks are in training mode."""
        raise NotImplementedError(f"{type(self).__name__} must define inner_update.")

    def save_model(self, f: BinaryIO) -> None:
        """Write the state of the modules with ``torch.save``."""
        config = getattr(self, "config", None)
        flags = {name: getattr(config, name) for name in getattr(config, "d3rlpy_flags", ())}
        self.modules.create_checkpointer(self.device).save(f, json.dumps({"flags": flags}))

    def load_model(self, f: BinaryIO) -> None:
        """The inverse of ``save_model``, d3rl's or d3rlpy's."""
        saved = torch_file.read(f.read(), getattr(f, "name", "The file"))
        self.take_state(saved, getattr(self, "config", None))

    @property
    def observation_shape(self) -> Shape:
        return self._observation_shape

    @property
    def action_size(self) -> int:
        return self._action_size

    @property
    def device(self) -> str:
        return self._device

    @property
    def modules(self) -> Modules:
        return self._modules

    @property
    def obeys_masks(self) -> bool:
        """Whether it may be trained on batches with action masks."""
        return False

    def take_state(self, saved: dict[str, Any], config: object) -> None:
        """Load the modules, and set those flags of ``config`` that their weights depend on."""
        checkpointer, state = self.modules.create_checkpointer(self.device), saved["modules"]
        names = getattr(config, "d3rlpy_flags", ())
        flags = saved["config"]["params"] if "config" in saved else saved.get("flags", {})
        if saved.get("d3rlpy"):
            state = d3rlpy_model.adapt(state, checkpointer.modules, config)
            flags = dict.fromkeys(names, True)
        checkpointer.load_state_dict(state)
        for name in flags.keys() & names:
            setattr(config, name, flags[name])

    def set_training(self, training: bool) -> None:
        """Switch all networks to training or to evaluation mode."""
        # Checking the modes is much cheaper than setting them, and this may run on every step.
        if any(layer.training != training for layer in self.all_layers) or (
            training and self._has_frozen_weights()
        ):
            self.modules.set_train() if training else self.modules.set_eval()

    def _has_frozen_weights(self) -> bool:
        return not all(parameter.requires_grad for parameter in self._weights_outside_targets)

    @cached_property
    def _weights_outside_targets(self) -> list[torch.nn.Parameter]:
        networks = self.modules.get_torch_modules()
        return [p for name, net in networks.items() if "targ" not in name for p in net.parameters()]

    @cached_property
    def all_layers(self) -> list[torch.nn.Module]:
        """Every module within the networks, each once."""
        return list(torch.nn.ModuleList(self.modules.get_torch_modules().values()).modules())[1:]
